"""Score exactly what `predict` would write: overall, per genome and per sequence."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from genomic_hf.data.corpus import Regions
from genomic_hf.data.splits import describe_spans
from genomic_hf.data.windows import Tile
from genomic_hf.errors import InputError
from genomic_hf.genome import intervals as iv
from genomic_hf.inference.decoder import Decoder, Track
from genomic_hf.inference.gene_views import GeneView, choose_gene_views
from genomic_hf.inference.histogram import Histogram
from genomic_hf.inference.predictor import Predictor
from genomic_hf.inference.scoring import ExonTally, called_exons


@dataclass
class Totals:
    histogram: Histogram = field(default_factory=Histogram)
    decoded: ExonTally = field(default_factory=ExonTally)
    raw: ExonTally = field(default_factory=ExonTally)

    def include(self, other: Totals) -> None:
        self.histogram.counts += other.histogram.counts
        self.decoded += other.decoded
        self.raw += other.raw

    def scores(self, threshold: float) -> dict[str, Any]:
        """JSON has no NaN, so what is undefined is None."""
        decoded = self.decoded.scores()
        scores = self.histogram.scores(threshold) | {
            "decoded_mcc": decoded["mcc"],
            "exon_f1": decoded["exon_f1"],
            "exon_f1_raw": self.raw.scores()["exon_f1"],
            "bases": self.raw.bases,
        }
        return {name: None if math.isnan(value) else value for name, value in scores.items()}


@dataclass
class Evaluation:
    scores: dict[str, Any]
    per_genome: dict[str, dict[str, Any]]
    per_sequence: dict[str, dict[str, Any]]
    histogram: Histogram
    views: list[GeneView]

    def results(self) -> dict[str, Any]:
        """The content of test_results.json."""
        overall = {f"test_{name}": value for name, value in self.scores.items()}
        return overall | {"per_genome": self.per_genome, "per_sequence": self.per_sequence}


def evaluate_regions(
    predictor: Predictor, calibration: dict[str, Any], test: Regions
) -> Evaluation:
    threshold, decoder = calibration["threshold"], Decoder.from_dict(calibration["decoder"])
    genomes, views = [labelled.genome for labelled in test.genomes], choose_gene_views(test)
    overall, per_sequence = Totals(), {}
    by_genome: dict[str, Totals] = defaultdict(Totals)

    def counted(
        pieces: Iterator[tuple[Tile, Track]], totals: Totals
    ) -> Iterator[tuple[Tile, Track]]:
        for tile, track in pieces:
            totals.histogram.add(track, test.genomes[tile.span.genome].labels(tile.start, tile.end))
            for view in views:
                view.see_track(tile, track)
            yield tile, track

    tracks = predictor.tracks(genomes, test.spans, "Testing")
    for (genome, sequence), pieces in groupby(tracks, lambda piece: piece[0].span[:2]):
        totals, labelled = Totals(), test.genomes[genome]
        calls = called_exons(counted(pieces, totals), genomes, threshold, [decoder, None])
        for span, (decoded, raw) in calls:
            totals.decoded += ExonTally.of(decoded, labelled, span)
            totals.raw += ExonTally.of(raw, labelled, span)
            for view in views:
                view.see_exons(span, decoded)
        name = describe_spans([labelled.genome.whole(sequence, genome)], test.genomes)
        per_sequence[name] = totals.scores(threshold)
        overall.include(totals)
        by_genome[labelled.name].include(totals)
    if not overall.raw.bases:
        raise InputError("The sequences to score hold only N.")
    per_genome = {name: totals.scores(threshold) for name, totals in by_genome.items()}
    scores = overall.scores(threshold) | {"threshold": threshold}
    return Evaluation(scores, per_genome, per_sequence, overall.histogram, views)


def leak_warnings(training: dict[str, Any] | None, test: Regions) -> list[str]:
    """Sequences are compared by content, so a new name or file does not hide one."""
    warnings = []
    for split, use in (("train", "training"), ("validation", "choosing the model and threshold")):
        seen = defaultdict(list)
        for entry in (training or {}).get("content", {}).get(split, "").split():
            digest, start, end = entry.split(":")
            seen[digest].append((int(start), int(end)))
        leaked = [
            span
            for span, (digest, start, end) in zip(test.spans, test.content(), strict=True)
            if digest in seen and len(iv.clip(iv.merge(iv.as_intervals(seen[digest])), start, end))
        ]
        if leaked:
            names = describe_spans(leaked, test.genomes)
            warnings.append(f"Warning: {names} was used in {use}, so these scores are too high.")
    return warnings
