"""The names of the scores, and their table for a terminal."""

from __future__ import annotations

from typing import Any

SCORE_TITLES = {
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "mcc": "MCC",
    "f1": "F1",
    "precision": "precision",
    "recall": "recall",
    "calibration_error": "ECE",
    "decoded_mcc": "decoded MCC",
    "exon_f1": "exon F1",
    "exon_f1_raw": "raw exon F1",
}


def format_score(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def overall_scores(results: dict[str, Any]) -> dict[str, Any]:
    return {k.removeprefix("test_"): v for k, v in results.items() if k.startswith("test_")}


def score_table(results: dict[str, Any]) -> list[str]:
    """The lines that end a run."""
    rows = {"all": overall_scores(results)}
    if len(results.get("per_genome", ())) > 1:
        rows |= results["per_genome"]
    elif 1 < len(results.get("per_sequence", ())) <= 30:
        rows |= results["per_sequence"]
    names = [name for name in SCORE_TITLES if name in rows["all"]]
    width = max(map(len, rows))
    lines = ["  ".join([" " * width, *(f"{SCORE_TITLES[name]:>6}" for name in names)])]
    for title, row in rows.items():
        cells = (f"{format_score(row[name]):>{max(len(SCORE_TITLES[name]), 6)}}" for name in names)
        lines.append("  ".join([title.ljust(width), *cells]))
    return lines
