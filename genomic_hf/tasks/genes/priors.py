"""What the decoder takes from the training annotation: lengths, overlaps and codon usage."""

from __future__ import annotations

import base64
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from genomic_hf.genome import intervals as iv
from genomic_hf.genome.genome import Genome, Span, reverse_complement
from genomic_hf.tasks.genes.code import Bases, Gene, as_codes
from genomic_hf.tasks.genes.reference import SHORTEST_INTRON
from genomic_hf.tasks.genes.viterbi import INITIAL, INTERNAL, INTRON, SINGLE, TERMINAL

ORDER = 5  # of the Markov chains: a base is scored given this many before it
HORIZON = 600  # Longer features are scored along a straight line.
_KNOTS = np.unique(np.geomspace(3, HORIZON, 60).round())
_FLOORS = (60, 3, 3, 3, SHORTEST_INTRON)  # the shortest of each kind of feature
_MOST_GENES, _FEWEST_INTRONS, _LONGEST_OVERLAP = 4000, 5, 60
_ODDS_STEP = 0.02


@dataclass
class Priors:
    """The defaults favour nothing. Lists are by kind of feature, as in `viterbi`."""

    length_scores: list[list[float]] = field(default_factory=lambda: [[0.0] * len(_KNOTS)] * 5)
    shortest: list[int] = field(default_factory=lambda: list(_FLOORS))
    tails: list[float] = field(default_factory=lambda: [1000.0] * 2)  # of exons, and of introns
    has_introns: bool = True
    overlap: int = 0
    flank: int = 20_000  # what a region needs on each side for its genes to be whole
    coding: str = ""  # log odds by place in the codon and k-mer, as int8 in base 64

    @classmethod
    def fit(cls, genes: list[tuple[Genome, Gene]], others: list[Bases]) -> Self:
        """`genes` are in the genomes' order, and `others` a sample of non-coding stretches."""
        lengths: list[list[int]] = [[] for _ in range(5)]
        for _, gene in genes:
            sizes = [end - start for start, end in gene.exons][:: -1 if gene.strand else 1]
            kinds = [INITIAL, *[INTERNAL] * (len(sizes) - 2), TERMINAL]
            for kind, size in zip(kinds if gene.introns else [SINGLE], sizes, strict=True):
                lengths[kind].append(size)
            lengths[INTRON] += [end - start for start, end in gene.introns]
        overlap = _usual_overlap(genes)
        floors = np.maximum(_FLOORS, [overlap + 1] * 3 + [0, 0])
        sample = genes[:: len(genes) // _MOST_GENES + 1]
        scores = np.stack([_log_density(x, kind == INTRON) for kind, x in enumerate(lengths)])
        # Whichever is rarer, a gene of one exon or of several, pays for that.
        single_odds = np.log((len(lengths[SINGLE]) + 1) / (len(lengths[INITIAL]) + 1))
        scores[INITIAL if single_odds > 0 else SINGLE] -= min(3 * abs(single_odds), 8)
        return cls(
            length_scores=scores.round(2).tolist(),
            shortest=[_shortest(x, floor) for x, floor in zip(lengths, floors, strict=True)],
            tails=[_tail(np.concatenate(lengths[:INTRON])), _tail(np.array(lengths[INTRON]))],
            has_introns=len(lengths[INTRON]) >= _FEWEST_INTRONS,
            overlap=overlap,
            flank=int(max(20_000, 2 * np.percentile([g.end - g.start for _, g in genes], 99))),
            coding=_coding_odds([gene.bases(genome) for genome, gene in sample], others),
        )

    @cached_property
    def lengths(self) -> NDArray[np.float64]:
        every = np.arange(HORIZON + 1)
        return np.stack([np.interp(every, _KNOTS, scores) for scores in self.length_scores])

    @cached_property
    def odds(self) -> np.ndarray:
        if not self.coding:
            return np.zeros((3, 4 ** (ORDER + 1)))
        return np.frombuffer(base64.b64decode(self.coding), np.int8).reshape(3, -1) * _ODDS_STEP


def noncoding_sample(genome: Genome, exons: np.ndarray, spans: list[Span]) -> list[Bases]:
    """Both strands of what lies between `exons`: at most 2,000 bases of 4,000 stretches."""
    between = np.concatenate([iv.complement(exons, span.start, span.end) for span in spans])
    chosen = between[:: len(between) // _MOST_GENES + 1].tolist()
    stretches = [genome.fetch(start, min(end, start + 2000)) for start, end in chosen]
    return [*stretches, *map(reverse_complement, stretches)]


def _log_density(lengths: list[int], is_peaked: bool) -> np.ndarray:
    """A kernel estimate on the scale of logarithms, with its peak at 0."""
    if len(lengths) < 2:
        return np.zeros(len(_KNOTS))
    seen, at = np.log(np.array(lengths[:: len(lengths) // 20_000 + 1]) + 10), np.log(_KNOTS + 10)
    width = max(0.9 * seen.std() * len(seen) ** -0.2, 0.08) * (0.5 if is_peaked else 1)
    density = np.exp(-0.5 * ((at[:, None] - seen) / width) ** 2).mean(1) / width + 1e-3
    scores = np.log(density) - at
    return scores - scores.max()


def _shortest(lengths: list[int], floor: int) -> int:
    return int(min(max(floor, 0.7 * np.percentile(lengths or [0], 0.2)), HORIZON // 4))


def _tail(lengths: np.ndarray) -> float:
    """The mean excess over the horizon."""
    return round(float(np.append(lengths[lengths > HORIZON] - HORIZON, 200).mean()), 1)


def _usual_overlap(genes: list[tuple[Genome, Gene]]) -> int:
    """0, unless neighbours often overlap, as in bacteria."""
    shared = np.array([a.end - b.start for (x, a), (y, b) in pairwise(genes) if x is y] or [0])
    small = shared[(shared > 0) & (shared <= _LONGEST_OVERLAP)]
    return int(np.percentile(small, 95)) if len(small) > 0.03 * len(shared) else 0


def _coding_odds(coding: list[Bases], others: list[Bases]) -> str:
    counts = np.zeros((4, 4 ** (ORDER + 1)))
    for stretches, rows in ((coding, (0, 1, 2)), (others, (3,))):
        codes = as_codes(np.concatenate([np.zeros(ORDER + 1, np.uint8), *stretches]))
        kmers = np.lib.stride_tricks.sliding_window_view(codes, ORDER + 1)[1:]
        for place, row in enumerate(rows):  # Every coding stretch is whole codons.
            own = kmers[place :: len(rows)]
            numbers = own[(own < 4).all(1)] @ (4 ** np.arange(ORDER, -1, -1, dtype=np.int32))
            counts[row] = np.bincount(numbers, minlength=counts.shape[1])
    chances = np.log(_smoothed(counts)).reshape(4, -1)
    steps = ((chances[:3] - chances[3]) / _ODDS_STEP).round().clip(-127, 127)
    return base64.b64encode(steps.astype(np.int8).tobytes()).decode()


def _smoothed(counts: np.ndarray) -> np.ndarray:
    """(chain, context, base): a rare context borrows from the one that is a base shorter."""
    table = counts.reshape(4, -1, 4)
    if table.shape[1] == 1:
        table = table + 1
    else:
        table = table + 40 * np.tile(_smoothed(counts.reshape(4, 4, -1).sum(1)), (1, 4, 1))
    return table / table.sum(-1, keepdims=True)
