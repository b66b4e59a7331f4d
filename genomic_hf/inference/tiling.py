"""A model's output along genomes, a batch of tiles at a time, split over the ranks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from genomic_hf.common.ranks import progress_bar
from genomic_hf.data.collator import collate_bases
from genomic_hf.data.windows import Tile, batches, prediction_tiles
from genomic_hf.genome.genome import Genome, Span
from genomic_hf.inference.journal import Journal, Record, resumable
from genomic_hf.inference.transfers import to_device, to_host
from genomic_hf.models.checks import require_finite


@dataclass
class Tiler:
    """`model` maps `input_ids` and `attention_mask` to an output with logits for each base."""

    model: Callable[..., Any]
    device: torch.device
    window: int
    batch_size: int
    journal: Journal | None = None

    def records(
        self,
        genomes: list[Genome],
        spans: list[Span],
        summarise: Callable[[Tile, np.ndarray, Tensor], Record],
        title: str | None = None,
    ) -> Iterator[tuple[Tile, Record]]:
        """`summarise` gets a tile with the bases and the logits of all that the model read."""
        size, journal = self.batch_size, self.journal
        if journal:
            places = [(genomes[span.genome].digests[span.sequence], *span) for span in spans]
            journal = replace(journal, key=(journal.key, self.window, size, places))

        @torch.no_grad()
        def start(tiles: list[Tile]) -> Callable[[], list[Record]]:
            rows = [genomes[tile.span.genome].fetch(tile.first, tile.last) for tile in tiles]
            logits = to_host(
                self.model(**to_device(collate_bases(rows), self.device)).logits.float()
            )
            return lambda: [
                summarise(tile, row, values[: len(row)])
                for tile, row, values in zip(tiles, rows, require_finite(logits()), strict=True)
            ]

        groups = batches(prediction_tiles(genomes, spans, self.window), size)
        total = sum(genomes[span.genome].bases_outside_gaps(span) for span in spans)
        with progress_bar(title, total, "base") as bar:
            for tile, record in resumable(groups, start, journal):
                yield tile, record
                bar.update(tile.end - tile.start)
