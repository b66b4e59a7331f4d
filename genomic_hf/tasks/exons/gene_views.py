"""A few genes to draw in the report, chosen from the annotation alone so as not to flatter."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from genomic_hf.data.corpus import Regions
from genomic_hf.data.splits import describe_spans
from genomic_hf.data.windows import Tile
from genomic_hf.genome import intervals as iv
from genomic_hf.genome.genome import Span
from genomic_hf.inference import charts
from genomic_hf.tasks.exons.decoder import Track
from genomic_hf.tasks.exons.splice import intron_strand

_VIEWS = 4
_WIDEST = 60_000
_EXONS_SEARCHED = 60


@dataclass
class GeneView:
    span: Span
    title: str
    truth: iv.Intervals
    track: Track
    called: iv.Intervals = field(default_factory=lambda: iv.as_intervals([]))

    def see_track(self, tile: Tile, track: Track) -> None:
        start, end = max(tile.start, self.span.start), min(tile.end, self.span.end)
        if tile.span.genome == self.span.genome and start < end:
            here = slice(start - self.span.start, end - self.span.start)
            self.track[here] = track[start - tile.start : end - tile.start]

    def picture(self) -> dict[str, Any]:
        start, end = self.span.start, self.span.end
        return {
            "title": f"{self.title} ({self.span.length:,} bases)",
            "truth": charts.boxes(self.truth, start, end),
            "called": charts.boxes(self.called, start, end),
            "outline": charts.track_outline(self.track, 50),
        }

    def see_exons(self, span: Span, exons: iv.Intervals) -> None:
        if span.genome == self.span.genome and span.start <= self.span.start < span.end:
            self.called = iv.clip(exons, self.span.start, self.span.end)


def choose_gene_views(test: Regions) -> list[GeneView]:
    """At evenly spaced exons, the next run of exons that GT..AG introns join."""
    exons = [iv.clip(test.genomes[span.genome].exons, span.start, span.end) for span in test.spans]
    before = np.cumsum([0, *map(len, exons)])
    views: dict[Span, GeneView] = {}
    for number in np.arange(0.5, _VIEWS) * before[-1] // _VIEWS if before[-1] else ():
        index = int(before.searchsorted(number, "right")) - 1
        span, labelled = test.spans[index], test.genomes[test.spans[index].genome]
        nearby = exons[index][int(number - before[index]) :][:_EXONS_SEARCHED]
        gaps = iv.gaps(nearby).tolist()
        genes = iv.from_mask(
            np.array([bool(intron_strand(labelled.genome, *g)) for g in gaps], bool)
        )
        whole = [(first, last) for first, last in genes.tolist() if first and last - first >= 2]
        first, last = whole[0] if whole else (0, 0)
        start = int(nearby[first, 0])
        end = min(int(nearby[last, 1]), start + _WIDEST)
        margin = max((end - start) // 8, 200)
        span = span._replace(start=max(start - margin, span.start), end=min(end + margin, span.end))
        truth = iv.clip(labelled.exons, span.start, span.end)
        track = np.full(span.length, np.nan, dtype=np.float32)
        views[span] = GeneView(span, describe_spans([span], test.genomes), truth, track)
    return list(views.values())
