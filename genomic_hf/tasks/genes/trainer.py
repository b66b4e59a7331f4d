"""The gene finder's trainer."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from genomic_hf.common.ranks import gather
from genomic_hf.data.readers import reader_of, regions_of
from genomic_hf.inference.confusion import Confusion
from genomic_hf.inference.tiling import Tiler
from genomic_hf.launch.placement import prediction_batch
from genomic_hf.tasks.genes.calibration import fit_priors, fit_weights
from genomic_hf.tasks.genes.finder import GeneFinder, Settings
from genomic_hf.tasks.genes.labels import NAMES
from genomic_hf.tasks.genes.model import Evo2ForGenePrediction
from genomic_hf.training.trainer import GenomeTrainer


class GeneTrainer(GenomeTrainer):
    """Checks during training score the labels, base by base; genes are scored at the end."""

    score_names = ("accuracy", "f1", "mcc")

    def set_up_task(self) -> None:
        """The priors come first, so that a checkpoint can predict."""
        reader, train = reader_of(self.train_dataset), regions_of(self.train_dataset)
        assert train is not None
        self.loci = reader.labeller.loci
        # A small model reads further than it was trained to, and gains from it.
        window = reader.window * (2 if self.model.config.is_small else 1)
        self.model.config.task_settings = Settings(window, fit_priors(train, self.loci)).stored()

    def score_batches(
        self, batches: Iterator[tuple[Tensor, Tensor]], is_validation: bool
    ) -> dict[str, float]:
        confusion = Confusion(len(NAMES))
        for logits, labels in batches:
            called = Evo2ForGenePrediction.probabilities(logits).argmax(-1)
            confusion.add(called.cpu(), labels.cpu())
        confusion.counts = np.sum(gather(confusion.counts), axis=0)
        return confusion.scores()

    def fit_settings(self) -> None:
        if validation := regions_of(self.eval_dataset):
            finder = self.finder()
            settings, most_bases = finder.settings, self.args.max_eval_bases
            settings.weights = fit_weights(finder, validation, self.loci, most_bases)
            self.model.config.task_settings = settings.stored()

    def finder(self) -> GeneFinder:
        settings = Settings.of(self.model.config)
        size = prediction_batch(self.model, settings.window, self.args.device)
        tiler = Tiler(self.model_for_inference(), self.args.device, settings.window, size)
        return GeneFinder(tiler, settings)
