"""Stream a genome's genes into GFF3 and protein files, and its coding track into a bigWig."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from textwrap import wrap
from urllib.parse import quote

from genomic_hf.common.options import PredictOptions
from genomic_hf.common.ranks import is_main
from genomic_hf.genome.genome import Genome, Span
from genomic_hf.inference.outputs import Output
from genomic_hf.inference.tracks import Track, write_track
from genomic_hf.tasks.genes.code import Gene, translate
from genomic_hf.tasks.genes.finder import GeneFinder

OUTPUTS = ("genes.gff3", "proteins.faa", "cds_probability.bw")
_TRACK_DECIMALS = 2


def write_prediction(
    finder: GeneFinder, genome: Genome, spans: list[Span], output: Output, options: PredictOptions
) -> None:
    events = finder.events([genome], spans, "Predicting")
    if not is_main():
        deque(events, maxlen=0)
        return
    count = partial = 0
    with (
        output.staged() as staged,
        (staged / OUTPUTS[0]).open("w", encoding="utf-8") as gff,
        (staged / OUTPUTS[1]).open("w", encoding="utf-8") as proteins,
    ):
        gff.write("##gff-version 3\n")
        for sequence in dict.fromkeys(span.sequence for span in spans):
            if length := genome.whole(sequence).length:
                gff.write(f"##sequence-region {_escaped(genome.names[sequence])} 1 {length}\n")

        def tracks() -> Iterator[Track]:
            nonlocal count, partial
            for span, found in events:
                if not isinstance(found, Gene):
                    yield span, found
                    continue
                count, partial = count + 1, partial + any(found.cut)
                gff.writelines(gff_lines(genome, span.sequence, found, f"g{count}"))
                protein = translate(found.bases(genome)[found.phase :]).removesuffix("*")
                proteins.write("\n".join([f">g{count}.t1", *wrap(protein, 70), ""]))

        write_track(staged / OUTPUTS[2], genome, tracks(), options, _TRACK_DECIMALS)
    print(f"{count:,} genes ({partial:,} partial) in {output.path}, with {OUTPUTS[1]} beside it.")


def gff_lines(genome: Genome, sequence: int, gene: Gene, name: str) -> Iterator[str]:
    origin, seqid = int(genome.offsets[sequence]), _escaped(genome.names[sequence])

    def row(kind: str, start: int, end: int, score: object, phase: object, about: str) -> str:
        place = start - origin + 1, end - origin, score, "+-"[gene.strand], phase
        return "\t".join(map(str, (seqid, "genomic_hf", kind, *place, about))) + "\n"

    marks = ";partial=true" if any(gene.cut) else ""
    if gene.cut[0]:
        marks += f";start_range=.,{gene.start - origin + 1}"
    if gene.cut[1]:
        marks += f";end_range={gene.end - origin},."
    yield row("gene", gene.start, gene.end, gene.score, ".", f"ID={name}{marks}")
    yield row("mRNA", gene.start, gene.end, gene.score, ".", f"ID={name}.t1;Parent={name}{marks}")
    phases, phase = {}, gene.phase
    for start, end in gene.exons[:: -1 if gene.strand else 1]:
        phases[start], phase = phase, (phase - (end - start)) % 3
    for start, end in gene.exons:
        yield row("exon", start, end, ".", ".", f"Parent={name}.t1")
        yield row("CDS", start, end, ".", phases[start], f"ID={name}.t1.cds;Parent={name}.t1")
    yield "###\n"


def _escaped(name: str) -> str:
    """Only what would break the row, since many tools do not unescape the first column."""
    name = name.replace("%", "%25")
    return quote(name[0]) + name[1:] if name[0] in "#>" else name
