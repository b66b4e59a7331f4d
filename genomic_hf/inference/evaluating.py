"""The frame of `evaluate`, around a task's own scoring."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from genomic_hf.common.options import OutputOptions
from genomic_hf.common.ranks import is_main, note_once
from genomic_hf.inference.journal import Journal
from genomic_hf.inference.loading import ModelRequest
from genomic_hf.inference.outputs import Output, output_folder
from genomic_hf.inference.report import REPORT_FILES, Outcome


def evaluate_and_report(
    request: ModelRequest,
    model_class: Any,
    options: OutputOptions,
    warnings: list[str],
    score: Callable[[Any, Journal], Outcome],
) -> None:
    """`score` runs on every rank, with the loaded model."""
    with output_folder(options, "evaluation", REPORT_FILES) as output:
        note_once(*warnings)
        model = request.load(model_class)
        outcome = score(model, request.journal(output.progress, model))
        if is_main():
            name, notes = Path(request.name).resolve().name, [*warnings, *request.notes(model)]
            _write(outcome, output, model_class.task, name, notes, request.history())


def report_on(outcome: Outcome, task: str, name: str, options: OutputOptions) -> None:
    """For predictions that were read from a file."""
    with output_folder(options, "evaluation", REPORT_FILES) as output:
        if is_main():
            _write(outcome, output, task, name, [], [])


def _write(
    outcome: Outcome, output: Output, task: str, name: str, notes: list[str], history: list
) -> None:
    with output.staged() as staged:
        outcome.write(staged, task, name, notes, history)
    print(*outcome.lines, f"Report: {output.folder / REPORT_FILES[1]}", sep="\n")
