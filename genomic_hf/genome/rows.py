"""What the GFF and BED readers collect: typed rows in compact arrays."""

from __future__ import annotations

from array import array
from collections import Counter
from pathlib import Path

from genomic_hf.common.text import at_line, quoted

EXON, CDS, UTR = range(3)
NO_TRANSCRIPT = -1
LARGEST_COORDINATE = 1 << 40
STRANDS = {b"+": 1, b"-": -1}


class Rows:
    """Six numbers a row: sequence, transcript, kind, strand, start and end (0-based, half-open)."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.values = array("q")
        self.sequences: dict[bytes, int] = {}
        self.transcripts: dict[tuple[int, bytes], int] = {}
        self.furthest: dict[int, tuple[int, int]] = {}  # by sequence: an end, and its line
        self.circular: set[bytes] = set()
        self.other_types: Counter[bytes] = Counter()
        self.also_in: list[list[int]] = []  # the transcripts that share one CDS or UTR row

    def add(
        self,
        line: int,
        name: bytes,
        parents: list[bytes],
        kind: int,
        strand: int,
        start: int,
        end: int,
    ) -> None:
        sequence = self.sequences.setdefault(name, len(self.sequences))
        if end > self.furthest.get(sequence, (-1,))[0]:
            self.furthest[sequence] = end, line
        known = self.transcripts
        transcripts = [known.setdefault((sequence, parent), len(known)) for parent in parents]
        for transcript in transcripts or (NO_TRANSCRIPT,):
            self.values.extend((sequence, transcript, kind, strand, start, end))
        if kind != EXON and len(transcripts) > 1:
            self.also_in.append(transcripts)

    def coordinates(self, line: int, first: bytes, last: bytes, lowest: int) -> tuple[int, int]:
        first, last = first.strip(), last.strip()
        for text in (first, last):
            if not text.isdigit() or len(text) > 15 or int(text) > LARGEST_COORDINATE:
                problem = (
                    f"the coordinate {quoted(text)} is not a whole number from {lowest} to 2^40"
                )
                raise at_line(self.path, line, problem)
        start, end = int(first), int(last)
        if start > end:
            raise at_line(self.path, line, f"the coordinates {start} and {end} are reversed")
        if start < lowest:
            raise at_line(self.path, line, "the start is 0, but GTF and GFF count from 1")
        return start - lowest, end
