"""The user's table, from a spreadsheet's text, Parquet or a dataset, as columns of text."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from datasets import ClassLabel, Dataset, load_dataset, load_from_disk

from genomic_hf.common.errors import InputError, one_line, some
from genomic_hf.common.spreadsheet import Spreadsheet, key_of
from genomic_hf.common.text import require_file
from genomic_hf.genome.fasta import as_bases

_SEQUENCE_TITLES = ("sequence", "seq", "dna", "sequences", "dna_sequence", "text")
_LABEL_TITLES = ("label", "labels", "class", "target", "y")
_NAME_TITLES = ("name", "id", "identifier", "sequence_id", "seq_id", "")
_LOOKS_LIKE_DNA = re.compile("[ACGTUNacgtun]{10,}")
LIST_SEPARATOR = "|"


@dataclass
class Table:
    name: str
    titles: list[str]
    columns: list[list[str]]
    lines: list[int] | None = None  # None if it is no text file
    has_decimal_commas: bool = False  # certain, as its cells are parted by semicolons

    def __len__(self) -> int:
        return len(self.columns[0])

    def at_row(self, index: int, problem: str) -> InputError:
        return InputError(f"{self.place(index)}: {problem}.")

    def place(self, index: int) -> str:
        return f"{self.name}, {f'line {self.lines[index]}' if self.lines else f'row {index + 1}'}"

    def find(self, *titles: str) -> int | None:
        keys = list(map(key_of, self.titles))
        found = next((title for title in map(key_of, titles) if title in keys), None)
        if keys.count(str(found)) > 1:
            raise InputError(f"{self.name} has two columns called {found!r}.")
        return None if found is None else keys.index(found)

    def require(self, title: str) -> int:
        if (index := self.find(title)) is None:
            raise InputError(
                f"{self.name} has no column {title!r}. It has {some(self.titles, 12)}."
            )
        return index

    def sequence_column(self, title: str | None) -> int:
        index = self.require(title) if title else self.find(*_SEQUENCE_TITLES)
        if index is not None:
            return index
        like_dna = [
            i for i, cells in enumerate(self.columns) if _LOOKS_LIKE_DNA.fullmatch(cells[0])
        ]
        return self._only(like_dna, "the DNA", "sequence_column")

    def label_columns(self, titles: list[str] | None, sequence: int) -> list[int]:
        if titles:
            return list(map(self.require, titles))
        if (index := self.find(*_LABEL_TITLES)) is not None:
            return [index]
        taken = sequence, self.find("split"), self.find(*_NAME_TITLES)
        rest = [index for index in range(len(self.titles)) if index not in taken]
        return [self._only(rest, "the labels", "label_column")]

    def sequences(self, column: int) -> list[str]:
        return [
            as_bases(text, f"{self.place(index)}: the sequence").tobytes().decode()
            for index, text in enumerate(self.columns[column])
        ]

    def names(self) -> list[str]:
        """Row numbers, from 1, if no column names the rows."""
        index = self.find(*_NAME_TITLES)
        return [str(row + 1) for row in range(len(self))] if index is None else self.columns[index]

    def _only(self, candidates: list[int], what: str, flag: str) -> int:
        if len(candidates) != 1:
            raise InputError(
                f"It is not clear which column of {self.name} holds {what}. Name it with --{flag}; "
                f"the columns are {some(self.titles, 12)}."
            )
        return candidates[0]


def read_tables(source: Any, sequence_title: str | None) -> dict[str, Table]:
    """By the split's name if `source` is a dataset with splits, and else under `""`."""
    name = str(source) if isinstance(source, str | Path) else "the dataset"
    if isinstance(source, str | Path):
        path = Path(source).expanduser()
        if not (path.is_dir() or _is_hub_id(path)):
            return {"": _read_file(require_file(path), sequence_title)}
        source = _open_dataset(path)
    splits = source if isinstance(source, dict) else {"": source}
    return {key: _from_dataset(data, f"{name} {key}".strip()) for key, data in splits.items()}


def _is_hub_id(path: Path) -> bool:
    is_file_name = path.suffix.lower() in (".csv", ".tsv", ".txt", ".parquet", ".gz", ".xlsx")
    return len(path.parts) == 2 and not (path.is_absolute() or path.parent.exists() or is_file_name)


def _open_dataset(path: Path) -> Any:
    was_saved = (path / "state.json").is_file() or (path / "dataset_dict.json").is_file()
    try:
        return (load_from_disk if was_saved else load_dataset)(str(path))
    except Exception as error:  # Each of the library's sources fails in its own way.
        raise InputError(f"Cannot open the dataset {path}: {one_line(error)}") from None


def _read_file(path: Path, sequence_title: str | None) -> Table:
    with path.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1"
    if is_parquet:
        try:
            return _from_dataset(Dataset(pq.read_table(path), fingerprint="table"), str(path))
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{path} is a damaged Parquet file: {one_line(error)}") from None
    known = {key_of(sequence_title)} if sequence_title else set(_SEQUENCE_TITLES)

    def is_header(keys: list[str], below: list[str]) -> bool:
        has_dna = [any(map(_LOOKS_LIKE_DNA.fullmatch, cells)) for cells in (keys, below)]
        return (
            not has_dna[0] and len(keys) >= len(below) and (has_dna[1] or bool(known & set(keys)))
        )

    if (sheet := Spreadsheet.find(path, is_header)) is None:
        raise InputError(f"{path} needs a header row, with a column of DNA called sequence.")
    rows = list(sheet.rows())
    if not rows:
        raise InputError(f"{path} has no rows below its header.")
    columns = [list(column) for column in zip(*(cells for _, cells in rows), strict=True)]
    return Table(
        str(path), sheet.titles, columns, [line for line, _ in rows], sheet.delimiter == ";"
    )


def _from_dataset(dataset: Dataset, name: str) -> Table:
    if not isinstance(dataset, Dataset) or not len(dataset):
        raise InputError(f"{name} must be a Dataset with rows, not an empty or a streamed one.")
    columns = []
    for title, values in dataset.with_format(None)[:].items():
        feature = getattr(dataset.features[title], "feature", dataset.features[title])
        names = dict(enumerate(feature.names)) if isinstance(feature, ClassLabel) else {}
        columns.append([_as_text(value, names) for value in values])
    return Table(name, dataset.column_names, columns)


def _as_text(value: Any, names: dict[int, str]) -> str:
    if isinstance(value, list):  # The separator at the end marks a list of one, too.
        return "".join(_as_text(item, names) + LIST_SEPARATOR for item in value)
    if names:
        return names.get(value, "")
    return "" if value is None else str(value).strip()
