"""Fifteen labels a base and strand, from each gene's longest sound isoform."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from genomic_hf.genome.genome import N
from genomic_hf.genome.labels import UNLABELLED, LabelledGenome
from genomic_hf.tasks.genes.code import Gene
from genomic_hf.tasks.genes.reference import Locus

# Those with three are by a coding base's place in its codon, or by the bases before the intron.
NONE, CODING, INTRON, DONOR, ACCEPTOR, START, STOP = 0, 1, 4, 7, 10, 13, 14
NAMES = (
    "none",
    *(f"{name}_{i}" for name in ("coding", "intron", "donor", "acceptor") for i in range(3)),
    "start",
    "stop",
)
SITE_WEIGHT = 10.0  # of the rare labels in the loss
WEIGHTS = (1.0,) * DONOR + (SITE_WEIGHT,) * (len(NAMES) - DONOR)


class GeneLabeller:
    """A window's labels, (length, 2): the plus strand's, and the minus strand's."""

    def __init__(self, loci: dict[str, list[Locus]]) -> None:
        self.loci = loci  # by genome
        self._extents = {name: _extents(its_loci) for name, its_loci in loci.items()}

    def __call__(
        self, labelled: LabelledGenome, start: int, end: int, bases: np.ndarray
    ) -> NDArray[np.int8]:
        labels = np.zeros((end - start, 2), dtype=np.int8)
        first, last = self._extents[labelled.name].T
        near = np.flatnonzero((first < end) & (last > start))
        # A gene inside another's intron is painted after it.
        for index in sorted(near, key=lambda index: first[index] - last[index]):
            locus = self.loci[labelled.name][index]
            low, high = max(first[index], start), min(last[index], end)
            if gene := locus.labelled:
                labels[low - start : high - start, gene.strand] = _labels(gene, low, high)
                continue
            whole, gene = labelled.genome.whole(locus.sequence), locus.longest
            goes_round = (gene.start, gene.end) == whole[2:]
            strands = slice(2) if locus.faults[0] == "with no strand" else gene.strand
            for low, high in gene.exons if goes_round else [(gene.start, gene.end)]:
                labels[max(low - start, 0) : max(high - start, 0), strands] = UNLABELLED
        labels[bases == N] = UNLABELLED
        return labels


def _extents(loci: list[Locus]) -> NDArray[np.int64]:
    genes = (locus.labelled or locus.longest for locus in loci)
    return np.array([(gene.start, gene.end) for gene in genes], dtype=np.int64).reshape(-1, 2)


def _labels(gene: Gene, start: int, end: int) -> NDArray[np.int64]:
    edges, at = np.array(gene.exons).ravel(), np.arange(start, end)
    if gene.strand:
        edges, at = -edges[::-1], -at - 1
    passed = edges.searchsorted(at, "right")
    coding_before = np.append(0, np.cumsum(edges[1::2] - edges[::2]))[passed // 2]
    is_coding, opened = passed % 2 == 1, edges[passed - 1]
    labels = np.where(is_coding, CODING + (coding_before + at - opened) % 3, coding_before % 3)
    in_intron = np.select([at == opened, at == edges[passed] - 1], [DONOR, ACCEPTOR], INTRON)
    labels = np.where(is_coding, labels, labels + in_intron)
    return np.select([at == edges[0], at == edges[-1] - 1], [START, STOP], labels)
