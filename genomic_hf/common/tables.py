"""Tab-separated results that are safe to open in a spreadsheet."""

from __future__ import annotations

import csv
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_table(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Floats get six decimals, and NaN or None is NA."""
    writer = csv.writer(file, delimiter="\t", lineterminator="\n")
    writer.writerow(map(_cell, header))
    writer.writerows(map(_cell, row) for row in rows)


def _cell(value: Any) -> Any:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "NA"
    if isinstance(value, float):
        return f"{value:.6f}"
    if (
        isinstance(value, str)
        and len(value) > 1
        and value.startswith(_FORMULA_STARTS)
        and not re.fullmatch(r"-[0-9.]+", value)
    ):
        return f"'{value}"
    return value
