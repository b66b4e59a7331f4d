"""Exon probabilities along genomes, a batch of tiles at a time, split over the ranks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from genomic_hf.data.collator import collate_bases
from genomic_hf.data.windows import Tile, batch_size_for, batches, prediction_tiles
from genomic_hf.genome.genome import Genome, N, Span
from genomic_hf.inference.decoder import Track
from genomic_hf.models.exon import require_finite
from genomic_hf.ranks import in_turns, progress_bar


def to_probabilities(logits: Tensor, pos_weight: float) -> Track:
    """Weighting the positives multiplies the odds by the weight; this divides it out again."""
    return (
        torch.sigmoid(require_finite(logits).float()[..., 0] - math.log(pos_weight)).cpu().numpy()
    )


@dataclass
class Predictor:
    """`model` maps `input_ids` and `attention_mask` to an output with exon logits."""

    model: Callable[..., Any]
    device: torch.device
    window: int
    pos_weight: float
    batch_size: int | None = None

    def tracks(
        self, genomes: list[Genome], spans: list[Span], title: str | None = None
    ) -> Iterator[tuple[Tile, Track]]:
        """Each tile in order with its probabilities, NaN at N. Every rank gets all of them."""
        tiles = prediction_tiles(genomes, spans, self.window)
        groups = batches(tiles, self.batch_size or batch_size_for(self.window))
        total = sum(genomes[span.genome].bases_outside_gaps(span) for span in spans)
        with progress_bar(title, total, "base") as bar:
            for group, tracks in in_turns(groups, lambda group: self._run(genomes, group)):
                yield from zip(group, tracks, strict=True)
                bar.update(sum(tile.end - tile.start for tile in group))

    @torch.no_grad()
    def _run(self, genomes: list[Genome], tiles: list[Tile]) -> list[Track]:
        bases = [genomes[tile.span.genome].fetch(tile.first, tile.last) for tile in tiles]
        batch = collate_bases(bases)
        logits = self.model(**{name: x.to(self.device) for name, x in batch.items()}).logits
        tracks = []
        for tile, row, track in zip(
            tiles, bases, to_probabilities(logits, self.pos_weight), strict=True
        ):
            core = slice(tile.start - tile.first, tile.end - tile.first)
            tracks.append(np.where(row[core] == N, np.float32("nan"), track[core]))
        return tracks
