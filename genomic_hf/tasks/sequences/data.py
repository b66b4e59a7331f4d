"""From the flags of `train-sequences` to labelled splits."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from datasets import Dataset, DatasetDict

from genomic_hf.architecture.configuration import Evo2Config
from genomic_hf.common import files
from genomic_hf.common.errors import InputError
from genomic_hf.common.spreadsheet import key_of
from genomic_hf.genome.sheet import SPLIT_NAMES
from genomic_hf.inference.chunks import warn_beyond_context
from genomic_hf.models.losses import CLASSES, REGRESSION
from genomic_hf.tasks.sequences.example import example_table
from genomic_hf.tasks.sequences.labels import Labels
from genomic_hf.tasks.sequences.options import SequenceOptions
from genomic_hf.tasks.sequences.splits import Rows, complete_splits, remembered
from genomic_hf.tasks.sequences.table import Table, read_tables
from genomic_hf.training.task import TaskData


@dataclass(kw_only=True)
class SequenceData(TaskData):
    splits: dict[str, Rows]
    labels: Labels
    warnings: list[str]


def read_data(options: SequenceOptions, config: Evo2Config) -> SequenceData:
    tables = _tables(options)
    first = tables["train"]
    titles = options.label_column.split(",") if options.label_column else None
    if options.label_column and first.find(options.label_column) is not None:
        titles = [options.label_column]
    columns = first.label_columns(titles, first.sequence_column(options.sequence_column))
    labels = Labels.infer(first, columns, options.problem_type)
    given = {
        name: rows_of(table, labels, options.sequence_column) for name, table in tables.items()
    }
    splits, notes = complete_splits(_by_split_column(first, given))
    if len(np.unique(splits["train"].labels, axis=0)) < 2:
        raise InputError("Every training row has the same label, so there is nothing to learn.")
    names, sequences = ([x for rows in splits.values() for x in rows[i]] for i in (0, 1))
    warn_beyond_context(names, list(map(len, sequences)), config)
    summary = [f"The labels of {first.name} are {labels.describe()}. --problem_type changes that."]
    for name, rows in splits.items():
        lengths = list(map(len, rows.sequences))
        summary.append(
            f"{name:<11}{len(lengths):>9,} rows of {min(lengths):,} to {max(lengths):,} bases"
        )
    return SequenceData(
        DatasetDict({name: _dataset(rows, labels) for name, rows in splits.items()}),
        max(map(len, sequences)),
        [*notes, *summary],
        "--table TABLE",
        settings=_settings(labels, splits),
        splits=splits,
        labels=labels,
        warnings=[note for note in notes if note.startswith("Warning")],
    )


def rows_of(table: Table, labels: Labels, sequence_title: str | None) -> Rows:
    sequences = table.sequences(table.sequence_column(sequence_title))
    return Rows(table.names(), sequences, labels.encode(table))


def one_table(source: Any, sequence_title: str | None) -> Table:
    tables = read_tables(source, sequence_title)
    if len(tables) > 1:
        raise InputError(f"One table is needed here, and this dataset has {', '.join(tables)}.")
    return next(iter(tables.values()))


def _tables(options: SequenceOptions) -> dict[str, Table]:
    others = {"validation": options.eval_table, "test": options.test_table}
    if options.table is None:
        if any(source is not None for source in others.values()):
            raise InputError("Give the training rows with --table.")
        return {"train": example_table()}
    found = read_tables(options.table, options.sequence_column)
    tables = {SPLIT_NAMES.get(key_of(name), name) or "train": x for name, x in found.items()}
    if "train" not in tables or tables.keys() - {"train", *others}:
        raise InputError(
            f"The dataset's splits, {', '.join(found)}, must be train, validation and test."
        )
    for name, source in others.items():
        if source is not None:
            tables[name] = one_table(source, options.sequence_column)
    return tables


def _by_split_column(table: Table, given: dict[str, Rows]) -> dict[str, Rows]:
    if (column := table.find("split")) is None:
        return given
    named = []
    for row, cell in enumerate(table.columns[column]):
        name = SPLIT_NAMES.get(cell.lower(), cell) or "train"
        if name not in ("train", "validation", "test"):
            raise table.at_row(row, f"the split {cell[:40]!r} is not train, validation or test")
        if name != "train" and name in given:
            raise table.at_row(row, f"the row is for {name}, which has a table of its own")
        named.append(name)
    parts = {name: np.flatnonzero(np.array(named) == name) for name in {"train", *named}}
    return given | {name: given["train"].select(indices) for name, indices in parts.items()}


def _dataset(rows: Rows, labels: Labels) -> Dataset:
    values = rows.labels.astype(np.int64 if labels.problem == CLASSES else np.float32).tolist()
    table = Dataset.from_dict({"sequence": rows.sequences, "labels": values}).data
    return Dataset(table, fingerprint=files.digest(rows.sequences, values))


def _settings(labels: Labels, splits: dict[str, Rows]) -> dict[str, Any]:
    own: dict[str, Any] = {"label_columns": labels.titles, "seen": remembered(splits["train"])}
    own["rows"] = {name: len(rows.labels) for name, rows in splits.items()}
    if labels.problem == REGRESSION:
        values = splits["train"].labels
        own["scale"] = [
            values.mean(0).tolist(),
            np.where(values.std(0) > 0, values.std(0), 1).tolist(),
        ]
    return {
        "id2label": dict(enumerate(labels.names)),
        "label2id": {name: index for index, name in enumerate(labels.names)},
        "problem_type": labels.problem,
        "task_settings": own,
    }
