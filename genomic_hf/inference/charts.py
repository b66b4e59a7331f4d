"""The report's pictures, as inline SVG."""

from __future__ import annotations

from html import escape
from typing import Any

import numpy as np

from genomic_hf.inference.gene_views import GeneView

_MOST_POINTS = 300
_LEFT, _TOP, _SIDE = 44, 26, 176
_LABELS, _TRACK_WIDTH = 84, 900


def line_chart(
    title: str,
    axes: tuple[str, str],
    lines: dict[str, tuple[Any, Any]],
    limits: tuple[float, float, float] = (1, 0, 1),
) -> str:
    """`lines` maps a CSS class to x and y; `limits` are the right, bottom and top values."""
    right, bottom, top = limits
    parts = [
        _text(_LEFT, 16, title, "title"),
        _text(_LEFT + _SIDE / 2, _TOP + _SIDE + 32, axes[0], "middle"),
    ]
    parts.append(
        f'<g transform="rotate(-90)">{_text(-_TOP - _SIDE / 2, 10, axes[1], "middle")}</g>'
    )
    for share in (0, 0.5, 1):
        x, y = _LEFT + share * _SIDE, _TOP + (1 - share) * _SIDE
        parts.append(f'<path class="grid" d="M{_LEFT} {y}h{_SIDE}M{x} {_TOP}v{_SIDE}"/>')
        parts.append(_text(x, _TOP + _SIDE + 15, f"{share * right:g}", "middle"))
        parts.append(_text(_LEFT - 4, y + 4, f"{bottom + share * (top - bottom):.3g}", "end"))
    for style, (xs, ys) in lines.items():
        xs, ys = _thinned(np.asarray(xs) / right, (np.asarray(ys) - bottom) / (top - bottom))
        xs, ys = _LEFT + xs * _SIDE, _TOP + (1 - ys) * _SIDE
        parts.append(f'<polyline class="{style}" points="{_points(xs, ys)}"/>')
        if "dots" in style:
            parts += [
                f'<circle class="{style}" cx="{x:.1f}" cy="{y:.1f}" r="2.5"/>'
                for x, y in zip(xs, ys, strict=True)
            ]
    return _svg(title, "chart", _LEFT + _SIDE + 16, _TOP + _SIDE + 40, parts)


def gene_picture(view: GeneView, threshold: float) -> str:
    scale = _TRACK_WIDTH / view.span.length
    parts = [_text(_LABELS, 14, f"{view.title} ({view.span.length:,} bases)", "title")]
    for y, label, exons in ((24, "annotation", view.truth), (98, "predicted", view.called)):
        parts.append(_text(_LABELS - 8, y + 10, label, "end"))
        parts.append(f'<path class="grid" d="M{_LABELS} {y + 6}h{_TRACK_WIDTH}"/>')
        for start, end in (exons - view.span.start) * scale:
            box = (
                f'x="{_LABELS + start:.1f}" y="{y}" width="{max(end - start, 0.7):.1f}" height="12"'
            )
            parts.append(f'<rect class="{label}" {box}/>')
    columns = np.array_split(np.nan_to_num(view.track), min(_TRACK_WIDTH, len(view.track)))
    middles = np.cumsum([len(column) for column in columns]) - [len(c) / 2 for c in columns]
    heights = [0, *(column.mean() for column in columns), 0]
    xs = _LABELS + np.concatenate([[0], middles * scale, [_TRACK_WIDTH]])
    parts.append(f'<polygon class="area" points="{_points(xs, 92 - 50 * np.array(heights))}"/>')
    parts.append(f'<path class="guide" d="M{_LABELS} {92 - 50 * threshold:.1f}h{_TRACK_WIDTH}"/>')
    parts.append(_text(_LABELS - 8, 71, "P(exon)", "end"))
    return _svg(view.title, "gene", _LABELS + _TRACK_WIDTH + 4, 122, parts)


def _thinned(xs: Any, ys: Any) -> tuple[Any, Any]:
    """Points evenly spaced along the curve, so that a steep stretch keeps its shape."""
    if len(xs) <= _MOST_POINTS:
        return xs, ys
    travelled = np.append(0, np.hypot(np.diff(xs), np.diff(ys)).cumsum())
    kept = np.unique(travelled.searchsorted(np.linspace(0, travelled[-1], _MOST_POINTS)))
    return xs[kept], ys[kept]


def _points(xs: Any, ys: Any) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))


def _text(x: float, y: float, text: str, style: str) -> str:
    return f'<text class="{style}" x="{x}" y="{y}">{escape(text)}</text>'


def _svg(title: str, style: str, width: int, height: int, parts: list[str]) -> str:
    label = f'role="img" aria-label="{escape(title)}"'
    opening = f'<svg class="{style}" viewBox="0 0 {width} {height}" {label}>'
    return "".join([opening, *parts, "</svg>"])
