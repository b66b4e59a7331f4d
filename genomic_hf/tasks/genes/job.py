"""`genomic-hf train-genes`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from genomic_hf.common.flags import passed_arguments
from genomic_hf.common.options import Names
from genomic_hf.tasks.genes.options import DEFAULTS, FLAGS
from genomic_hf.tasks.genes.task import TASK
from genomic_hf.training.job import Job


class GeneJob(Job):
    """`genomic-hf train-genes`. `run()` trains, tests and saves.

    Args:
        fasta: The genome. It, and the arguments down to `target_modules`, are as in `LoraJob`.
        full: Train all weights, not LoRA.
        training_arguments: Those of `ExonTrainingArguments`.
    """

    task, name, flag_groups, defaults = TASK, "genes", FLAGS, DEFAULTS

    def __init__(
        self,
        *,
        fasta: str | Path | None = None,
        annotation: str | Path | None = None,
        genomes: str | Path | None = None,
        aliases: str | Path | None = None,
        feature: str = "cds",
        skip_assembly_check: bool = False,
        chromosomes: Names = None,
        eval_chromosomes: Names = None,
        test_chromosomes: Names = None,
        window: int | None = None,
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
