"""How much sequence two sets of spans share, from a sample of their k-mers on both strands."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from genomic_hf.common.text import BLOCK
from genomic_hf.genome import intervals as iv
from genomic_hf.genome.genome import Genome, N, Span, reverse_complement

K = 64  # An alternate haplotype shares most k-mers this long, and old repeats share few.
COPY_SHARE = 0.5
_FEWEST_FOR_A_COPY = 5
# The sample is the k-mers with an anchor at their centre. An anchor reads the same on both
# strands, and a larger genome takes a longer one, so the sample stays near a million or less.
_ANCHORS = ((2**22, b"AT"), (2**28, b"CATG"), (2**32, b"ACATGT"), (2**63, b"GACATGTC"))
_MIXERS = np.random.default_rng(0).integers(2**63, size=K // 8, dtype=np.uint64) * 2 + 1

Hashes = NDArray[np.uint64]


class KmerSample:
    def __init__(self, genomes: list[Genome]) -> None:
        bases = sum(int(genome.offsets[-1]) for genome in genomes)
        anchor = next(anchor for most, anchor in _ANCHORS if bases <= most)
        self.samples = [_sample(genome, anchor) for genome in genomes]

    def of(self, spans: list[Span]) -> Hashes:
        """Distinct and sorted."""
        return np.unique(np.concatenate([self._within(span) for span in spans]))

    def shared(self, spans: list[Span], others: list[Span]) -> float | None:
        """The share of the k-mers of `spans` that `others` have too; None if none were drawn."""
        own = self.of(spans)
        return float(np.isin(own, self.of(others)).mean()) if len(own) else None

    def copies(self, spans: list[Span]) -> dict[Span, tuple[Span, float]]:
        """The spans that mostly repeat one longer or earlier span, each with it and the share."""
        ranked = sorted(spans, key=lambda span: -span.length)
        samples = [np.unique(self._within(span)) for span in ranked]
        sizes = np.array([len(sample) for sample in samples])
        holder = np.repeat(np.arange(len(ranked)), sizes)
        _, first, which = np.unique(np.concatenate(samples), return_index=True, return_inverse=True)
        owner = holder[first][which]
        pairs, counts = np.unique(
            (holder * len(ranked) + owner)[holder != owner], return_counts=True
        )
        copy, original = np.divmod(pairs, len(ranked))
        shares = counts / sizes[copy]
        return {
            ranked[copy[index]]: (ranked[original[index]], float(shares[index]))
            for index in np.flatnonzero((shares >= COPY_SHARE) & (counts >= _FEWEST_FOR_A_COPY))
        }

    def own_part(self, copy: Span, original: Span) -> Span:
        """The longest stretch of a copy in which no sampled k-mer is the original's."""
        starts = self.samples[copy.genome][0][self._rows(copy)]
        shared = starts[np.isin(self._within(copy), self._within(original))]
        covered = iv.merge(np.column_stack([shared - K, shared + 2 * K]))
        stretches = iv.complement(covered, copy.start, copy.end)
        start, end = max(stretches.tolist(), key=lambda pair: pair[1] - pair[0], default=(0, 0))
        return copy._replace(start=start, end=end)

    def _within(self, span: Span) -> Hashes:
        return self.samples[span.genome][1][self._rows(span)]

    def _rows(self, span: Span) -> slice:
        return slice(*self.samples[span.genome][0].searchsorted([span.start, span.end - K + 1]))


def _sample(genome: Genome, anchor: bytes) -> tuple[NDArray[np.int64], Hashes]:
    starts, hashes = [np.zeros(0, dtype=np.int64)], [np.zeros(0, dtype=np.uint64)]
    for origin in range(0, int(genome.offsets[-1]) - K + 1, BLOCK):
        kmers = sliding_window_view(genome.fetch(origin, origin + BLOCK + K - 1), K)
        middle = K // 2 - len(anchor) // 2
        at = np.flatnonzero((kmers[:, middle] == anchor[0]) & (kmers[:, middle + 1] == anchor[1]))
        for offset, base in enumerate(anchor[2:], middle + 2):
            at = at[kmers[at, offset] == base]
        at = at[(kmers[at] != N).all(1)]
        found = np.minimum(_hashed(kmers[at]), _hashed(reverse_complement(kmers[at])))
        if len(at) > 4 * (BLOCK >> 2 * len(anchor)):  # a satellite repeat that holds the anchor
            kept = np.sort(np.unique(found, return_index=True)[1])
            at, found = at[kept], found[kept]
        starts.append(at + origin)
        hashes.append(found)
    return np.concatenate(starts), np.concatenate(hashes)


def _hashed(kmers: NDArray[np.uint8]) -> Hashes:
    words = np.ascontiguousarray(kmers).view(np.uint64) * _MIXERS
    return ((words ^ (words >> 32)) * _MIXERS).sum(1, dtype=np.uint64)
