"""What the GFF and BED readers collect: typed rows, in columns."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from genomic_hf.common.text import at_line, quoted
from genomic_hf.genome.row_types import kind_of

LARGEST_COORDINATE = 1 << 40
STRANDS = {b"+": 1, b"-": -1}
PARTIAL, PSEUDOGENE, REPEAT, ALONE = 1, 2, 4, 8  # marks; a row that is alone is a transcript
_DECIMAL = re.compile(rb"([0-9]{1,20}(?:\.[0-9]{0,30})?)([eE]\+?[0-9]{1,2})?")
_NUMBERS = {
    **dict.fromkeys(("line", "start", "end"), np.int64),
    **dict.fromkeys(("sequence", "type"), np.int32),
    **dict.fromkeys(("strand", "phase", "marks"), np.int8),
}


class Rows:
    """Coordinates are 0-based and half-open. Sequences and types go by index."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.sequences: dict[bytes, int] = {}
        self.circular: set[bytes] = set()
        self.types: dict[bytes, int] = {}
        self.kinds: list[int] = []  # of each type
        self.passed_over: Counter[int] = Counter()  # rows that are not kept, by type
        self.misplaced: Counter[int] = Counter()  # unneeded rows with bad coordinates, by type
        self.first_misplaced = 0
        self._chunks: dict[str, list[Any]] = defaultdict(list)

    def sequence_of(self, name: bytes) -> int:
        return self.sequences.setdefault(name.strip(), len(self.sequences))

    def type_of(self, name: bytes, kind: int | None = None) -> int:
        if name not in self.types:
            self.types[name] = len(self.kinds)
            self.kinds.append(kind_of(name) if kind is None else kind)
        return self.types[name]

    def add(self, gene: pa.Array, name: pa.Array, **numbers: Any) -> None:
        """`name` is a part's transcript, or a gene's or an RNA's own. Either may be empty."""
        self._chunks["gene"].append(gene)
        self._chunks["name"].append(name)
        for column, dtype in _NUMBERS.items():
            self._chunks[column].append(np.asarray(numbers[column], dtype=dtype))

    def take_columns(self) -> tuple[dict[str, np.ndarray], pa.Array]:
        """With `gene` and `name` as indices into the second value, where 0 is the empty name."""
        columns = {
            name: np.concatenate([np.zeros(0, dtype), *self._chunks.pop(name, ())])
            for name, dtype in _NUMBERS.items()
        }
        words = [pa.array([b""]), *self._chunks.pop("gene", ()), *self._chunks.pop("name", ())]
        encoded = pa.chunked_array(words).dictionary_encode()
        indices = np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks])
        columns["gene"], columns["name"] = indices[1:].reshape(2, len(columns["line"]))
        return columns, encoded.chunks[-1].dictionary


def coordinates(path: Path, line: int, first: bytes, last: bytes, lowest: int) -> tuple[int, int]:
    """From a format that counts from `lowest`."""
    if first.isdigit() and last.isdigit() and len(first) < 13 > len(last):
        start, end = int(first), int(last)
    else:
        start = _coordinate(path, line, first, "start", lowest)
        end = _coordinate(path, line, last, "end", lowest)
    if start > end:
        raise at_line(path, line, f"the coordinates {start} and {end} are reversed")
    if start < lowest:
        raise at_line(path, line, "the start is 0, but GTF and GFF count from 1")
    return start - lowest, end


def is_number(text: bytes) -> bool:
    return bool(_DECIMAL.fullmatch(text.strip()))


def whole_number(text: bytes) -> int | None:
    """Also `1e+05` and `101.0`, as R and pandas write them."""
    if not is_number(text):
        return None
    value = Decimal(text.decode())
    return int(value) if value <= LARGEST_COORDINATE and value == int(value) else None


def _coordinate(path: Path, line: int, text: bytes, what: str, lowest: int) -> int:
    value, text = whole_number(text), text.strip()
    if value is None:
        problem = f"the {what} {quoted(text)} is not a whole number from {lowest} to 2^40"
        raise at_line(path, line, problem)
    digits = len(text.lower().partition(b"e")[0].replace(b".", b""))
    # R writes an exponent only where that is exact and shorter; awk and Excel round.
    if digits < len(str(value)) <= len(text):
        raise at_line(path, line, f"the {what} {quoted(text)} has been rounded; export it in full")
    return value
