import evaluate
import numpy as np
import pytest
from sklearn import metrics

from genomic_hf import ExonMetric, InputError


@pytest.mark.parametrize(("spread", "share"), [(0.01, 0.5), (2, 0.03), (6, 0.5)])
def test_scores_are_scikit_learns(spread, share):
    rng = np.random.default_rng(0)
    labels = (rng.random(60_000) < share).astype(int)
    predictions = (1 / (1 + np.exp(-spread * (rng.normal(size=60_000) + labels - 0.5)))).astype("f")
    metric = ExonMetric()
    assert isinstance(metric, evaluate.Metric)
    for batch in zip(np.split(predictions, 6), np.split(labels, 6), strict=True):
        metric.add_batch(predictions=np.append(batch[0], 0.9), references=np.append(batch[1], -100))
    called, bins = predictions >= 0.5, np.minimum(predictions * 10, 9).astype(int)
    expected = {
        "auroc": metrics.roc_auc_score(labels, predictions),
        "auprc": metrics.average_precision_score(labels, predictions),
        "mcc": metrics.matthews_corrcoef(labels, called),
        "f1": metrics.f1_score(labels, called),
        "precision": metrics.precision_score(labels, called),
        "recall": metrics.recall_score(labels, called),
        "calibration_error": np.abs(np.bincount(bins, predictions - labels)).sum() / len(labels),
        "threshold": 0.5,
    }
    assert metric.compute() == pytest.approx(expected, abs=1e-3)


def test_the_best_threshold_separates_what_can_be_separated():
    scores = ExonMetric().compute(
        predictions=[0.1, 0.2, 0.3, 0.4], references=[0, 0, 1, 1], threshold=None
    )
    assert (scores["mcc"], scores["threshold"]) == pytest.approx((1, 0.3), abs=1e-4)


def test_logits_are_refused():
    with pytest.raises(InputError, match="probabilities"):
        ExonMetric().compute(predictions=[-2.0, 3.0], references=[0, 1])
