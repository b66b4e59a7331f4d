"""`genomic-hf train-lm`: next-base training on a FASTA, LoRA or full."""

from __future__ import annotations

from typing import Any

import torch
from transformers import AutoModelForCausalLM, set_seed

from genomic_hf.tasks.next_base.options import DEFAULTS, FLAGS
from genomic_hf.tasks.next_base.task import TASK
from genomic_hf.training.job import Job


class LanguageModelJob(Job):
    task, name, flag_groups, defaults = TASK, "lm", FLAGS, DEFAULTS

    def _trains_all_weights(self) -> bool:
        return self.options.full or self.options.from_scratch

    def _training_defaults(self) -> dict[str, Any]:
        return super()._training_defaults() | {"load_best_model_at_end": self.lora is not None}

    def _load(self, dtype: torch.dtype) -> Any:
        if not self.options.from_scratch:
            return super()._load(dtype)
        set_seed(self.args.seed)
        self.config.fp8_scales, self.config.exon_training = None, None
        model = AutoModelForCausalLM.from_config(self.config, dtype=dtype)
        model.name_or_path = ""
        model.set_ops_implementation(self.ops)
        return model
