"""Genes along genomes: the model's tiles, through the decoder."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from itertools import groupby
from typing import Any, Self

import numpy as np
from torch import Tensor

from genomic_hf.common.ranks import note_once
from genomic_hf.data.windows import Tile, with_flanks
from genomic_hf.genome.genome import Genome, N, Span
from genomic_hf.inference.journal import Record
from genomic_hf.inference.tiling import Tiler
from genomic_hf.inference.tracks import parts_within
from genomic_hf.tasks.genes import labels
from genomic_hf.tasks.genes.code import Gene
from genomic_hf.tasks.genes.decoder import Decoder, Weights, blocks_of
from genomic_hf.tasks.genes.model import Evo2ForGenePrediction
from genomic_hf.tasks.genes.priors import Priors
from genomic_hf.tasks.genes.sites import tile_sites

_CODING_LABELS = [*range(labels.CODING, labels.INTRON), labels.START, labels.STOP]


@dataclass
class Settings:
    """What a gene finder stores as `task_settings`."""

    window: int
    priors: Priors = field(default_factory=Priors)
    weights: Weights = field(default_factory=Weights)

    @classmethod
    def of(cls, config: Any) -> Self:
        if stored := config.task_settings:
            return cls(stored["window"], Priors(**stored["priors"]), Weights(**stored["weights"]))
        note_once(
            "Warning: this model is not calibrated, as `train-genes` did not train it. The decoder "
            "knows no lengths and no codon usage."
        )
        return cls(config.default_window)

    def stored(self) -> dict[str, Any]:
        return asdict(self)


@dataclass
class GeneFinder:
    tiler: Tiler
    settings: Settings
    with_track: bool = False

    def pieces(
        self, genomes: list[Genome], spans: list[Span], title: str
    ) -> Iterator[tuple[Tile, Record]]:
        return self.tiler.records(genomes, spans, self._summarise, title)

    def events(
        self, genomes: list[Genome], spans: list[Span], title: str
    ) -> Iterator[tuple[Span, Gene | np.ndarray]]:
        """Each gene that touches a span, whole, with the first such span; and pieces of track."""
        inner = with_flanks(genomes, spans, self.settings.priors.flank)
        pieces = self.pieces(genomes, list(inner), title)
        for wide, its_pieces in groupby(pieces, lambda piece: piece[0].span):
            decoder = Decoder(self.settings.priors, self.settings.weights)
            ends = np.array([span.end for span in inner[wide]])
            for block in blocks_of(genomes[wide.genome], its_pieces):
                for tile, track in block.tracks:
                    yield from parts_within(tile, track, inner[wide])
                for gene in decoder.feed(block):
                    for span in inner[wide][ends.searchsorted(gene.start, "right") :][:1]:
                        if span.start < gene.end:
                            yield span, gene

    def _summarise(self, tile: Tile, bases: np.ndarray, logits: Tensor) -> Record:
        probabilities = Evo2ForGenePrediction.probabilities(logits).numpy()
        record = tile_sites(tile, bases, probabilities, self.settings.priors.odds)
        if self.with_track:
            core = slice(tile.start - tile.first, tile.end - tile.first)
            coding = probabilities[core][..., _CODING_LABELS].sum(-1).max(-1)
            record["track"] = np.where(bases[core] == N, np.float32("nan"), coding)
        return record
