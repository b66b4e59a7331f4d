"""The sequence task's record."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from genomic_hf.common import files
from genomic_hf.common.errors import InputError, some
from genomic_hf.common.options import EvaluateOptions, PredictOptions
from genomic_hf.common.ranks import is_main, on_main
from genomic_hf.common.tables import write_table
from genomic_hf.genome.genome import Genome
from genomic_hf.inference.chunks import warn_beyond_context
from genomic_hf.inference.evaluating import evaluate_and_report
from genomic_hf.inference.journal import Journal
from genomic_hf.inference.loading import ModelRequest
from genomic_hf.inference.outputs import output_folder
from genomic_hf.inference.report import Outcome
from genomic_hf.models.losses import CLASSES, REGRESSION
from genomic_hf.tasks.sequences.data import one_table, read_data, rows_of
from genomic_hf.tasks.sequences.labels import Labels
from genomic_hf.tasks.sequences.model import Evo2ForSequenceClassification, problem_of
from genomic_hf.tasks.sequences.outcome import outcome_of
from genomic_hf.tasks.sequences.scoring import kmer_predictions
from genomic_hf.tasks.sequences.splits import shared_warning
from genomic_hf.tasks.sequences.table import LIST_SEPARATOR
from genomic_hf.tasks.sequences.trainer import SequenceTrainer, predicted_rows
from genomic_hf.training.task import Task

Records = tuple[list[int], Callable[[int], np.ndarray]]  # lengths, and a record's bases


def test(trainer: SequenceTrainer, data: Any) -> Outcome:
    rows, labels, model = data.splits["test"], data.labels, trainer.model_for_inference()
    found = predicted_rows(
        model, trainer.model.config, trainer.args.device, *_records(rows.sequences)
    )
    predictions = np.stack(list(found))
    baseline = on_main(lambda: kmer_predictions(data.splits, labels.problem, len(labels.names)))
    return outcome_of(predictions, rows.labels, labels, data.warnings, baseline)


def predict(request: ModelRequest, options: PredictOptions) -> None:
    _refuse_others(request, options, "table", "fasta")
    if bool(options.table) == bool(options.fasta):
        raise InputError("Give the sequences with either --table or --fasta.")
    names, records, key = _read_records(options)
    warn_beyond_context(names, records[0], request.config)
    with output_folder(options, "predictions", ["predictions.tsv"]) as output:
        model = request.load(Evo2ForSequenceClassification)
        found = _run(request, model, records, request.journal(output.progress, model), key)
        if not is_main():
            deque(found, maxlen=0)
            return
        labels = _labels_of(model.config)
        header = ["prediction", *(f"probability_{name}" for name in labels.names)]
        if labels.problem == REGRESSION:
            header = ["prediction"] if len(labels.names) == 1 else labels.names
        with output.text() as file:
            rows = ((name, *_cells(x, labels)) for name, x in zip(names, found, strict=True))
            write_table(file, ["name", *header], rows)
    print(f"{len(names):,} predictions in {output.path}.")


def evaluate(request: ModelRequest, options: EvaluateOptions) -> None:
    _refuse_others(request, options, "table")
    if not options.table:
        raise InputError("Give the labelled sequences with --table.")
    table, labels = (
        one_table(options.table, options.sequence_column),
        _labels_of(request.own_config()),
    )
    if options.label_column:
        labels.titles = options.label_column.split(",")
    rows = rows_of(table, labels, options.sequence_column)
    warn_beyond_context(rows.names, list(map(len, rows.sequences)), request.config)
    seen = (request.stored.settings.get("task_settings") or {}).get("seen", "").split()
    warnings = shared_warning(rows, set(seen), "test", "train", "at least ")

    def score(model: Any, journal: Journal) -> Outcome:
        found = _run(
            request, model, _records(rows.sequences), journal, files.digest(rows.sequences)
        )
        return outcome_of(np.stack(list(found)), rows.labels, labels, [])

    evaluate_and_report(request, Evo2ForSequenceClassification, options, warnings, score)


def _refuse_others(request: ModelRequest, options: Any, *inputs: str) -> None:
    own = {*inputs, "output_dir", "overwrite_output_dir", "sequence_column", "label_column"}
    if given := [f"--{name}" for name, value in vars(options).items() if value and name not in own]:
        raise InputError(f"{request.name} reads whole sequences, so it takes no {some(given)}.")


def _read_records(options: PredictOptions) -> tuple[list[str], Records, str]:
    """With a key that changes with them."""
    if options.table:
        table = one_table(options.table, options.sequence_column)
        sequences = table.sequences(table.sequence_column(options.sequence_column))
        return table.names(), _records(sequences), files.digest(sequences)
    genome = Genome.from_fasta(str(options.fasta))
    lengths = np.diff(genome.offsets).tolist()
    if empty := [name for name, length in zip(genome.names, lengths, strict=True) if not length]:
        raise InputError(f"These records have no bases: {some(empty)}.")
    records = lengths, lambda index: genome.fetch(*genome.whole(index)[2:])
    return genome.names, records, files.digest(genome.digests)


def _records(sequences: list[str]) -> Records:
    return list(map(len, sequences)), lambda i: np.frombuffer(sequences[i].encode(), np.uint8)


def _run(
    request: ModelRequest, model: Any, records: Records, journal: Journal, key: str
) -> Iterator[np.ndarray]:
    sizes = request.options.batch_size, request.batch_size(model, model.config.default_window)
    journal.key = journal.key, key, sizes
    return predicted_rows(model, model.config, request.device, *records, sizes[0], journal)


def _labels_of(config: Any) -> Labels:
    names = [config.id2label[index] for index in range(config.num_labels)]
    if problem_of(config) == CLASSES and names == [f"LABEL_{i}" for i in range(len(names))]:
        names = [name.removeprefix("LABEL_") for name in names]
    titles = (config.task_settings or {}).get("label_columns", ["label"])
    return Labels(problem_of(config), names, titles)


def _cells(values: np.ndarray, labels: Labels) -> list[Any]:
    if labels.problem == REGRESSION:
        return list(values)  # float32, which is written with its own digits
    called = [values.argmax()] if labels.problem == CLASSES else np.flatnonzero(values >= 0.5)
    return [LIST_SEPARATOR.join(labels.names[index] for index in called), *values.tolist()]


TASK = Task(Evo2ForSequenceClassification, read_data, SequenceTrainer, test, predict, evaluate)
