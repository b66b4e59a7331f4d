"""The record that says what a task is made of."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from datasets import DatasetDict

from genomic_hf.architecture.configuration import Evo2Config
from genomic_hf.common.errors import InputError
from genomic_hf.common.options import DataOptions, EvaluateOptions, PredictOptions
from genomic_hf.common.task_names import require_task
from genomic_hf.data.corpus import Corpus, Regions
from genomic_hf.genome.labels import EXAMPLE_FASTA
from genomic_hf.inference.loading import ModelRequest
from genomic_hf.inference.report import Outcome
from genomic_hf.training.trainer import GenomeTrainer


@dataclass
class TaskData:
    """A task's labelled splits, `train`, `validation` and `test`."""

    dataset: DatasetDict
    window: int  # the most bases in a row
    summary: list[str]
    next_input: str | None = None  # the flags that would show `predict` such data
    corpus: Corpus | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # for the model's config

    def regions(self, split: str) -> Regions:
        assert self.corpus is not None
        return self.corpus.regions(split)


def fasta_flag(options: DataOptions) -> str:
    if options.genomes:
        return "--fasta GENOME"
    return f"--fasta {shlex.quote(str(options.fasta or EXAMPLE_FASTA))}"


@dataclass(frozen=True)
class Task:
    """Its card and its report are the templates in its folder.

    Args:
        model_class: Its `task` is the folder's name, and is stored as `config.task`.
        read_data: The labeller: from the data flags and the base's config to the splits.
        trainer_class: The metric, and any calibration.
        test: Scores a trained model on the test split, once.
        predict: The writer, which is `genomic-hf predict` for this task.
        evaluate: `genomic-hf evaluate` for this task.
    """

    model_class: Any
    read_data: Callable[[Any, Evo2Config], TaskData]
    trainer_class: type[GenomeTrainer]
    test: Callable[[Any, TaskData], Outcome]
    predict: Callable[[ModelRequest, PredictOptions], None] | None = None
    evaluate: Callable[[ModelRequest, EvaluateOptions], None] | None = None


def command_for(request: ModelRequest, command: str) -> Callable[[ModelRequest, Any], None]:
    """The stored model's task's own `predict` or `evaluate`."""
    name = require_task(request.stored.task or "next_base")
    found = getattr(import_module(f"genomic_hf.tasks.{name}.task").TASK, command)
    if found is None:
        raise InputError(
            f"{request.name} has no trained exon head, or any other. Make one with "
            "`genomic-hf train`; for a language model, see `genomic-hf score`."
        )
    return found
