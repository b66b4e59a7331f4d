"""The main job: LoRA for exons."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from genomic_hf.common.flags import passed_arguments
from genomic_hf.common.options import Names
from genomic_hf.tasks.exons.options import LORA_DEFAULTS, LORA_FLAGS
from genomic_hf.tasks.exons.task import TASK
from genomic_hf.training.job import Job


class LoraJob(Job):
    """`genomic-hf train`. It holds `args` and `dataset`.

    Args:
        fasta: The genome. It, and the arguments down to `window`, are as in `load_exon_dataset`.
        model: A release, Hub id, folder or `demo`; or an adapter to go on from.
        model_size: In place of `model`: `1b`, `7b`, `20b` or `40b`.
        layer: The layer that the head reads.
        quantize: `int8` or `nf4`.
        fp8: How FP8 projections run.
        ops_implementation: Which kernels run: `auto`, `triton` or `plain`.
        lora_rank: 16 by default.
        lora_alpha: 32 by default.
        lora_dropout: 0.1 by default.
        target_modules: Projections to adapt, with commas; by default all.
        training_arguments: Those of `ExonTrainingArguments`.
    """

    task, name, flag_groups, defaults = TASK, "lora", LORA_FLAGS, LORA_DEFAULTS

    def __init__(
        self,
        *,
        fasta: str | Path | None = None,
        annotation: str | Path | None = None,
        genomes: str | Path | None = None,
        aliases: str | Path | None = None,
        feature: str = "exon",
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
        **training_arguments: Any,
    ) -> None:
        super().__init__(**passed_arguments(locals(), LORA_FLAGS), **training_arguments)
