"""An annotation's transcripts, as arrays."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from genomic_hf.common.errors import InputError
from genomic_hf.genome import intervals as iv

_SHORTEST_INTRON = 20  # Shorter gaps in a transcript patch frameshifts; nothing is spliced there.
Column = NDArray[np.int64]


class Transcript(NamedTuple):
    """Exons and CDS are in the sequence's order. The CDS has its stop codon, if the file does."""

    sequence: int
    strand: int  # 1, -1, or 0 if unknown
    gene: str  # empty if unknown, as the name may be
    name: str
    exons: iv.Intervals
    cds: iv.Intervals
    phase: int  # bases to skip at the CDS's 5' end
    is_partial: bool
    is_pseudogene: bool


@dataclass
class Transcripts:
    """A value for each transcript; `exons` and `cds` are sorted rows of transcript, start, end."""

    sequence: Column
    strand: Column
    phase: Column
    is_partial: NDArray[np.bool_]
    is_pseudogene: NDArray[np.bool_]
    genes: list[str]
    names: list[str]
    exons: Column
    cds: Column

    def __len__(self) -> int:
        return len(self.sequence)

    def each(self, indices: Column) -> Iterator[Transcript]:
        exon_rows, cds_rows = (self._rows(blocks) for blocks in (self.exons, self.cds))
        for index in indices.tolist():
            yield Transcript(
                int(self.sequence[index]),
                int(self.strand[index]),
                self.genes[index],
                self.names[index],
                self.exons[exon_rows[index] : exon_rows[index + 1], 1:],
                self.cds[cds_rows[index] : cds_rows[index + 1], 1:],
                int(self.phase[index]),
                bool(self.is_partial[index]),
                bool(self.is_pseudogene[index]),
            )

    def blocks(self, feature: str) -> Column:
        return self.cds if feature == "cds" else self.exons

    def merged(self, feature: str) -> Column:
        """Rows of sequence, start and end, merged over all transcripts."""
        blocks = self.blocks(feature)
        return merge_by(self.sequence[blocks[:, 0]], blocks[:, 1:])

    def extents(self) -> Column:
        """Rows of transcript, start and end, for those that have an exon."""
        rows = self._rows(self.exons)
        first, last = rows[:-1][np.diff(rows) > 0], rows[1:][np.diff(rows) > 0] - 1
        return np.column_stack([self.exons[first, :2], self.exons[last, 2]])

    def introns(self, feature: str) -> Column:
        """Distinct rows of sequence, start, end and strand."""
        blocks = self.blocks(feature)
        owner, start, end = blocks[1:, 0], blocks[:-1, 2], blocks[1:, 1]
        is_intron = (owner == blocks[:-1, 0]) & (end - start >= _SHORTEST_INTRON)
        found = np.column_stack([self.sequence[owner], start, end, self.strand[owner]])[is_intron]
        found = found[np.lexsort(found.T[::-1])]
        return found[np.diff(found, axis=0, prepend=-2).any(1)]

    def _rows(self, blocks: Column) -> Column:
        return np.ascontiguousarray(blocks[:, 0]).searchsorted(np.arange(len(self) + 1))


def on_one_line(group: Column, intervals: iv.Intervals, stride: int) -> iv.Intervals:
    """Groups laid out far apart, so that one operation on intervals serves them all."""
    if stride * (int(group.max(initial=0)) + 1) >= 1 << 63:
        raise InputError("The annotation has too many transcripts for coordinates this large.")
    return intervals + group[:, None] * np.int64(stride)


def merge_by(group: Column, intervals: iv.Intervals) -> Column:
    """Rows of group, start and end, merged within each group."""
    stride = int(intervals.max(initial=0)) + 2
    merged = iv.merge(on_one_line(group, intervals, stride))
    return np.column_stack([merged[:, 0] // stride, merged % stride])
