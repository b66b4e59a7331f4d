"""Rows of BED, with 3 to 12 columns."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from genomic_hf.common.text import at_line
from genomic_hf.genome.row_types import CDS, EXON
from genomic_hf.genome.rows import ALONE, STRANDS, Rows, coordinates, is_number, whole_number
from genomic_hf.genome.table import Batch

_WHOLE_TYPES, _PART_TYPES = {b"gene", b"mRNA", b"transcript"}, {b"exon", b"CDS"}


def looks_like_bed(fields: list[bytes]) -> bool:
    return len(fields) >= 3 and any(map(is_number, fields[1:3]))


def is_converted_gff(fields: list[bytes]) -> bool:
    """BEDOPS' gtf2bed and gff2bed keep every row, with its type in column 8."""
    if len(fields) < 9 or not looks_like_bed(fields) or fields[8] not in (b".", b"0", b"1", b"2"):
        return False
    return fields[7] != b"." and not is_number(fields[7])


def as_gff(batch: Batch, rows: Rows) -> Batch:
    converted = []
    for line, fields in batch.each():
        if len(fields) < 9:
            raise at_line(rows.path, line, f"a row of gtf2bed needs 10 columns, not {len(fields)}")
        name, start, end, _, score, strand, source, row_type, phase, *attributes = fields
        if (first := whole_number(start)) is not None:
            start = b"%d" % (first + 1)
        converted.append(
            (line, [name, source, row_type, start, end, score, strand, phase, *attributes])
        )
    return Batch.of(converted)


class BedReader:
    """Each row is a transcript."""

    def __init__(self, rows: Rows, columns: int) -> None:
        self.rows, self.columns = rows, min(columns, 12)
        self.exon, self.cds = rows.type_of(b"BED", EXON), rows.type_of(b"thick part", CDS)
        self.has_wholes = self.has_parts = False

    def add_rows(self, batch: Batch) -> None:
        parts: list[tuple[int, ...]] = []
        names: list[bytes] = []
        for line, fields in batch.each():
            parts += self._parts(line, fields)
            names += [fields[3].strip() if len(fields) > 3 else b""] * (len(parts) - len(names))
        titles = "line", "sequence", "strand", "type", "start", "end"
        self.rows.add(
            gene=pa.repeat(b"", len(names)),
            name=pa.array(names, pa.binary()),
            phase=np.zeros(len(names)),
            marks=np.full(len(names), ALONE),
            **dict(zip(titles, np.array(parts).T, strict=True)),
        )

    def _parts(self, line: int, fields: list[bytes]) -> list[tuple[int, ...]]:
        path = self.rows.path
        if len(fields) < self.columns:  # A BED12 row cut short would label its introns.
            problem = f"the row has {len(fields)} columns, where the first has {self.columns}"
            raise at_line(path, line, problem)
        start, end = coordinates(path, line, fields[1], fields[2], lowest=0)
        self._check_one_type(line, fields[3:])
        strand = STRANDS.get(fields[5].strip(), 0) if len(fields) > 5 else 0
        where = line, self.rows.sequence_of(fields[0]), strand
        parts: list[tuple[int, ...]] = []
        thick_start, thick_end = map(whole_number, fields[6:8]) if len(fields) > 7 else (0, 0)
        for first, last in self._blocks(line, fields, start, end):
            parts.append((*where, self.exon, first, last))
            if thick_start is not None and thick_end is not None:
                first, last = max(first, thick_start), min(last, thick_end)
                if first < last:
                    parts.append((*where, self.cds, first, last))
        return parts

    def _check_one_type(self, line: int, cells: list[bytes]) -> None:
        is_part = not _PART_TYPES.isdisjoint(cells)
        self.has_parts |= is_part
        self.has_wholes |= not is_part and not _WHOLE_TYPES.isdisjoint(cells)
        if self.has_parts and self.has_wholes:
            problem = "the table has rows for whole genes as well as for exons, so it is no BED"
            raise at_line(self.rows.path, line, f"{problem}; give the GTF or GFF it was made from")

    def _blocks(
        self, line: int, fields: list[bytes], start: int, end: int
    ) -> list[tuple[int, int]]:
        path = self.rows.path
        if len(fields) < 12:
            if len(fields) >= 10 and (whole_number(fields[9]) or 0) > 1:
                raise at_line(path, line, "the row has several blocks but not their starts")
            return [(start, end)]
        sizes, starts = _numbers(fields[10]), _numbers(fields[11])
        blocks = [(start + at, start + at + size) for at, size in zip(starts, sizes, strict=False)]
        fits = bool(blocks) and len(sizes) == len(starts) == whole_number(fields[9])
        if not fits or max(last for _, last in blocks) != end:
            raise at_line(path, line, "the block count, sizes and starts do not fit the row")
        return blocks


def _numbers(field: bytes) -> list[int]:
    """Empty if any is not a whole number."""
    cells = field.strip(b' ,"').split(b",")
    if all(cell.isdigit() and len(cell) < 13 for cell in cells):
        return list(map(int, cells))
    numbers = [number for cell in cells if (number := whole_number(cell)) is not None]
    return numbers if len(numbers) == len(cells) else []
