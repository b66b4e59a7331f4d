"""Rows of GTF, GFF2 and GFF3."""

from __future__ import annotations

import re
from functools import lru_cache
from urllib.parse import unquote_to_bytes

from genomic_hf.common.text import at_line
from genomic_hf.genome.rows import CDS, EXON, STRANDS, UTR, Rows

_EXON_TYPES = {b"exon", b"pseudogenic_exon", b"noncoding_exon", b"so:0000147"}
# A GTF leaves the stop codon out of its CDS rows and a GFF3 does not; the union is the same.
_CDS_TYPES = {b"cds", b"coding_exon", b"stop_codon", b"so:0000316"}
_UTR_TYPE = re.compile(rb"((five|three)[_ -]prime|[35]'?)?[_ -]?utr(_?[35])?|so:000020[345]")
_TRANSCRIPT_ID = re.compile(rb'(?:^|[; ])transcript_id +"*([^";]+)')
_PARENT = re.compile(rb"(?:^|;) *Parent=([^;]+)", re.IGNORECASE)
_GROUP = re.compile(
    rb'(?:^|; *)(?:ID=|(?:transcript|sequence|gene_id|transcriptId) +"*)([^";]+)', re.I
)
_VALID_STRANDS = {b"+", b"-", b".", b"?", b""}


def looks_like_gff(fields: list[bytes]) -> bool:
    if len(fields) < 3 or (fields[1].strip().isdigit() and fields[2].strip().isdigit()):
        return False
    numbered = len(fields) >= 5 and (fields[3].strip().isdigit() or fields[4].strip().isdigit())
    stranded = len(fields) >= 8 and fields[6] in STRANDS
    return numbered or stranded or _kind(fields[2]) is not None


def add_gff_row(rows: Rows, line: int, fields: list[bytes]) -> None:
    if len(fields) < 8:
        problem = f"a GTF or GFF row needs 8 or 9 columns, and this has {len(fields)}"
        raise at_line(rows.path, line, problem)
    kind, attributes = _kind(fields[2]), b" ".join(fields[8:])
    name = unquote_to_bytes(fields[0]) if b"%" in fields[0] else fields[0]
    start, end = rows.coordinates(line, fields[3], fields[4], lowest=1)
    if kind is None:
        rows.other_types[fields[2]] += 1
        if b"Is_circular=true" in attributes:
            rows.circular.add(name.strip())
        return
    strand = fields[6].strip()
    if strand not in _VALID_STRANDS:
        raise at_line(rows.path, line, "the strand, in column 7, must be +, - or a dot")
    rows.add(line, name.strip(), _parents(attributes), kind, STRANDS.get(strand, 0), start, end)


@lru_cache(maxsize=1024)
def _kind(feature_type: bytes) -> int | None:
    name = feature_type.strip().lower()
    if name in _EXON_TYPES:
        return EXON
    return CDS if name in _CDS_TYPES else UTR if _UTR_TYPE.fullmatch(name) else None


def _parents(attributes: bytes) -> list[bytes]:
    if match := _TRANSCRIPT_ID.search(attributes):
        return [match[1].strip()]
    if match := _PARENT.search(attributes):
        return [unquote_to_bytes(parent.strip()) for parent in match[1].split(b",")]
    if match := _GROUP.search(attributes):
        return [match[1].strip()]
    group = attributes.partition(b";")[0].strip()
    return [] if group in (b"", b".") or b"=" in group else [group]
