"""`ExonTrainer`: class-weighted training of a LoRA model or of a head on cached embeddings."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from genomic_hf.common.errors import InputError
from genomic_hf.common.ranks import gather
from genomic_hf.data.collator import collate, length_of, model_inputs
from genomic_hf.data.readers import columns_of, is_as_annotated, reader_of, regions_of
from genomic_hf.genome.labels import UNLABELLED
from genomic_hf.inference.confusion import Confusion
from genomic_hf.launch.placement import prediction_batch
from genomic_hf.models import losses
from genomic_hf.tasks.exons.calibration import calibrate
from genomic_hf.tasks.exons.classifier import ExonClassifier
from genomic_hf.tasks.exons.metric import ExonMetric
from genomic_hf.tasks.exons.model import marks_exons, problem_of
from genomic_hf.tasks.exons.predictor import Predictor, to_probabilities
from genomic_hf.training.trainer import GenomeTrainer


class ExonTrainer(GenomeTrainer):
    """`train` ends with the weights that validated best, and fits the threshold and decoder.

    Args:
        model: An `Evo2ForExonClassification`, a PEFT model around one, or an `ExonClassifier`.
        args: `ExonTrainingArguments`.
        train_dataset: From `load_exon_dataset` or `embed_dataset`, or your own rows of `sequence`
            (or `input_ids`) and `labels`, one for each base.
        eval_dataset: The same, for validation. The other arguments are those of `Trainer`.
    """

    score_names = ("auroc", "auprc", "mcc", "f1", "precision", "recall", "calibration_error")

    @staticmethod
    def collate(rows: list[dict[str, Any]]) -> dict[str, Tensor]:
        rows = [model_inputs(row) for row in rows]
        for row in rows:
            if "labels" in row and row["labels"].shape[:1] != (length_of(row),):
                raise InputError(
                    f"A row has {length_of(row)} bases, and labels of shape "
                    f"{tuple(row['labels'].shape)}. Each base needs its own label."
                )
        return collate(rows)

    def set_up_task(self) -> None:
        config = self.model.config
        if self.args.pos_weight is not None:
            if problem_of(config) != losses.TRACKS:
                raise InputError("pos_weight is for yes-or-no labels, not classes or numbers.")
            config.pos_weight = self.args.pos_weight
        elif self.train_dataset is not None and marks_exons(config):
            config.pos_weight = class_weight(self.train_dataset)
        if problem_of(config) == losses.REGRESSION:
            self.choose_best_by("loss")
        source = getattr(reader_of(self.train_dataset), "source", None)
        own = config.base_fingerprint, config.exon_layer
        if source and (source.fingerprint, source.layer) != own:
            raise InputError(
                "The head is for another model or layer than the embeddings. Make it with "
                "ExonClassifier.for_dataset."
            )

    def score_batches(
        self, batches: Iterator[tuple[Tensor, Tensor]], is_validation: bool
    ) -> dict[str, float]:
        """Validation uses its own best threshold; any other data, the one stored in the model."""
        config = self.model.config
        if problem_of(config) == losses.REGRESSION:
            return super().score_batches(batches, is_validation)
        if problem_of(config) == losses.CLASSES:
            confusion = Confusion(config.num_labels)
            for logits, labels in batches:
                confusion.add(logits.argmax(-1).cpu(), labels.cpu())
            confusion.counts = np.sum(gather(confusion.counts), axis=0)
            return confusion.scores()
        metric = ExonMetric()
        for logits, labels in batches:
            probabilities = to_probabilities(logits, config.pos_weight)
            metric.add_batch(predictions=probabilities, references=labels.cpu().float().round())
        metric.histogram.counts = np.sum(gather(metric.histogram.counts), axis=0)
        stored = (config.exon_calibration or {}).get("threshold", 0.5)
        scores = metric.compute(threshold=None if is_validation else stored)
        if self.is_in_train:  # so that a checkpoint can predict
            self._set_threshold(scores["threshold"])
        return scores

    def train(self, *args: Any, **kwargs: Any) -> Any:
        self._set_threshold(0.5)
        return super().train(*args, **kwargs)

    def fit_settings(self) -> None:
        if self.eval_dataset is None or isinstance(self.eval_dataset, dict):
            return
        is_along_genome = not isinstance(self.model, ExonClassifier)
        if marks_exons(self.model.config) and is_along_genome and regions_of(self.eval_dataset):
            self.calibrate(self.predictor())
        elif problem_of(self.model.config) == losses.TRACKS:
            self._set_threshold(self.evaluate()["eval_threshold"])

    def predictor(self, model: Any = None) -> Predictor:
        """For the model in training, or for `model`, a backbone that carries the trained head."""
        config, model = self.model.config, model or self.model_for_inference()
        window = config.exon_calibration["window"]
        size = prediction_batch(model, window, self.args.device)
        return Predictor(model, self.args.device, window, size, pos_weight=config.pos_weight)

    def calibrate(self, predictor: Predictor) -> None:
        train, validation = regions_of(self.train_dataset), regions_of(self.eval_dataset)
        assert validation is not None
        known = train or validation._replace(spans=[])
        self.model.config.exon_calibration = calibrate(
            predictor, known, validation, self.args.max_eval_bases
        )

    def _set_threshold(self, threshold: float) -> None:
        if reader := reader_of(self.train_dataset):
            window = reader.window
        else:
            window = max(8, *map(length_of, islice(self.train_dataset, 100)))
        calibration = {"window": window, "threshold": threshold, "decoder": None}
        self.model.config.exon_calibration = calibration


def class_weight(dataset: Any) -> float:
    """Negatives over positives."""
    if is_as_annotated(dataset) and {"negatives", "positives"} <= set(dataset.column_names):
        negatives, positives = (x.sum() for x in columns_of(dataset, "negatives", "positives"))
    elif isinstance(dataset, torch.utils.data.IterableDataset):
        raise InputError("A streamed dataset cannot be counted first, so set pos_weight.")
    else:
        negatives = positives = 0.0
        for row in dataset:
            if "labels" not in row:
                raise InputError(f"A row needs labels, and has {', '.join(row)}.")
            labels = np.asarray(row["labels"], dtype=np.float64)
            labels = labels[labels != UNLABELLED]
            if ((labels < 0) | (labels > 1)).any():
                raise InputError("Labels must be 0, 1 or -100. For more classes, set num_labels.")
            negatives, positives = negatives + (1 - labels).sum(), positives + labels.sum()
    if not (negatives and positives):
        raise InputError("The training data has only one class, so it gives no class weight.")
    return float(negatives / positives)
