"""Fine-tune Evo 2 with Trainer, Accelerate, DeepSpeed and PEFT."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from genomic_hf.common.import_hook import after_imports

__version__ = "0.2.0"

# Imported on first use, so that `--help` and `labels` start without torch.
_HOMES = {
    "Evo2Config": "architecture.configuration",
    "Evo2Tokenizer": "architecture.tokenization",
    "Evo2Model": "models.backbone",
    "Evo2ForCausalLM": "tasks.next_base.model",
    "Evo2ForExonClassification": "tasks.exons.model",
    "Evo2ForGenePrediction": "tasks.genes.model",
    "Evo2ForSequenceClassification": "tasks.sequences.model",
    "Evo2PeftModel": "models.adapters",
    "ExonClassifier": "tasks.exons.classifier",
    "ExonTrainer": "tasks.exons.trainer",
    "ExonTrainingArguments": "training.arguments",
    "ExonMetric": "tasks.exons.metric",
    "LoraJob": "tasks.exons.job",
    "HeadJob": "tasks.exons.head_job",
    "GeneJob": "tasks.genes.job",
    "SequenceJob": "tasks.sequences.job",
    "InputError": "common.errors",
    "load_exon_dataset": "tasks.exons.dataset",
    "embed_dataset": "data.embedding_cache",
    "embed_sequences": "tasks.embeddings.embedder",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'genomic_hf' has no attribute {name!r}")
    return getattr(import_module(f"genomic_hf.{_HOMES[name]}"), name)


after_imports(
    {
        "transformers": lambda: import_module("genomic_hf.registration").with_transformers(),
        "peft": lambda: import_module("genomic_hf.registration").with_peft(),
        "transformers.pipelines": lambda: import_module("genomic_hf.registration").with_pipelines(),
    }
)
