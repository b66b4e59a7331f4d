"""Exon probabilities along genomes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from genomic_hf.common.errors import InputError
from genomic_hf.common.ranks import note_once
from genomic_hf.data.windows import Tile
from genomic_hf.genome.genome import Genome, N, Span
from genomic_hf.inference.journal import Record
from genomic_hf.inference.tiling import Tiler
from genomic_hf.models.checks import require_finite
from genomic_hf.tasks.exons.decoder import Track
from genomic_hf.tasks.exons.model import marks_exons


def to_probabilities(logits: Tensor, pos_weight: float) -> Track:
    """Weighting the positives multiplies the odds by the weight; this divides it out again."""
    return torch.sigmoid(require_finite(logits.float().cpu()) - math.log(pos_weight)).numpy()


def calibration_of(config: Any) -> dict[str, Any]:
    """A model that another trainer saved has none, and gets the plainest."""
    if not marks_exons(config):
        raise InputError(
            f"This model has {config.num_labels} outputs a base of your own, not exon or not. "
            "Run it from Python, with AutoModelForTokenClassification."
        )
    if config.exon_calibration:
        return config.exon_calibration
    note_once(
        "Warning: this model is not calibrated, as ExonTrainer did not train it. Exons will be "
        "the bases above probability 0.5, with no decoder."
    )
    return {"window": config.default_window, "threshold": 0.5, "decoder": None}


@dataclass
class Predictor(Tiler):
    pos_weight: float = 1.0

    def tracks(
        self, genomes: list[Genome], spans: list[Span], title: str | None = None
    ) -> Iterator[tuple[Tile, Track]]:
        """Each tile in order with its probabilities, NaN at N. Every rank gets all of them."""
        for tile, record in self.records(genomes, spans, self._track, title):
            yield tile, record["track"]

    def _track(self, tile: Tile, bases: np.ndarray, logits: Tensor) -> Record:
        core = slice(tile.start - tile.first, tile.end - tile.first)
        track = to_probabilities(logits[:, 0], self.pos_weight)[core]
        return {"track": np.where(bases[core] == N, np.float32("nan"), track)}
