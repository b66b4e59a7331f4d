"""Saved progress: each batch's result is appended to a file, and a second run replays those."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import xxhash
from safetensors.numpy import load, save

from genomic_hf.common import files, formats
from genomic_hf.common.ranks import gather, in_turns, is_main, note_once, on_main

Item = TypeVar("Item")
Record = dict[str, np.ndarray]
_FRAME = struct.Struct("<QQ")  # an entry's length and checksum


@dataclass
class Journal:
    """`key` holds all that the results depend on: the model, the input and the options."""

    path: Path
    key: Any

    def recover(self) -> int:
        """Cut off what a kill tore, or everything if it was for other work; count the rest."""
        key = files.digest(formats.PROGRESS.version, self.key).encode()
        entries = self._entries()
        if next(entries, None) != key:
            if self.path.exists():
                note_once(f"{self.path} is for another model, input or options: starting afresh.")
                self.path.unlink()
            self._append(key)
            return 0
        sizes = [len(key), *map(len, entries)]
        with self.path.open("r+b") as file:
            file.truncate(sum(sizes) + _FRAME.size * len(sizes))
        return len(sizes) - 1

    def replay(self) -> Iterator[list[Record]]:
        for entry in islice(self._entries(), 1, None):
            records: dict[int, Record] = {}
            for label, array in load(entry).items():
                index, _, name = label.partition(" ")
                records.setdefault(int(index), {})[name] = array
            yield [records[index] for index in sorted(records)]

    def add(self, records: list[Record]) -> None:
        arrays = {
            f"{index} {name}": np.ascontiguousarray(array)
            for index, record in enumerate(records)
            for name, array in record.items()
        }
        self._append(save(arrays))

    def _append(self, entry: bytes) -> None:
        with self.path.open("ab") as file:
            file.write(_FRAME.pack(len(entry), xxhash.xxh3_64_intdigest(entry)) + entry)

    def _entries(self) -> Iterator[bytes]:
        if not self.path.is_file():
            return
        size = self.path.stat().st_size
        with self.path.open("rb") as file:
            while len(frame := file.read(_FRAME.size)) == _FRAME.size:
                length, checksum = _FRAME.unpack(frame)
                entry = file.read(min(length, size))
                if xxhash.xxh3_64_intdigest(entry) != checksum:
                    return
                yield entry


def resumable(
    batches: Iterable[list[Item]],
    start: Callable[[list[Item]], Callable[[], list[Record]]],
    journal: Journal | None,
) -> Iterator[tuple[Item, Record]]:
    """Each item with its record, in order, on every rank. `start` is as in `in_turns`."""
    batches = iter(batches)
    done = on_main(journal.recover) if journal else 0
    if journal and done:
        note_once(f"Going on from saved progress: {done:,} batches are done.")
        saved = journal.replay()
        for batch in islice(batches, done):
            yield from zip(batch, gather(next(saved) if is_main() else [])[0], strict=True)
    for batch, records in in_turns(batches, start):
        if journal and is_main():
            journal.add(records)
        yield from zip(batch, records, strict=True)
