"""A test's outcome as `test_results.json` and `report.html`, one file with no scripts or links."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from genomic_hf.common import formats
from genomic_hf.common.files import write_json, write_text
from genomic_hf.common.templates import render
from genomic_hf.inference.charts import training_chart

REPORT_FILES = ("test_results.json", "report.html")


@dataclass
class Outcome:
    """`lines` are for the terminal, and `report` for the task's report.html.jinja, if any."""

    results: dict[str, Any]
    lines: list[str]
    report: dict[str, Any] | None = None

    def write(
        self, folder: Path, task: str, model: str, notes: list[str], history: list[dict[str, Any]]
    ) -> None:
        """`history` is the Trainer's log."""
        write_json(folder / REPORT_FILES[0], self.results | {"notes": notes}, formats.RESULTS)
        if self.report is not None:
            frame = {"model": model, "notes": notes, "training_chart": training_chart(history)}
            page = render(f"tasks/{task}/report.html.jinja", **frame, **self.report)
            write_text(folder / REPORT_FILES[1], page)
