"""The `--genomes` sheet: CSV or TSV of name, fasta, annotation, and optional split, aliases."""

from __future__ import annotations

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

from genomic_hf.common.errors import InputError
from genomic_hf.common.text import at_line, read_text

_REQUIRED = ("name", "fasta", "annotation")
_OPTIONAL = ("split", "aliases")
_SPLITS = {"": None, "train": "train", "test": "test"} | dict.fromkeys(
    ("validation", "valid", "val", "eval"), "validation"
)


@dataclass(frozen=True)
class SheetRow:
    name: str
    fasta: Path
    annotation: Path
    split: str | None
    aliases: Path | None


def read_sheet(path: Path) -> list[SheetRow]:
    """Paths in the sheet count from the sheet's folder."""
    (_, header), *body = _table(path)
    if len(set(header)) < len(header):
        raise InputError(f"{path} has a column twice: {', '.join(header)}.")
    # Other columns are the user's own, but splits under another title would be trained on.
    for index, title in enumerate(header):
        values = {cells[index].lower() for _, cells in body if len(cells) > index} - {""}
        if "split" not in header and title not in _REQUIRED and values & _SPLITS.keys():
            raise InputError(f"The column {title!r} in {path} holds splits; call it 'split'.")
    rows: list[SheetRow] = []
    for line, cells in body:
        row = dict.fromkeys(_OPTIONAL, "") | dict(zip(header, cells, strict=False))
        if len(cells) > len(header) or not all(row.get(column) for column in _REQUIRED):
            raise at_line(path, line, f"the row must give {', '.join(header)}")
        if row["split"].lower() not in _SPLITS:
            raise at_line(
                path, line, f"the split {row['split']!r} is not train, validation or test"
            )
        if re.search(r"[\x00-\x1f]", row["name"]):
            raise at_line(path, line, f"the name {row['name']!r} holds a control character")
        if any(row["name"] == other.name for other in rows):
            raise at_line(path, line, f"the name {row['name']!r} is used twice")
        fasta, annotation, aliases = (
            path.parent / Path(row[column]).expanduser()
            for column in ("fasta", "annotation", "aliases")
        )
        split = _SPLITS[row["split"].lower()]
        rows.append(
            SheetRow(row["name"], fasta, annotation, split, aliases if row["aliases"] else None)
        )
    if not rows:
        raise InputError(f"{path} lists no genomes.")
    return rows


def _table(path: Path) -> list[tuple[int, list[str]]]:
    """The header and the rows below it. Title rows above the header are passed over."""
    text = read_text(path)
    for delimiter in "\t,;":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        table: list[tuple[int, list[str]]] = []
        try:
            for raw in reader:
                cells = [cell.strip() for cell in raw]
                while cells and not cells[-1]:
                    cells.pop()
                titles = [cell.lower().lstrip("# ") for cell in cells]
                if not table and set(_REQUIRED) <= set(titles):
                    table.append((reader.line_num, titles))
                elif table and cells and not cells[0].startswith("#"):
                    table.append((reader.line_num, cells))
        except csv.Error as error:
            raise at_line(path, reader.line_num, str(error)) from None
        if table:
            return table
    raise InputError(f"{path} needs a header row with the columns {', '.join(_REQUIRED)}.")
