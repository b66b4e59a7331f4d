"""`ExonMetric`: AUROC, AUPRC, MCC and the rest as an `evaluate` metric that works offline."""

from __future__ import annotations

from typing import Any

import datasets
import evaluate

from genomic_hf.inference.histogram import Histogram


class ExonMetric(evaluate.Metric):
    """Batches go into a histogram, where the library would keep every value in a table.

    It takes no arguments.
    """

    def __init__(self) -> None:
        super().__init__(keep_in_memory=True, seed=0)
        self.histogram = Histogram()

    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description="Base-level scores of exon probabilities.",
            citation="",
            inputs_description="Probabilities, and labels of 1, 0, or -100 for bases to leave out.",
            features=datasets.Features(
                predictions=datasets.Value("float32"), references=datasets.Value("int8")
            ),
        )

    def add_batch(self, *, predictions: Any, references: Any) -> None:
        """Add arrays of one shape."""
        self.histogram.add(predictions, references)

    def add(self, *, prediction: Any, reference: Any) -> None:
        """Add one base."""
        self.histogram.add(prediction, reference)

    def compute(
        self, *, predictions: Any = None, references: Any = None, threshold: float | None = 0.5
    ) -> dict[str, float]:
        """Score what was added, and start afresh. With `threshold=None` the best one is used."""
        if predictions is not None:
            self.histogram.add(predictions, references)
        histogram, self.histogram = self.histogram, Histogram()
        threshold = histogram.best_threshold() if threshold is None else threshold
        return histogram.scores(threshold) | {"threshold": threshold}
