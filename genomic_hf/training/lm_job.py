"""`genomic-hf train-lm`: next-base training on a FASTA, LoRA or full."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from peft import get_peft_model
from transformers import set_seed

from genomic_hf.data.corpus import language_corpus
from genomic_hf.data.exon_dataset import window_datasets
from genomic_hf.errors import InputError
from genomic_hf.files import write_json
from genomic_hf.flags import take
from genomic_hf.launch.memory import Workload
from genomic_hf.models.lora import speed_up_adapters
from genomic_hf.models.modeling import Evo2ForCausalLM
from genomic_hf.models.quantization import import_bitsandbytes
from genomic_hf.options import (
    LANGUAGE_MODEL_FLAGS,
    LanguageModelOptions,
    ModelOptions,
    SplitOptions,
)
from genomic_hf.ranks import is_main, note_once
from genomic_hf.training.job import Job, lora_config
from genomic_hf.training.lm_trainer import NextBaseTrainer
from genomic_hf.training.records import training_description

_SMALL_MODEL_DEFAULTS = {
    "per_device_train_batch_size": 4,
    "per_device_eval_batch_size": 8,
    "learning_rate": 1e-3,
}


class LanguageModelJob(Job):
    name, flag_groups = "lm", LANGUAGE_MODEL_FLAGS

    def __init__(self, **given: Any) -> None:
        data, model, self.options = (
            take(SplitOptions, given),
            take(ModelOptions, given),
            take(LanguageModelOptions, given),
        )
        super().__init__(model, own_data=bool(data.fasta))
        self.full = self.options.full or self.options.from_scratch
        if self.full and self.quantize:
            raise InputError("Quantised weights cannot be trained. Drop --quantize, or use LoRA.")
        self.lora = lora_config(self.options, self.config.blocks)
        self.corpus, window = language_corpus(data), data.window or self.config.default_window
        self.dataset = window_datasets(self.corpus, window, next_base=True)
        defaults: dict[str, Any] = {
            "metric_for_best_model": "loss",
            "load_best_model_at_end": not self.full,
        }
        defaults |= (
            _SMALL_MODEL_DEFAULTS
            if self.config.is_small
            else {"learning_rate": 1e-5}
            if self.full
            else {}
        )
        rank = None if self.full else self.options.lora_rank
        work = Workload(
            self.config, len(self.config.blocks), window, 1, rank, self.quantize, next_base=True
        )
        self._set_up(given, defaults, self.corpus, work)

    def load_model(self) -> Any:
        if not self.full:
            self.lora.task_type = "CAUSAL_LM"
            base = self._load(Evo2ForCausalLM)
            import_bitsandbytes()
            model = get_peft_model(base, self.lora, autocast_adapter_dtype=not self.args.deepspeed)
            speed_up_adapters(model)
            return model
        # Small updates vanish in bfloat16 weights, unless DeepSpeed keeps a float32 copy.
        dtype = self.args.dtype if self.args.deepspeed else torch.float32
        if self.options.from_scratch:
            set_seed(self.args.seed)
            self.config.fp8_scales = None
            model = Evo2ForCausalLM._from_config(self.config, dtype=dtype)
            model.name_or_path = ""
        else:
            model = self._load(Evo2ForCausalLM, dtype=dtype)
        model.config.release = None
        if self.args.deepspeed:
            note_once("Long filters' poles and residues stay frozen: DeepSpeed would round them.")
        else:
            model.model.train_modal_filters()
        return model

    def run(self) -> dict[str, Any]:
        model, folder = self.load_model(), Path(self.args.output_dir)
        trainer = NextBaseTrainer(
            model, self.args, None, self.dataset["train"], self.dataset["validation"]
        )
        model.config.exon_training = description = training_description(trainer)
        del description["content"]  # Unlabelled sequence leaks no labels.
        trainer.train()
        loss = trainer.evaluate(self.dataset["test"], metric_key_prefix="test")["test_loss"]
        description["splits"]["test"] = self.corpus.regions("test").statistics()
        description["metrics"] = {"loss": loss}
        if is_main():
            write_json(folder / "test_results.json", {"test_loss": loss})
            print(
                f"Test loss: {loss:.4f} nats a base (chance: 1.3863). Saved in {folder}.",
                flush=True,
            )
        trainer.save_model()
        return {"test_loss": loss}
