"""Scores, by scikit-learn, and the k-mer regression that the model has to beat."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from scipy import sparse, stats
from sklearn import metrics
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier

from genomic_hf.genome.genome import reverse_complement
from genomic_hf.models.losses import CLASSES, REGRESSION, TRACKS
from genomic_hf.tasks.sequences.splits import Rows

SCORES = {
    CLASSES: ("auroc", "auprc", "accuracy", "f1", "mcc"),
    TRACKS: ("auroc", "auprc", "accuracy", "f1"),
    REGRESSION: ("r2", "pearson", "spearman", "rmse", "mae"),
}
_SIZES, _STRENGTHS, _MOST_ROWS = (3, 4, 5, 6), (0.3, 3, 30), 20_000


def scores_of(predictions: np.ndarray, labels: np.ndarray, problem: str) -> dict[str, float]:
    """With two classes, F1 and AUPRC are the second's, and else the mean. NaN is left out."""
    with warnings.catch_warnings(action="ignore"):
        scores = (_of_numbers if problem == REGRESSION else _of_classes)(predictions, labels)
    return {name: float(value) for name, value in scores.items() if np.isfinite(value)}


def kmer_predictions(splits: dict[str, Rows], problem: str, outputs: int) -> np.ndarray:
    """For the test rows. Validation chooses the penalty, and whether the strand matters."""
    count = len(splits["train"].labels)
    train = splits["train"].select(np.random.default_rng(0).permutation(count)[:_MOST_ROWS])
    parts, best = (train, splits["validation"], splits["test"]), None
    for both_strands in (True, False):
        counts = [_kmer_counts(rows.sequences, both_strands) for rows in parts]
        scaler = TfidfTransformer(sublinear_tf=True).fit(counts[0])
        known, validation, test = map(scaler.transform, counts)
        for strength in _STRENGTHS:
            with warnings.catch_warnings(action="ignore"):
                predict = _fitted(known, train.labels, problem, strength, outputs)
            scores = scores_of(predict(validation), parts[1].labels, problem)
            quality = scores.get("auroc", -scores.get("rmse", 0))
            if best is None or quality > best[0]:
                best = quality, predict(test)
    assert best is not None
    return best[1]


def _of_numbers(predictions: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    labels = labels.reshape(predictions.shape)
    scores = {
        "rmse": metrics.root_mean_squared_error(labels, predictions),
        "mae": metrics.mean_absolute_error(labels, predictions),
    }
    if len(labels) < 2:
        return scores
    return scores | {
        "r2": metrics.r2_score(labels, predictions),
        "pearson": np.mean(stats.pearsonr(labels, predictions).statistic),
        "spearman": np.mean(
            [stats.spearmanr(*x).statistic for x in zip(labels.T, predictions.T, strict=True)]
        ),
    }


def _of_classes(predictions: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    is_exclusive, count = labels.ndim == 1, predictions.shape[1]
    called = predictions.argmax(1) if is_exclusive else predictions >= 0.5
    is_binary = is_exclusive and count == 2
    scores = {
        "accuracy": metrics.accuracy_score(labels, called),
        "f1": metrics.f1_score(labels, called, average="binary" if is_binary else "macro"),
    }
    if is_exclusive:
        scores["mcc"] = metrics.matthews_corrcoef(labels, called)
    truth = labels[:, None] == np.arange(count) if is_exclusive else labels > 0
    columns = [i for i in range(int(is_binary), count) if 0 < truth[:, i].sum() < len(truth)]
    for name, area in (
        ("auroc", metrics.roc_auc_score),
        ("auprc", metrics.average_precision_score),
    ):
        scores[name] = np.mean([area(truth[:, i], predictions[:, i]) for i in columns])
    return scores


def _fitted(known: Any, labels: np.ndarray, problem: str, strength: float, outputs: int) -> Any:
    if problem == REGRESSION:
        ridge = Ridge(alpha=1 / strength).fit(known, labels)
        return lambda x: ridge.predict(x).reshape(-1, outputs)
    model = LogisticRegression(C=strength, max_iter=300)
    if problem == TRACKS:
        return OneVsRestClassifier(model).fit(known, labels).predict_proba
    model.fit(known, labels)
    return lambda x: model.predict_proba(x) @ np.eye(outputs)[model.classes_]


def _kmer_counts(sequences: list[str], both_strands: bool) -> Any:
    codes = np.full(256, -(4**8))  # An N makes any k-mer's number negative.
    codes[list(b"ACGT")] = range(4)
    rows = []
    for text in sequences:
        bases = np.frombuffer(text.encode() + b"N" * max(_SIZES), np.uint8)
        own = codes[np.append(bases, reverse_complement(bases)) if both_strands else bases]
        numbers = (np.convolve(own, 4 ** np.arange(size), "valid") for size in _SIZES)
        counts = [
            np.bincount(x[x >= 0], minlength=4**k) for k, x in zip(_SIZES, numbers, strict=True)
        ]
        rows.append(sparse.csr_array(np.concatenate(counts)[None].astype(np.float32)))
    return sparse.vstack(rows)
