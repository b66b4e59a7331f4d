"""Score exactly what `predict` would write: overall, per genome and per sequence."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from genomic_hf.common.scores import score_rows, score_table
from genomic_hf.data.corpus import Regions
from genomic_hf.data.splits import describe_spans
from genomic_hf.data.windows import Tile, with_flanks
from genomic_hf.inference.charts import probability_charts
from genomic_hf.inference.histogram import Histogram
from genomic_hf.inference.report import Outcome
from genomic_hf.inference.tracks import parts_within
from genomic_hf.tasks.exons.decoder import REGION_FLANK, Decoder, Track
from genomic_hf.tasks.exons.gene_views import choose_gene_views
from genomic_hf.tasks.exons.predictor import Predictor
from genomic_hf.tasks.exons.scoring import ExonTally, called_exons

SCORES = (
    *("auroc", "auprc", "mcc", "f1", "precision", "recall", "calibration_error"),
    *("decoded_mcc", "exon_f1", "exon_f1_raw"),
)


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


def evaluate_regions(predictor: Predictor, calibration: dict[str, Any], test: Regions) -> Outcome:
    threshold, decoder = calibration["threshold"], Decoder.from_dict(calibration["decoder"])
    genomes, views = [labelled.genome for labelled in test.genomes], choose_gene_views(test)
    overall, per_sequence = Totals(), {}
    by_genome: dict[str, Totals] = defaultdict(Totals)

    def counted(
        pieces: Iterator[tuple[Tile, Track]], totals: Totals
    ) -> Iterator[tuple[Tile, Track]]:
        for tile, track in pieces:
            for part, values in parts_within(tile, track, inner[tile.span]):
                totals.histogram.add(values, test.genomes[part.genome].labels(part.start, part.end))
            for view in views:
                view.see_track(tile, track)
            yield tile, track

    inner = with_flanks(genomes, test.spans, REGION_FLANK)
    tracks = predictor.tracks(genomes, list(inner), "Testing")
    for (genome, sequence), pieces in groupby(tracks, lambda piece: piece[0].span[:2]):
        totals, labelled = Totals(), test.genomes[genome]
        calls = called_exons(counted(pieces, totals), genomes, threshold, [decoder, None])
        for wide, (decoded, raw) in calls:
            for span in inner[wide]:
                totals.decoded += ExonTally.of(decoded, labelled, span)
                totals.raw += ExonTally.of(raw, labelled, span)
            for view in views:
                view.see_exons(wide, decoded)
        name = describe_spans([labelled.genome.whole(sequence, genome)], test.genomes)
        per_sequence[name] = totals.scores(threshold)
        overall.include(totals)
        by_genome[labelled.name].include(totals)
    scores = overall.scores(threshold) | {"threshold": threshold}
    per_genome = {name: totals.scores(threshold) for name, totals in by_genome.items()}
    results = {f"test_{name}": value for name, value in scores.items()}
    results |= {"per_genome": per_genome, "per_sequence": per_sequence}
    report = {
        "scores": scores,
        "names": list(SCORES),
        "per_genome": list(per_genome.items()) if len(per_genome) > 1 else [],
        "per_sequence": sorted(per_sequence.items(), key=lambda row: -row[1]["bases"]),
        "charts": probability_charts(overall.histogram, "exonic"),
        "pictures": [view.picture() for view in views],
        "feature": "Coding sequence" if test.genomes[0].feature == "cds" else "Exon",
    }
    title = f"Test on {describe_spans(test.spans, test.genomes)}:"
    return Outcome(results, [title, *score_table(score_rows(results), SCORES)], report)
