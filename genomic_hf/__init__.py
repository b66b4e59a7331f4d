"""Fine-tune Evo 2 to find exons, with Trainer, Accelerate, DeepSpeed and PEFT."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from genomic_hf.import_hook import after_import

__version__ = "0.1.0"

# Imported on first use, so that `--help` and `labels` start without torch.
_HOMES = {
    "Evo2Config": "models.configuration",
    "Evo2Tokenizer": "models.tokenization",
    "Evo2Model": "models.modeling",
    "Evo2ForCausalLM": "models.modeling",
    "Evo2ForExonClassification": "models.exon",
    "Evo2PeftModel": "models.adapters",
    "ExonClassifier": "models.head",
    "ExonTrainer": "training.exon_trainer",
    "ExonTrainingArguments": "training.arguments",
    "ExonMetric": "training.metrics",
    "LoraJob": "training.exon_job",
    "HeadJob": "training.head_job",
    "InputError": "errors",
    "load_exon_dataset": "data.exon_dataset",
    "embed_dataset": "data.embedding_cache",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'genomic_hf' has no attribute {name!r}")
    return getattr(import_module(f"genomic_hf.{_HOMES[name]}"), name)


after_import("transformers", lambda: import_module("genomic_hf.registration").register())
