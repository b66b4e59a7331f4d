"""The titles of scores, and their table for a terminal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

_WORDS = {
    word: word.upper() for word in ("auroc", "auprc", "mcc", "f1", "cds", "rmse", "mae", "r2")
}
_TITLES = {
    "pearson": "Pearson",
    "spearman": "Spearman",
    "calibration_error": "ECE",
    "exon_f1_raw": "raw exon F1",
}
_MOST_ROWS = 30


def title_of(name: str) -> str:
    return _TITLES.get(name) or " ".join(_WORDS.get(word, word) for word in name.split("_"))


def format_score(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def overall_scores(results: dict[str, Any]) -> dict[str, Any]:
    return {k.removeprefix("test_"): v for k, v in results.items() if k.startswith("test_")}


def score_rows(results: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The overall scores, then those of each genome, or of each sequence if they are few."""
    rows = {"all": overall_scores(results)}
    if len(results.get("per_genome", ())) > 1:
        return rows | results["per_genome"]
    if 1 < len(results.get("per_sequence", ())) <= _MOST_ROWS:
        return rows | results["per_sequence"]
    return rows


def score_table(rows: dict[str, dict[str, Any]], names: Sequence[str]) -> list[str]:
    """A column for each name that the first row has."""
    titles = {name: title_of(name).rjust(6) for name in names if name in next(iter(rows.values()))}
    width = max(map(len, rows))
    lines = ["  ".join([" " * width, *titles.values()])]
    for label, row in rows.items():
        cells = (format_score(row.get(name)).rjust(len(title)) for name, title in titles.items())
        lines.append("  ".join([label.ljust(width), *cells]))
    return lines
