"""`report.html`: one file with no scripts and no links."""

from __future__ import annotations

import math
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from genomic_hf.files import write_text
from genomic_hf.inference.charts import gene_picture, line_chart
from genomic_hf.inference.evaluation import Evaluation
from genomic_hf.score_tables import SCORE_TITLES, format_score

_MOST_ROWS = 100
_DIAGONAL = {"guide": ([0, 1], [0, 1])}
_STYLE = """
body{font:15px/1.45 system-ui,sans-serif;color:#1f2933;background:#fff;max-width:1000px;
margin:24px auto;padding:0 16px;overflow-wrap:anywhere}
h1{font-size:24px}h2{font-size:18px;margin:26px 0 8px}.small{font-size:13px;color:#52606d}
.note{background:#fff6dd;padding:6px 12px;border-left:3px solid #d99a00}.table{overflow-x:auto}
table{border-collapse:collapse;font-size:14px;white-space:nowrap;width:100%}
th,td{padding:3px 8px;text-align:right;border-bottom:1px solid #dde2e7}
th:first-child,td:first-child{text-align:left}
.chart{width:244px}.gene{width:100%;margin-bottom:8px}text{font-size:11px;fill:#52606d}
text.title{font-size:12.5px;font-weight:600;fill:#1f2933}
.middle{text-anchor:middle}.end{text-anchor:end}polyline{fill:none;stroke-width:1.8}
.grid{stroke:#dde2e7}.guide{stroke:#8793a1;stroke-width:1;stroke-dasharray:4 3}
.main{stroke:#1769aa}.second{stroke:#d9661f}circle.main{fill:#1769aa}circle.second{fill:#d9661f}
.annotation{fill:#1f2933}.predicted{fill:#d9661f}.area{fill:#7db3de}
"""
_LEGEND = (
    "AUROC to ECE (expected calibration error) score the probability track base by base, at the "
    "threshold {threshold:.3f} that validation chose. Decoded MCC and exon F1 score the predicted "
    "exons; an exon counts only if both ends are exact. Raw exon F1 is without the decoder."
)


def write_report(
    folder: Path,
    evaluation: Evaluation,
    model: str,
    notes: list[str],
    history: list[dict[str, Any]],
) -> None:
    """`history` is the Trainer's log."""

    threshold = evaluation.scores["threshold"]
    genomes = evaluation.per_genome if len(evaluation.per_genome) > 1 else {}
    body = [
        f"<h1>Exon prediction by {escape(model)}</h1>",
        *(f'<p class="note">{escape(text)}</p>' for text in notes),
        _table([("All test bases", evaluation.scores), *genomes.items()]),
        f'<p class="small">{_LEGEND.format(threshold=threshold)}</p>',
        *_curves(evaluation),
        _training_curve(history),
        "<h2>Genes</h2>",
        '<p class="small">Evenly spaced, and chosen without looking at the predictions. The dashed '
        "line is the threshold.</p>",
        *(gene_picture(view, threshold) for view in evaluation.views),
        "<h2>By sequence</h2>",
        _table(sorted(evaluation.per_sequence.items(), key=lambda row: -row[1]["bases"])),
    ]
    head = (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Exon report</title>'
        f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>'
    )
    write_text(folder / "report.html", "\n".join([head, *body, "</html>\n"]))


def _table(rows: list[tuple[str, dict[str, Any]]]) -> str:
    lines = ["".join(f"<th>{title}</th>" for title in ("", "bases", *SCORE_TITLES.values()))]
    for name, row in rows[:_MOST_ROWS]:
        cells = [escape(name), f"{row['bases']:,}", *(format_score(row[k]) for k in SCORE_TITLES)]
        lines.append("".join(f"<td>{cell}</td>" for cell in cells))
    rest = f"<p>The other {len(rows) - _MOST_ROWS:,} are in test_results.json.</p>"
    table = "".join(f"<tr>{line}</tr>" for line in lines)
    return f'<div class="table"><table>{table}</table></div>{rest * (len(rows) > _MOST_ROWS)}'


def _curves(evaluation: Evaluation) -> list[str]:
    _, false, true = evaluation.histogram.sweep()
    if not (false[-1] and true[-1]):
        return ["<p>There are no curves, because the test bases are all of one class.</p>"]
    roc = np.append(0, false / false[-1]), np.append(0, true / true[-1])
    chance = {"guide": ([0, 1], [true[-1] / (true + false)[-1]] * 2)}
    precision = {"main": (true / true[-1], true / (true + false))}
    reliability = {"main dots": evaluation.histogram.calibration()[:2]}
    return [
        line_chart("ROC", ("false positive rate", "recall"), _DIAGONAL | {"main": roc}),
        line_chart("Precision-recall", ("recall", "precision"), chance | precision),
        line_chart("Calibration", ("predicted", "share exonic"), _DIAGONAL | reliability),
    ]


def _training_curve(history: list[dict[str, Any]]) -> str:
    lines = {
        style: np.array(points).T
        for style, key in (("main", "loss"), ("second dots", "eval_loss"))
        if (points := [(entry["step"], entry[key]) for entry in history if key in entry])
    }
    if not lines:
        return '<p class="small">The model came without its training log.</p>'
    steps, losses = np.concatenate(list(lines.values()), axis=1)
    limits = math.ceil(max(steps.max(), 1) / 10) * 10, 0, math.floor(losses.max() * 5 + 1) / 5
    curves = {style: (xs, ys) for style, (xs, ys) in lines.items()}
    return line_chart("Training (dots: validation)", ("step", "loss"), curves, limits)
