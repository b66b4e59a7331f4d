"""`genomic-hf train-sequences`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from datasets import Dataset, DatasetDict

from genomic_hf.common.flags import passed_arguments
from genomic_hf.tasks.sequences.options import DEFAULTS, FLAGS
from genomic_hf.tasks.sequences.task import TASK
from genomic_hf.training.job import Job


class SequenceJob(Job):
    """`genomic-hf train-sequences`. `run()` trains, tests and saves.

    Args:
        table: Sequences and labels: CSV, TSV, Parquet, or a dataset, which may bring its splits.
        eval_table: For validation; by default a tenth of `table`.
        test_table: For the test, likewise.
        sequence_column: The DNA's column, where that is not clear.
        label_column: The labels' column, or several with commas.
        problem_type: As in transformers; by default what the labels look like.
        model: The model. It, and the arguments down to `target_modules`, are as in `LoraJob`.
        full: Train all weights, not LoRA.
        training_arguments: Those of `ExonTrainingArguments`.
    """

    task, name, flag_groups, defaults = TASK, "sequences", FLAGS, DEFAULTS

    def __init__(
        self,
        *,
        table: str | Path | Dataset | DatasetDict | None = None,
        eval_table: str | Path | Dataset | None = None,
        test_table: str | Path | Dataset | None = None,
        sequence_column: str | None = None,
        label_column: str | None = None,
        problem_type: str | None = None,
        model: str | None = None,
        model_size: str | None = None,
        layer: str | int | None = None,
        quantize: str | None = None,
        fp8: str | None = None,
        ops_implementation: str = "auto",
        lora_rank: int | None = None,
        lora_alpha: int | None = None,
        lora_dropout: float | None = None,
        target_modules: str | None = None,
        full: bool = False,
        **training_arguments: Any,
    ) -> None:
        super().__init__(**passed_arguments(locals(), FLAGS), **training_arguments)
