"""Base-level scores from a fixed histogram of probabilities, so memory does not grow with data."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from genomic_hf.common.errors import InputError
from genomic_hf.genome.labels import UNLABELLED

BINS = 1 << 17
_CALIBRATION_BINS = 10
# Even in asinh(logit): finest in the middle, where an untrained model puts every base.
_STARTS = np.concatenate([[0], 1 / (1 + np.exp(-np.sinh(np.linspace(-4, 4, BINS + 1)[1:-1])))])
_STARTS = _STARTS.astype(np.float32)


class Histogram:
    """`counts[label, bin]`. Bin edges are float32, so a threshold on one is exact."""

    def __init__(self) -> None:
        self.counts = np.zeros((2, BINS), dtype=np.int64)

    def add(self, probabilities: Any, labels: Any) -> None:
        labels = np.asarray(labels).reshape(-1)
        probabilities = np.asarray(probabilities, dtype=np.float32).reshape(-1)[
            labels != UNLABELLED
        ]
        labels = labels[labels != UNLABELLED]
        if not np.isin(labels, (0, 1)).all():
            raise InputError(f"Labels must be 0, 1 or {UNLABELLED}.")
        if not ((probabilities >= 0) & (probabilities <= 1)).all():
            raise InputError("Predictions must be finite probabilities, from 0 to 1.")
        bins = _STARTS.searchsorted(probabilities, "right") - 1
        np.add.at(self.counts, (labels.astype(np.intp), bins), 1)

    def sweep(self) -> tuple[NDArray, NDArray, NDArray]:
        """Thresholds from high to low, with the false and true positives at each."""
        used = np.flatnonzero(self.counts[0] | self.counts[1])[::-1]
        false, true = self.counts[:, used].cumsum(1).astype(np.float64)
        return _STARTS[used], false, true

    def best_threshold(self) -> float:
        """The one with the highest MCC."""
        thresholds, false, true = self.sweep()
        if len(thresholds) < 2 or not (false[-1] and true[-1]):
            return 0.5
        return float(thresholds[np.argmax(mcc(true, false, true[-1], false[-1])[:-1])])

    def scores(self, threshold: float) -> dict[str, float]:
        """A base is called exon at `threshold` or above. Areas are NaN if a class is absent."""
        thresholds, false, true = self.sweep()
        negatives, positives = self.counts.sum(1).astype(np.float64)
        false, true = np.append(0, false), np.append(0, true)
        called = int((thresholds >= np.float32(threshold)).sum())
        hits, errors = true[called], false[called]
        auroc = auprc = float("nan")
        if positives and negatives:
            auroc = np.trapezoid(true, false) / (positives * negatives)
            auprc = (np.diff(true) * true[1:] / (true + false)[1:]).sum() / positives
        predicted, observed, shares = self.calibration()
        scores = {
            "auroc": auroc,
            "auprc": auprc,
            "mcc": mcc(hits, errors, positives, negatives),
            "f1": 2 * hits / max(hits + errors + positives, 1),
            "precision": hits / max(hits + errors, 1),
            "recall": hits / max(positives, 1),
            "calibration_error": (shares * abs(predicted - observed)).sum(),
        }
        return {name: float(value) for name, value in scores.items()}

    def calibration(self) -> tuple[NDArray, NDArray, NDArray]:
        """Mean probability, exonic share and share of all bases, in ten bins of equal width."""
        used = np.flatnonzero(self.counts[0] | self.counts[1])
        values, (negatives, positives) = _STARTS[used], self.counts[:, used]
        coarse = np.minimum(values * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(np.intp)
        bases, predicted, observed = (
            np.bincount(coarse, weights)
            for weights in (negatives + positives, (negatives + positives) * values, positives)
        )
        seen = bases > 0
        return (
            predicted[seen] / bases[seen],
            observed[seen] / bases[seen],
            bases[seen] / bases.sum(),
        )


def mcc(true: Any, false: Any, positives: float, negatives: float) -> Any:
    """Matthews correlation from counts of true and false positives; 0 where it is undefined."""
    called, total = np.asarray(true + false, dtype=np.float64), float(positives + negatives)
    spread = np.sqrt(called * (total - called) * positives * negatives)
    return (true * total - called * positives) / np.where(spread > 0, spread, np.inf)
