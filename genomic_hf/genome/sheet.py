"""The `--genomes` sheet: CSV or TSV of name, fasta, annotation, and optional split, aliases."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from genomic_hf.common.errors import InputError
from genomic_hf.common.spreadsheet import Spreadsheet
from genomic_hf.common.text import at_line

_REQUIRED = ("name", "fasta", "annotation")
_OPTIONAL = ("split", "aliases")
SPLIT_NAMES = {"": None, "train": "train", "test": "test"} | dict.fromkeys(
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
    sheet = Spreadsheet.find(path, lambda keys, _: set(_REQUIRED) <= set(keys))
    if sheet is None:
        raise InputError(f"{path} needs a header row with the columns {', '.join(_REQUIRED)}.")
    header, body = sheet.keys, [row for row in sheet.rows() if not row[1][0].startswith("#")]
    if len(set(header)) < len(header):
        raise InputError(f"{path} has a column twice: {', '.join(header)}.")
    # Other columns are the user's own, but splits under another title would be trained on.
    for index, title in enumerate(header):
        values = {cells[index].lower() for _, cells in body} - {""}
        if "split" not in header and title not in _REQUIRED and values & SPLIT_NAMES.keys():
            raise InputError(f"The column {title!r} in {path} holds splits; call it 'split'.")
    rows: list[SheetRow] = []
    for line, cells in body:
        row = dict.fromkeys(_OPTIONAL, "") | dict(zip(header, cells, strict=True))
        if not all(row.get(column) for column in _REQUIRED):
            raise at_line(path, line, f"the row must give {', '.join(header)}")
        if row["split"].lower() not in SPLIT_NAMES:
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
        split = SPLIT_NAMES[row["split"].lower()]
        rows.append(
            SheetRow(row["name"], fasta, annotation, split, aliases if row["aliases"] else None)
        )
    if not rows:
        raise InputError(f"{path} lists no genomes.")
    return rows
