"""Choose the threshold and fit the decoder, on validation data."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

from genomic_hf.common.ranks import note_once
from genomic_hf.data.corpus import Regions
from genomic_hf.data.windows import Tile, sample_spans
from genomic_hf.inference.histogram import Histogram
from genomic_hf.tasks.exons.decoder import Decoder, Track
from genomic_hf.tasks.exons.predictor import Predictor
from genomic_hf.tasks.exons.scoring import ExonTally, called_exons
from genomic_hf.tasks.exons.splice import fit_splice_model

_SAMPLE_BLOCK = 50_000
_TUNED = ("gene_cost", "site_weight", "site_cost", "intron_cost", "exon_odds")
_STEPS = (2.0, 1.4)
_MOST_MOVES = 3


def calibrate(
    predictor: Predictor, train: Regions, validation: Regions, most_bases: int
) -> dict[str, Any]:
    """What a model stores as `exon_calibration`."""
    genomes = [labelled.genome for labelled in validation.genomes]
    spans = sample_spans(validation.spans, most_bases, _SAMPLE_BLOCK)
    pieces = list(predictor.tracks(genomes, spans, "Calibrating"))
    histogram = Histogram()
    for tile, track in pieces:
        histogram.add(track, validation.genomes[tile.span.genome].labels(tile.start, tile.end))
    threshold = histogram.best_threshold()
    decoder = _fit(Decoder(fit_splice_model(*train)), pieces, validation, threshold)
    if decoder is None:
        note_once("No decoder kept the validation MCC, so exons will be thresholded probabilities.")
    return {
        "window": predictor.window,
        "threshold": threshold,
        "decoder": decoder and asdict(decoder),
    }


def _fit(
    best: Decoder, pieces: list[tuple[Tile, Track]], validation: Regions, threshold: float
) -> Decoder | None:
    """Coordinate ascent on base MCC plus exon F1, among decoders that do not lower the MCC."""
    genomes = [labelled.genome for labelled in validation.genomes]

    def scores(decoder: Decoder | None) -> dict[str, float]:
        tally = ExonTally()
        for span, (exons,) in called_exons(pieces, genomes, threshold, [decoder]):
            tally += ExonTally.of(exons, validation.genomes[span.genome], span)
        return tally.scores()

    floor = scores(None)["mcc"]

    def quality(decoder: Decoder) -> tuple[float, float]:
        found = scores(decoder)
        return min(found["mcc"] - floor, 0), found["mcc"] + found["exon_f1"]

    highest = quality(best)
    for step in _STEPS:
        for name in _TUNED if best.splice else ("gene_cost", "exon_odds"):
            before = best
            for factor in (step, 1 / step):
                for _ in range(_MOST_MOVES):
                    tried = replace(best, **{name: round(getattr(best, name) * factor, 4)})
                    if (value := quality(tried)) <= highest:
                        break
                    best, highest = tried, value
                if best is not before:
                    break
    return best if highest[0] == 0 else None
