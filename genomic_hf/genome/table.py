"""The data rows of an annotation or a BED file, and refusals of tables that only look like one."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genomic_hf.common.text import at_line, decode, read_line_blocks
from genomic_hf.genome.rows import STRANDS, is_number, whole_number

# A block with none of these lines is split in one call.
_IRREGULAR_START = r"(?i)^([^#0-9a-z]|##FASTA|track[ \t]|browser )"
_TITLES = {b"chrom", b"chr", b"chromosome", b"seqid", b"seqname", b"seqnames", b"sequence"}
_NUMBER_LIST = re.compile(rb"([0-9]+,)+")
_R_TABLE = (
    "this is a table of ranges from R, which counts from 1 where BED counts from 0; write GFF3 "
    "or BED with rtracklayer::export"
)


class Batch(NamedTuple):
    lines: np.ndarray
    cells: pa.ListArray  # the columns of each row

    @classmethod
    def of(cls, rows: list[tuple[int, list[bytes]]]) -> Batch:
        cells = pa.array([fields for _, fields in rows], pa.list_(pa.binary()))
        return cls(np.array([line for line, _ in rows], dtype=np.int64), cells)

    def each(self) -> Iterator[tuple[int, list[bytes]]]:
        return zip(self.lines.tolist(), self.cells.to_pylist(), strict=True)


def read_table(path: Path) -> Iterator[Batch]:
    """The data rows with their line numbers, some thousands at a time."""
    splitter = _LineSplitter(path)
    for first, block in read_line_blocks(path):
        batch = _split_at_once(first, block) if splitter.is_amid_rows else None
        if batch is None:
            lines = enumerate(block.split(b"\n"), first)
            batch = Batch.of([(n, row) for n, line in lines if (row := splitter.split(n, line))])
        if len(batch.lines):
            yield batch


def _split_at_once(first: int, block: bytes) -> Batch | None:
    lines = pc.split_pattern(pa.array([block]), b"\n").values
    if pc.any(pc.match_substring_regex(lines, _IRREGULAR_START)).as_py():
        return None
    is_row = pc.match_substring_regex(lines, "^[^#]")
    lines = pc.ascii_rtrim_whitespace(lines.filter(is_row).view(pa.string())).view(pa.binary())
    cells = pc.split_pattern(lines, b"\t")
    is_quoted = pc.any(pc.starts_with(cells.values, '"')).as_py()
    if is_quoted or (np.diff(cells.offsets.to_numpy()) < 2).any():
        return None
    return Batch(first + np.flatnonzero(is_row.to_numpy(zero_copy_only=False)), cells)


class _LineSplitter:
    def __init__(self, path: Path) -> None:
        self.path, self.is_first, self.in_fasta = path, True, False

    @property
    def is_amid_rows(self) -> bool:
        return not self.is_first and not self.in_fasta

    def split(self, number: int, raw: bytes) -> list[bytes] | None:
        """None for a line that is no data row."""
        line = raw.strip().removeprefix(b"\xef\xbb\xbf")  # Joined files keep their marks.
        if line[:1] in b"#>" or line.startswith((b'"#', b"track ", b"track\t", b"browser ")):
            if line.startswith(b">") and self.is_first:
                problem = "this is FASTA, not an annotation; are the files swapped"
                raise at_line(self.path, number, problem)
            self.in_fasta |= line[:7].upper().startswith((b">", b"##FASTA"))
            return None
        fields = line.split(b"\t") if b"\t" in line else line.split()
        if self.in_fasta:  # Joined files have more rows after it.
            if len(fields) < 5 or not fields[2] or not any(map(is_number, fields[3:5])):
                return None
            self.in_fasta = False
        if line.startswith(b'"') or b'\t"' in line:  # as a spreadsheet or R saves it
            fields = _unquoted(line, self.path, number)
        if raw.startswith(b"\t") and _lacks_first_column(fields):
            raise at_line(self.path, number, "column 1, the sequence's name, is empty")
        if self.is_first:
            _refuse_other_tables(fields, self.path, number)
            if fields[0].lower() in _TITLES and not any(map(bytes.isdigit, fields)):
                return None
            self.is_first = False
        return fields


def _unquoted(line: bytes, path: Path, number: int) -> list[bytes]:
    try:
        cells = next(csv.reader([decode(line)], delimiter="\t" if b"\t" in line else " "))
    except csv.Error as error:
        raise at_line(path, number, f"its quoting cannot be read ({error})") from None
    return [cell.encode() for cell in cells]


def _lacks_first_column(fields: list[bytes]) -> bool:
    """Whether the cells after the leading tab are a GFF's or a BED's from the second on."""
    numbers = [is_number(cell) for cell in fields[:4]]
    return numbers == [False, False, True, True] or (
        numbers[:3] in ([True] * 2, [True, True, False])
    )


def _refuse_other_tables(fields: list[bytes], path: Path, number: int) -> None:
    titles = {cell.strip(b'"').lower() for field in fields for cell in field.split(b",")}
    if titles >= {b"start", b"end", b"width"}:
        raise at_line(path, number, _R_TABLE)
    for index in (1, 2):  # R writes row names in front unless told not to.
        start, end, width, *_ = (*map(whole_number, fields[index : index + 3]), None, None, None)
        has_strand = fields[index + 3 : index + 4] in ([b"+"], [b"-"], [b"*"])
        if has_strand and start is not None and end is not None and width == end - start + 1:
            raise at_line(path, number, _R_TABLE)
    has_lists = sum(bool(_NUMBER_LIST.fullmatch(field)) for field in fields) >= 2
    if has_lists and any(field in STRANDS for field in fields[2:4]):
        raise at_line(
            path,
            number,
            "this is a genePred table, as UCSC and SpliceAI use; convert it with UCSC's "
            "genePredToGtf, or get the same genes as GTF",
        )
