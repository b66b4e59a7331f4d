"""Splice sites: position-specific dinucleotide odds, learned from the training annotation."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from genomic_hf.genome import intervals as iv
from genomic_hf.genome.genome import Genome, Span, reverse_complement
from genomic_hf.genome.labels import LabelledGenome

# Each kind of site: where its two fixed bases lie, and the flank scored, from the boundary.
_SITES = {"donor": (b"GT", 0, range(-4, 7)), "acceptor": (b"AG", -2, range(-21, 3))}
FLANK = 24
FEWEST_INTRONS = 50
_MOST_INTRONS, _BACKGROUND = 20_000, 300
_CODES = np.zeros(256, dtype=np.intp)
_CODES[list(b"ACGT")] = range(4)

Bases = NDArray[np.uint8]


@dataclass
class SpliceModel:
    odds: dict[str, list[list[float]]]  # by kind: (position, 4 * previous base + base)
    shortest_intron: int
    mean_intron: float

    def sites(self, bases: Bases, kind: str) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """Boundaries on the forward strand that lie at least FLANK inside, with log odds."""
        at = _candidates(bases, kind)
        table = np.array(self.odds[kind])
        return at, table[np.arange(len(table)), _pairs(bases, at, kind)].sum(1)


def intron_strand(genome: Genome, start: int, end: int) -> int:
    """1 or -1 for a gap between exons that reads GT..AG on that strand, and otherwise 0."""
    ends = genome.fetch(start, start + 2).tobytes() + genome.fetch(end - 2, end).tobytes()
    return {b"GTAG": 1, b"CTAC": -1}.get(ends, 0) if end - start >= 4 else 0


def fit_splice_model(genomes: list[LabelledGenome], spans: list[Span]) -> SpliceModel | None:
    """None if the annotation has too few introns to learn from."""
    gaps = [
        (span, start, end)
        for span in spans
        for start, end in iv.gaps(iv.clip(genomes[span.genome].exons, *span[2:])).tolist()
    ]
    flanks: dict[str, list[Bases]] = {"donor": [], "acceptor": []}
    lengths = []
    for span, start, end in gaps[:: len(gaps) // _MOST_INTRONS + 1]:
        genome = genomes[span.genome].genome
        if strand := intron_strand(genome, start, end):
            lengths.append(end - start)
            for kind, at in zip(flanks, (start, end)[::strand], strict=True):
                around = genome.fetch_padded(span.sequence, at - _BACKGROUND, at + _BACKGROUND)
                flanks[kind].append(around if strand == 1 else reverse_complement(around))
    if len(lengths) < FEWEST_INTRONS:
        return None
    odds = {kind: _log_odds(np.concatenate(rows), kind) for kind, rows in flanks.items()}
    usual = np.minimum(lengths, np.percentile(lengths, 98))  # A few gaps only look like introns.
    return SpliceModel(odds, int(np.percentile(lengths, 0.5)), round(float(usual.mean()), 1))


def _candidates(bases: Bases, kind: str) -> NDArray[np.intp]:
    (first, second), offset, _ = _SITES[kind]
    at = np.flatnonzero((bases[:-1] == first) & (bases[1:] == second)) - offset
    return at[(at >= FLANK) & (at <= len(bases) - FLANK)]


def _pairs(bases: Bases, at: NDArray[np.intp], kind: str) -> NDArray[np.intp]:
    codes = _CODES[bases[at[:, None] + np.array(_SITES[kind][2])]]
    return 4 * codes[:, :-1] + codes[:, 1:]


def _log_odds(flanks: Bases, kind: str) -> list[list[float]]:
    """True sites against the other GT or AG around them, each as a first-order Markov chain."""
    at = _candidates(flanks, kind)
    is_site = at % (2 * _BACKGROUND) == _BACKGROUND
    true, decoy = (
        np.stack([np.bincount(column, minlength=16) for column in _pairs(flanks, part, kind).T])
        .reshape(-1, 4, 4)
        .astype(np.float64)
        for part in (at[is_site], at[~is_site])
    )
    decoy = (decoy + 0.25) / (decoy + 0.25).sum(2, keepdims=True)
    true += 4 * decoy  # With few introns the odds shrink towards even.
    return np.log(true / true.sum(2, keepdims=True) / decoy).reshape(-1, 16).round(2).tolist()
