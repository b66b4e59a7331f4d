"""A test of a model of whole sequences, for the terminal and the report."""

from __future__ import annotations

from typing import Any

import numpy as np

from genomic_hf.common.scores import score_table
from genomic_hf.inference import charts
from genomic_hf.inference.confusion import Confusion
from genomic_hf.inference.histogram import Histogram
from genomic_hf.inference.report import Outcome
from genomic_hf.models.losses import CLASSES, REGRESSION
from genomic_hf.tasks.sequences.labels import Labels
from genomic_hf.tasks.sequences.scoring import SCORES, scores_of

_BASELINE = "k-mer regression"
_MOST_CLASSES_SHOWN, _MOST_POINTS = 12, 1000


def outcome_of(
    predictions: np.ndarray,
    truth: np.ndarray,
    labels: Labels,
    warnings: list[str],
    baseline: np.ndarray | None = None,
) -> Outcome:
    names, rows = SCORES[labels.problem], {"model": scores_of(predictions, truth, labels.problem)}
    results: dict[str, Any] = {f"test_{name}": value for name, value in rows["model"].items()}
    results["test_rows"] = len(truth)
    if baseline is not None:
        rows[_BASELINE] = results["kmer_baseline"] = scores_of(baseline, truth, labels.problem)
    report = {
        "rows": list(rows.items()),
        "names": list(names),
        "count": len(truth),
        "labels": labels.describe(),
        "warnings": warnings,
        "has_baseline": baseline is not None,
        "charts": _charts(predictions, truth, labels),
        "confusion": None,
    }
    if labels.problem == CLASSES and len(labels.names) <= _MOST_CLASSES_SHOWN:
        confusion = Confusion(len(labels.names))
        confusion.add(predictions.argmax(1), truth)
        report["confusion"] = list(zip(labels.names, confusion.counts.tolist(), strict=True))
    lines = [f"Test on {len(truth):,} sequences:", *score_table(rows, names), *warnings]
    return Outcome(results | {"warnings": warnings}, lines, report)


def _charts(predictions: np.ndarray, truth: np.ndarray, labels: Labels) -> list[charts.LineChart]:
    if labels.problem == REGRESSION:
        x, y = truth[:_MOST_POINTS, 0], predictions[:_MOST_POINTS, 0]
        low, high = min(x.min(), y.min()), max(x.max(), y.max())
        ends = low, max(high, low + 1e-6)
        lines = {"guide": (ends, ends), "main dots scatter": (x, y)}
        return [charts.line_chart(labels.names[0], ("true", "predicted"), lines, ends, ends)]
    histogram = Histogram()
    if labels.problem == CLASSES and len(labels.names) == 2:
        histogram.add(predictions[:, 1], truth)
        return charts.probability_charts(histogram, labels.names[1])
    is_true = truth[:, None] == np.arange(len(labels.names)) if truth.ndim == 1 else truth
    histogram.add(predictions, is_true.astype(np.int64))
    return charts.probability_charts(histogram, "true, over all labels")
