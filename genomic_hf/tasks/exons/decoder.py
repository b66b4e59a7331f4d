"""From a probability track to exons: the best path through intergenic, exon and intron states.

An exon base earns its log odds above the threshold. A gene begins or ends where the track crosses
the threshold, and an intron runs from a donor site to an acceptor site on its gene's strand. Only
those places are visited, and the track streams through.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genomic_hf.genome import intervals as iv
from genomic_hf.genome.genome import Genome, reverse_complement
from genomic_hf.tasks.exons.splice import FLANK, SpliceModel

_BETWEEN, _EXON_PLUS, _EXON_MINUS, _INTRON_PLUS, _INTRON_MINUS = range(5)
_SHORTEST_EXON = 10
_LARGEST_ODDS = 5.0
_WEAKEST_SITE = -3.0
_BLOCK = 1 << 16
REGION_FLANK = 10_000  # read on each side of a region, so that its edge makes no false exon

Track = NDArray[np.float32]


@dataclass
class Decoder:
    """Costs are in the units of the track: log odds, summed over bases."""

    splice: SpliceModel | None
    gene_cost: float = 40.0  # for each end of a gene
    site_weight: float = 8.0
    site_cost: float = 3.0  # the log odds at which a splice site is free
    intron_cost: float = 8.0  # for an intron of the mean length
    exon_odds: float = 1.0  # multiplies the odds of every base

    @classmethod
    def from_dict(cls, stored: dict[str, Any] | None) -> Decoder | None:
        if stored is None:
            return None
        costs = {name: value for name, value in stored.items() if name != "splice"}
        return cls(stored["splice"] and SpliceModel(**stored["splice"]), **costs)


class ExonCaller:
    """Feed it one sequence's track in order. With no decoder it only applies the threshold."""

    def __init__(
        self, genome: Genome, sequence: int, threshold: float, decoder: Decoder | None
    ) -> None:
        self.genome, self.sequence = genome, sequence
        self.threshold, self.decoder = np.float32(threshold), decoder
        self.found = [iv.as_intervals([])]
        self.held: list[Track] = []
        self.start = self.end = 0
        self.path: _BestPath | None = None

    def feed(self, start: int, track: Track) -> None:
        if start != self.end:
            self._end_stretch()
            self.start = start
        self.held.append(track)
        self.end = start + len(track)
        if self.end - self.start >= _BLOCK:
            self._flush()

    def finish(self) -> iv.Intervals:
        """The exons may cover N; `Genome.known_parts` takes that out."""
        self._end_stretch()
        return iv.merge(np.concatenate(self.found))

    def _flush(self) -> None:
        if not self.held:
            return
        track, start = np.concatenate(self.held), self.start
        self.held, self.start = [], self.end
        if self.decoder is None:
            # An N goes with the base before it, so that many N do not make many intervals.
            known = np.maximum.accumulate(np.where(np.isnan(track), 0, np.arange(len(track))))
            self.found.append(iv.from_mask(track[known] >= self.threshold, start))
            return
        self.path = self.path or _BestPath(self.decoder, start)
        gains = (_logit(track) - _logit(self.threshold)).clip(-_LARGEST_ODDS, _LARGEST_ODDS)
        bases = self.genome.fetch_padded(self.sequence, start - FLANK, self.end + FLANK)
        self.path.advance(start, np.nan_to_num(gains + np.log(self.decoder.exon_odds)), bases)

    def _end_stretch(self) -> None:
        self._flush()
        if self.path is not None:
            self.found.append(self.path.exons(self.end))
        self.path = None


def _logit(p: Any) -> Any:
    p = np.clip(np.asarray(p, dtype=np.float64), 1e-12, 1 - 1e-12)
    return np.log(p / (1 - p))


class _BestPath:
    """Viterbi over events. A path is a linked list of its exon boundaries, newest first.

    Scores are stored less their state's running total, so between events nothing changes.
    """

    def __init__(self, decoder: Decoder, start: int) -> None:
        splice = decoder.splice
        self.decoder, self.origin = decoder, start
        self.intron_rate = decoder.intron_cost / splice.mean_intron if splice else 0.0
        self.shortest = [1, *[_SHORTEST_EXON] * 2, *[splice.shortest_intron if splice else 1] * 2]
        self.scores = [0.0] * 5
        self.paths: list[Any] = [None, (start, None), (start, None), None, None]
        self.waiting: list[deque] = [deque() for _ in range(5)]  # entered, but still too short
        self.total, self.above = 0.0, False

    def advance(self, start: int, gains: NDArray, bases: NDArray[np.uint8]) -> None:
        at, source, target, bonus = self._events(gains, bases, start == self.origin)
        totals = np.append(0, gains.cumsum()) + self.total
        introns = -self.intron_rate * (at + start - self.origin)
        running = np.stack([np.zeros(len(at)), totals[at], totals[at], introns, introns])
        rows = np.arange(len(at))
        changes = bonus + running[source, rows] - running[target, rows]
        self.total = float(totals[-1])
        scores, paths, waiting, shortest = self.scores, self.paths, self.waiting, self.shortest
        events = (column.tolist() for column in (at + start, source, target, changes))
        for position, old, new, change in zip(*events, strict=True):
            self._admit(old, position)
            score = scores[old] + change
            if score > scores[new] and not (waiting[new] and score <= waiting[new][-1][1]):
                waiting[new].append((position + shortest[new], score, (position, paths[old])))

    def exons(self, end: int) -> iv.Intervals:
        for state in range(5):
            self._admit(state, end + self.shortest[state])  # The edge may cut any state short.
        intron = -self.intron_rate * (end - self.origin)
        state = int(np.argmax(np.add(self.scores, [0, self.total, self.total, intron, intron])))
        edges, path = [end] * (state in (_EXON_PLUS, _EXON_MINUS)), self.paths[state]
        while path is not None:
            position, path = path
            edges.append(position)
        return iv.as_intervals(edges[::-1])

    def _admit(self, state: int, position: int) -> None:
        queue = self.waiting[state]
        while queue and queue[0][0] <= position:
            _, self.scores[state], self.paths[state] = queue.popleft()

    def _events(self, gains: NDArray, bases: NDArray[np.uint8], is_first: bool) -> list[NDArray]:
        """Sorted columns: place, state left, state entered, and the reward for doing so."""
        decoder, above = self.decoder, np.append(self.above, gains > 0)
        self.above = above[-1]
        rises, falls = (np.flatnonzero(np.diff(above.view(np.int8)) == step) for step in (1, -1))
        events: list[tuple] = []
        for exon in (_EXON_PLUS, _EXON_MINUS):
            events.append((rises, _BETWEEN, exon, -decoder.gene_cost))
            events.append((falls, exon, _BETWEEN, -decoder.gene_cost))
        strands = (
            (bases, _EXON_PLUS, _INTRON_PLUS),
            (reverse_complement(bases), _EXON_MINUS, _INTRON_MINUS),
        )
        for strand, exon, intron in strands:
            for kind in ("donor", "acceptor") if decoder.splice else ():
                assert decoder.splice is not None
                at, odds = decoder.splice.sites(strand, kind)
                at = (at if exon == _EXON_PLUS else len(bases) - at) - FLANK
                keep = (odds > _WEAKEST_SITE) & (at >= is_first) & (at < len(gains))
                opens = (kind == "donor") == (exon == _EXON_PLUS)
                reward = decoder.site_weight * (odds[keep] - decoder.site_cost)
                events.append((at[keep], *((exon, intron) if opens else (intron, exon)), reward))
        columns = [
            np.concatenate(parts)
            for parts in zip(*(np.broadcast_arrays(*e) for e in events), strict=True)
        ]
        order = np.argsort(columns[0], kind="stable")
        return [column[order] for column in columns]
