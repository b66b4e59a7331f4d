"""Tables as spreadsheets save them: any usual delimiter, title rows, and empty rows."""

from __future__ import annotations

import csv
from collections.abc import Callable, Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from genomic_hf.common.text import LONGEST_LINE, at_line, decode, read_lines

_DELIMITERS = "\t;,"
_ROWS_SEARCHED = 50
Row = tuple[int, list[str]]  # a line's number, and its cells less the empty ones at the end


class Spreadsheet(NamedTuple):
    path: Path
    delimiter: str
    header_line: int
    titles: list[str]

    @classmethod
    def find(
        cls, path: Path, is_header: Callable[[list[str], list[str]], bool]
    ) -> Spreadsheet | None:
        """`is_header` gets a row's keys and the next row's cells."""
        found = []
        for delimiter in _DELIMITERS:
            rows = list(islice(_rows(path, delimiter), _ROWS_SEARCHED))
            for (line, cells), (_, below) in pairwise([*rows, (0, [])]):
                if is_header(list(map(key_of, cells)), below):
                    found.append(cls(path, delimiter, line, cells))
                    break
        return max(found, key=lambda sheet: len(sheet.titles), default=None)

    @property
    def keys(self) -> list[str]:
        return list(map(key_of, self.titles))

    def rows(self) -> Iterator[Row]:
        """Each with a cell for every title. Comments, which fill one cell, are passed over."""
        for line, cells in _rows(self.path, self.delimiter):
            if line <= self.header_line or (len(cells) == 1 and cells[0].startswith("#")):
                continue
            if len(cells) > len(self.titles):
                problem = f"the row has {len(cells)} cells, and the header {len(self.titles)}"
                raise at_line(self.path, line, problem)
            yield line, cells + [""] * (len(self.titles) - len(cells))


def key_of(title: str) -> str:
    """A column's title, however it is capitalised."""
    return title.strip().lstrip("# ").casefold()


def _rows(path: Path, delimiter: str) -> Iterator[Row]:
    csv.field_size_limit(LONGEST_LINE)
    lines = (decode(line) + "\n" for _, line in read_lines(path))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield reader.line_num, cells
    except csv.Error as error:
        raise at_line(path, reader.line_num, str(error)) from None
