"""`ExonTrainer`: class-weighted training of a LoRA model or of a head on cached embeddings."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from genomic_hf.data.exon_dataset import reader_of, regions_of
from genomic_hf.errors import InputError
from genomic_hf.inference.calibration import calibrate
from genomic_hf.inference.predictor import Predictor, to_probabilities
from genomic_hf.models.head import ExonClassifier, exon_loss
from genomic_hf.ranks import gather
from genomic_hf.training.metrics import ExonMetric
from genomic_hf.training.records import training_description
from genomic_hf.training.trainer import GenomeTrainer


class ExonTrainer(GenomeTrainer):
    """`train` ends with the weights that validated best, and fits the threshold and decoder."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        config = self.model.config
        if self.args.pos_weight is not None:
            config.pos_weight = self.args.pos_weight
        elif self.train_dataset is not None:
            config.pos_weight = class_weight(self.train_dataset)
        source = getattr(reader_of(self.train_dataset), "source", None)
        if source and (source.fingerprint, source.layer) != (
            config.base_fingerprint,
            config.exon_layer,
        ):
            raise InputError(
                "The head is for another model or layer than the embeddings. Make it with "
                "ExonClassifier.for_dataset."
            )

    def summed_loss(self, model: Any, inputs: dict[str, Tensor]) -> tuple[Tensor, Any]:
        outputs = model(**{name: value for name, value in inputs.items() if name != "labels"})
        return exon_loss(outputs.logits, inputs["labels"], self.model.config.pos_weight), outputs

    def score_batches(
        self, batches: Iterator[tuple[Tensor, Tensor]], is_validation: bool
    ) -> dict[str, float]:
        """Validation uses its own best threshold; any other data, the one stored in the model."""
        config, metric = self.model.config, ExonMetric()
        for logits, labels in batches:
            metric.add_batch(
                predictions=to_probabilities(logits, config.pos_weight), references=labels.cpu()
            )
        metric.histogram.counts = np.sum(gather(metric.histogram.counts), axis=0)
        stored = (config.exon_calibration or {}).get("threshold", 0.5)
        scores = metric.compute(threshold=None if is_validation else stored)
        if self.is_in_train:  # so that a checkpoint can predict
            self._set_threshold(scores["threshold"])
        return scores

    def train(self, *args: Any, **kwargs: Any) -> Any:
        self.model.config.exon_training = training_description(self)
        self._set_threshold(0.5)
        output = super().train(*args, **kwargs)
        if regions_of(self.eval_dataset) and not isinstance(self.model, ExonClassifier):
            self.calibrate(self.predictor())
        elif self.eval_dataset is not None and not isinstance(self.eval_dataset, dict):
            self._set_threshold(self.evaluate()["eval_threshold"])
        return output

    def predictor(self, model: Any = None) -> Predictor:
        """For the model in training, or for `model`, a backbone that carries the trained head."""
        config, model = self.model.config, model or self.model_for_inference()
        return Predictor(
            model, self.args.device, config.exon_calibration["window"], config.pos_weight
        )

    def calibrate(self, predictor: Predictor) -> None:
        train, validation = regions_of(self.train_dataset), regions_of(self.eval_dataset)
        assert validation is not None
        known = train or validation._replace(spans=[])
        self.model.config.exon_calibration = calibrate(
            predictor, known, validation, self.args.max_eval_bases
        )

    def _set_threshold(self, threshold: float) -> None:
        reader = reader_of(self.train_dataset)
        window = reader.window if reader else len(next(iter(self.train_dataset))["labels"])
        self.model.config.exon_calibration = {
            "window": window,
            "threshold": threshold,
            "decoder": None,
        }


def class_weight(dataset: Any) -> float:
    """Negatives over positives."""
    if reader_of(dataset):
        table = dataset.with_format("arrow")[:]
        negatives, positives = (table[name].to_numpy().sum() for name in ("negatives", "positives"))
    elif isinstance(dataset, torch.utils.data.IterableDataset):
        raise InputError("A streamed dataset cannot be counted first, so set pos_weight.")
    else:
        counts = [[(np.asarray(row["labels"]) == k).sum() for k in (0, 1)] for row in dataset]
        negatives, positives = np.sum(counts, axis=0)
    if not (negatives and positives):
        raise InputError("The training data has only one class, so it gives no class weight.")
    return float(negatives / positives)
