"""Scores of several classes from a table of counts, so that memory does not grow with the data."""

from __future__ import annotations

from typing import Any

import numpy as np

from genomic_hf.genome.labels import UNLABELLED


class Confusion:
    """`counts[true class, predicted class]`."""

    def __init__(self, classes: int) -> None:
        self.counts = np.zeros((classes, classes), dtype=np.int64)

    def add(self, predictions: Any, labels: Any) -> None:
        predictions, labels = np.asarray(predictions).ravel(), np.asarray(labels).ravel()
        kept = labels != UNLABELLED
        np.add.at(self.counts, (labels[kept], predictions[kept]), 1)

    def scores(self) -> dict[str, float]:
        """F1 is the mean over the classes that occur or are predicted."""
        counts = self.counts.astype(np.float64)
        true, called, hits, total = counts.sum(1), counts.sum(0), counts.diagonal(), counts.sum()
        spread = np.sqrt((total**2 - called @ called) * (total**2 - true @ true))
        seen = true + called > 0
        return {
            "accuracy": float(hits.sum() / max(total, 1)),
            "f1": float((2 * hits[seen] / (true + called)[seen]).mean()) if seen.any() else 0.0,
            "mcc": float((hits.sum() * total - true @ called) / spread) if spread else 0.0,
        }
