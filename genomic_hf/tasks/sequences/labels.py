"""What a table's labels are: classes, several labels a row, or numbers."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np

from genomic_hf.common.errors import InputError, some
from genomic_hf.models.losses import CLASSES, REGRESSION, TRACKS
from genomic_hf.tasks.sequences.table import LIST_SEPARATOR, Table

_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]{1,2})?")
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")
_MISSING = {"", "na", "n/a", "nan", "#n/a", "null"}
_YES_OR_NO = {"0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1}
_MOST_NUMBERED_CLASSES, _MOST_CLASSES = 20, 10_000


@dataclass
class Labels:
    problem: str
    names: list[str]  # of the model's outputs
    titles: list[str]  # of the table's columns

    @classmethod
    def infer(cls, table: Table, columns: list[int], problem: str | None) -> Self:
        titles = [table.titles[index] for index in columns]
        if len(columns) > 1:
            values = {_key(cell) for index in columns for cell in table.columns[index]}
            if problem == CLASSES:
                raise InputError("Classes come from one --label_column.")
            return cls(
                problem or (TRACKS if values <= _YES_OR_NO.keys() else REGRESSION), titles, titles
            )
        cells = table.columns[columns[0]]
        problem = problem or _problem_of(table, cells)
        if problem == REGRESSION:
            return cls(problem, titles, titles)
        if problem == TRACKS and _are_indicators(cells):
            return cls(problem, [f"{titles[0]}_{i}" for i in range(len(_pieces(cells[0])))], titles)
        words = [
            word for cell in cells for word in (_pieces(cell) if problem == TRACKS else [cell])
        ]
        spellings: dict[str, str] = {}
        for word, _ in Counter(words).most_common():
            spellings.setdefault(_key(word), _key(word) if _NUMBER.fullmatch(word) else word)
        keys = sorted(spellings.keys() - _MISSING, key=lambda key: (len(key) * key.isdigit(), key))
        if not 2 <= len(keys) <= min(_MOST_CLASSES, max(len(cells) // 2, 2)):
            raise InputError(
                f"The column {titles[0]!r} of {table.name} has {len(keys):,} different labels in "
                f"{len(cells):,} rows: {some(keys)}. Is it the right --label_column?"
            )
        return cls(problem, [spellings[key] for key in keys], titles)

    def encode(self, table: Table) -> np.ndarray:
        """A class's index for each row, or a row of numbers."""
        columns = [
            table.columns[index] for index in table.label_columns(self._titles_in(table), -1)
        ]
        if self.problem == REGRESSION:
            return np.column_stack([_numbers(table, cells) for cells in columns])
        if len(columns) > 1:
            return np.column_stack([_indices(table, cells, _YES_OR_NO) for cells in columns]) * 1.0
        (cells,), index_of = columns, {_key(name): i for i, name in enumerate(self.names)}
        if self.problem == CLASSES:
            return np.array(_indices(table, cells, index_of))
        if _are_indicators(cells) and len(_pieces(cells[0])) == len(self.names):
            return np.array([[_YES_OR_NO[_key(x)] for x in _pieces(cell)] for cell in cells]) * 1.0
        found = np.zeros((len(cells), len(self.names)))
        for row, cell in enumerate(cells):
            found[row, [_index(table, row, word, index_of) for word in _pieces(cell)]] = 1
        return found

    def describe(self) -> str:
        kinds = {CLASSES: "classes", TRACKS: "labels, any number a row", REGRESSION: "numbers"}
        return f"{len(self.names):,} {kinds[self.problem]}: {some(self.names, 8)}"

    def _titles_in(self, table: Table) -> list[str] | None:
        """Another table may call its one column of labels by another usual name."""
        is_renamed = len(self.titles) == 1 and table.find(*self.titles) is None
        return None if is_renamed and table.find("label", "labels") is not None else self.titles


def _key(cell: str) -> str:
    """The same for another letter case, and for `1.0` as for `1`."""
    whole = re.fullmatch(r"(-?[0-9]+)[.,]0+", cell)
    return whole[1] if whole else cell.casefold()


def _pieces(cell: str) -> list[str]:
    words = (word.strip(" '\"") for word in re.split(r"[|;,]", cell.strip("[]")))
    return [word for word in words if word]


def _are_indicators(cells: list[str]) -> bool:
    """Lists of 0 and 1, all of one length, as a dataset holds several labels."""
    rows = [list(map(_key, _pieces(cell))) for cell in set(cells)]
    return len(rows[0]) > 1 and all(len(x) == len(rows[0]) and set(x) <= {"0", "1"} for x in rows)


def _problem_of(table: Table, cells: list[str]) -> str:
    keys = {_key(cell) for cell in cells} - _MISSING
    numbers = {key for key in keys if _NUMBER.fullmatch(key)}
    if numbers == keys:
        is_few = len(keys) <= _MOST_NUMBERED_CLASSES and all(
            key.lstrip("-").isdigit() for key in keys
        )
        return CLASSES if is_few else REGRESSION
    if any(LIST_SEPARATOR in key or ";" in key or key.startswith("[") for key in keys):
        return TRACKS
    if len(numbers) > max(len(keys) / 2, _MOST_NUMBERED_CLASSES):
        return REGRESSION  # Reading them will name the row that is no number.
    for row, cell in enumerate(cells):
        if "," in cell and not keys.isdisjoint(map(_key, _pieces(cell))):
            problem = f"{cell[:40]!r} could be one class or several labels; say which with"
            raise table.at_row(row, f"{problem} --problem_type")
    return CLASSES


def _numbers(table: Table, cells: list[str]) -> np.ndarray:
    for row, cell in enumerate(cells):
        if not _NUMBER.fullmatch(cell) or abs(float(cell.replace(",", "."))) > 1e30:
            raise table.at_row(row, f"the label {cell[:40]!r} is not a number")
    with_commas = [row for row, cell in enumerate(cells) if "," in cell]
    could_be_thousands = all(_MAY_BE_THOUSANDS.fullmatch(cells[row]) for row in with_commas)
    is_clear = not any("." in cell for cell in cells) and (
        table.has_decimal_commas or not could_be_thousands
    )
    if with_commas and not is_clear:
        problem = f"the comma in {cells[with_commas[0]]!r} could mark decimals or thousands"
        raise table.at_row(
            with_commas[0], f"{problem}; write the numbers with a decimal point only"
        )
    return np.array([float(cell.replace(",", ".")) for cell in cells])


def _indices(table: Table, cells: list[str], index_of: dict[str, int]) -> list[int]:
    return [_index(table, row, cell, index_of) for row, cell in enumerate(cells)]


def _index(table: Table, row: int, word: str, index_of: dict[str, int]) -> int:
    if _key(word) in index_of:
        return index_of[_key(word)]
    if _key(word) in _MISSING:
        raise table.at_row(row, "the label is missing; fill it in, or take the row out")
    raise table.at_row(row, f"the label {word[:40]!r} is none of training's: {some(index_of)}")
