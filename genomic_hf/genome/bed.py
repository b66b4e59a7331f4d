"""Rows of BED, with 3 to 12 columns."""

from __future__ import annotations

from genomic_hf.common.text import at_line
from genomic_hf.genome.rows import CDS, EXON, STRANDS, Rows


def looks_like_bed(fields: list[bytes]) -> bool:
    return len(fields) >= 3 and any(field.strip().isdigit() for field in fields[1:3])


def add_bed_row(rows: Rows, line: int, fields: list[bytes], columns: int) -> None:
    """`columns` is the first row's count: a BED12 row cut short would label its introns."""
    if len(fields) < min(columns, 12):
        problem = f"the row has {len(fields)} columns, where the first has {columns}"
        raise at_line(rows.path, line, problem)
    start, end = rows.coordinates(line, fields[1], fields[2], lowest=0)
    name, transcript = fields[0].strip(), [b"%d" % line]
    strand = STRANDS.get(fields[5].strip(), 0) if len(fields) > 5 else 0
    thick = None
    if len(fields) >= 8 and fields[6].strip().isdigit() and fields[7].strip().isdigit():
        thick = int(fields[6][:16]), int(fields[7][:16])
    for first, last in _blocks(rows, line, fields, start, end):
        rows.add(line, name, transcript, EXON, strand, first, last)
        if thick and max(first, thick[0]) < min(last, thick[1]):
            rows.add(line, name, transcript, CDS, strand, max(first, thick[0]), min(last, thick[1]))


def _blocks(
    rows: Rows, line: int, fields: list[bytes], start: int, end: int
) -> list[tuple[int, int]]:
    if len(fields) < 12:
        if (
            len(fields) >= 10
            and fields[9].strip().lstrip(b"0").isdigit()
            and int(fields[9][:16]) > 1
        ):
            raise at_line(rows.path, line, "the row has several blocks but not their starts")
        return [(start, end)]
    try:
        sizes, starts = (
            [int(n) for n in field.strip(b' ,"').split(b",")] for field in fields[10:12]
        )
        blocks = [(start + at, start + at + size) for at, size in zip(starts, sizes, strict=True)]
        fits = len(blocks) == int(fields[9]) and all(start <= a <= b <= end for a, b in blocks)
    except ValueError:
        fits = False
    if not fits or max(last for _, last in blocks) != end:
        raise at_line(rows.path, line, "the block count, sizes and starts do not fit the row")
    return blocks
