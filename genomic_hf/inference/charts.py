"""The geometry of the report's pictures. charts.html.jinja draws them as inline SVG."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from genomic_hf.inference.histogram import Histogram

SIDE, TRACK_WIDTH = 176, 900
DIAGONAL = {"guide": ([0, 1], [0, 1])}
_MOST_POINTS = 300
Points = list[tuple[float, float]]


@dataclass
class LineChart:
    """`lines` maps a CSS class to points in a square of `SIDE`, measured from its top left."""

    title: str
    axes: tuple[str, str]
    x_ticks: list[str]
    y_ticks: list[str]
    lines: dict[str, Points]


def line_chart(
    title: str,
    axes: tuple[str, str],
    lines: dict[str, tuple[Any, Any]],
    x_range: tuple[float, float] = (0, 1),
    y_range: tuple[float, float] = (0, 1),
) -> LineChart:
    placed = {}
    for style, (xs, ys) in lines.items():
        xs, ys = _thinned(_shares(xs, x_range), _shares(ys, y_range))
        placed[style] = points(xs * SIDE, (1 - ys) * SIDE)
    x_ticks, y_ticks = ([f"{x:.4g}" for x in np.linspace(*ends, 3)] for ends in (x_range, y_range))
    return LineChart(title, axes, x_ticks, y_ticks, placed)


def probability_charts(histogram: Histogram, positive: str) -> list[LineChart]:
    """ROC, precision-recall and calibration; none if the labels are all of one class."""
    _, false, true = histogram.sweep()
    if not (false[-1] and true[-1]):
        return []
    roc = np.append(0, false / false[-1]), np.append(0, true / true[-1])
    chance = {"guide": ([0, 1], [true[-1] / (true + false)[-1]] * 2)}
    precision = {"main": (true / true[-1], true / (true + false))}
    reliability = {"main dots": histogram.calibration()[:2]}
    return [
        line_chart("ROC", ("false positive rate", "recall"), DIAGONAL | {"main": roc}),
        line_chart("Precision-recall", ("recall", "precision"), chance | precision),
        line_chart("Calibration", ("predicted", f"share {positive}"), DIAGONAL | reliability),
    ]


def training_chart(history: list[dict[str, Any]]) -> LineChart | None:
    lines = {}
    for style, key in (("main", "loss"), ("second dots", "eval_loss")):
        if entries := [entry for entry in history if key in entry]:
            lines[style] = [entry["step"] for entry in entries], [entry[key] for entry in entries]
    if not lines:
        return None
    steps, losses = (max(max(line[axis]) for line in lines.values()) for axis in (0, 1))
    x_range, y_range = (0, math.ceil(max(steps, 1) / 10) * 10), (0, math.floor(losses * 5 + 1) / 5)
    return line_chart("Training (dots: validation)", ("step", "loss"), lines, x_range, y_range)


def track_outline(track: np.ndarray, height: float) -> Points:
    """Values from 0 to 1, averaged into `TRACK_WIDTH` columns, as a closed shape."""
    columns = np.array_split(np.nan_to_num(track), min(TRACK_WIDTH, len(track)))
    sizes = np.array([len(column) for column in columns])
    middles = (sizes.cumsum() - sizes / 2) * TRACK_WIDTH / len(track)
    values = np.array([0, *(column.mean() for column in columns), 0])
    return points([0, *middles, TRACK_WIDTH], height * (1 - values))


def boxes(intervals: np.ndarray, start: int, end: int) -> Points:
    """Left edge and width of each interval, where [start, end) fills `TRACK_WIDTH`."""
    left, right = ((intervals.clip(start, end) - start) * TRACK_WIDTH / (end - start)).T
    return points(left[right > left], np.maximum(right - left, 0.7)[right > left])


def points(xs: Any, ys: Any) -> Points:
    return [(round(float(x), 1), round(float(y), 1)) for x, y in zip(xs, ys, strict=True)]


def _shares(values: Any, ends: tuple[float, float]) -> np.ndarray:
    return (np.asarray(values) - ends[0]) / (ends[1] - ends[0])


def _thinned(xs: Any, ys: Any) -> tuple[Any, Any]:
    """Points evenly spaced along the curve, so that a steep stretch keeps its shape."""
    if len(xs) <= _MOST_POINTS:
        return xs, ys
    travelled = np.append(0, np.hypot(np.diff(xs), np.diff(ys)).cumsum())
    kept = np.unique(travelled.searchsorted(np.linspace(0, travelled[-1], _MOST_POINTS)))
    return xs[kept], ys[kept]
