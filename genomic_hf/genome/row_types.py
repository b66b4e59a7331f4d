"""What each type in a GTF's or GFF's third column means for a transcript."""

from __future__ import annotations

import re

# The first three are the parts that transcripts are made of.
EXON, CDS, UTR, INTRON, RNA, GENE, DETAIL, UNKNOWN_PART, OTHER = range(9)
SNAP_TYPES = {b"Einit", b"Eterm", b"Esngl"}  # Beside these, `Exon` is an internal coding exon.
_PATTERNS = {
    # A GTF leaves the stop codon out of its CDS rows and a GFF3 does not; the union is the same.
    CDS: r"cds|coding_exon|stop_codon|so:0000(316|195|319)|(.*_)?coding_region(_of_exon)?"
    r"|einit|eterm|esngl|initial|first|internal|terminal|single",
    EXON: r"(.*_)?exon|exon_of_single_exon_gene|so:0000(147|198|20[012]|004|44[45]|507)|so:0005845",
    UTR: r"((five|three)_prime|[35]'?(_prime)?)?_?utr(_?[35])?|so:000020[345]"
    r"|(.*_)?noncoding_region(_of_exon)?|pseudogenic_cds",
    INTRON: r"(.*_)?intron|so:0000188",
    RNA: r".*rna|(pseudogenic_|unconfirmed_)?transcript|so:0000(234|673|252|253|655)",
    GENE: r"(.*_)?(pseudo)?gene(_segment)?|.*_transcript|so:0000(704|336)",
    DETAIL: r"start_codon|stop_codon_.*|selenocysteine|protein|polypeptide|tss|tts|exon_junction"
    r"|transcription_(start|end)_site|anticodon|.*_region_of_cds",
    UNKNOWN_PART: r".*(exon|cds|utr|codon).*",
}


def kind_of(row_type: bytes) -> int:
    name = re.sub("[ -]", "_", row_type.strip().lower().decode("latin-1"))
    return next((kind for kind, names in _PATTERNS.items() if re.fullmatch(names, name)), OTHER)
