"""Make Evo 2 known to the Auto classes, to PEFT and to `pipeline`."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    AutoTokenizer,
)

from genomic_hf.architecture.configuration import Evo2Config, ExonClassifierConfig
from genomic_hf.architecture.releases import is_builtin
from genomic_hf.architecture.tokenization import Evo2Tokenizer
from genomic_hf.common import patches
from genomic_hf.common.errors import InputError
from genomic_hf.common.task_names import TASK_NAMES
from genomic_hf.models.backbone import Evo2Model
from genomic_hf.models.lora import PROJECTIONS, train_new_head
from genomic_hf.models.losses import CLASSES
from genomic_hf.models.two_strand import Evo2TwoStrandModel
from genomic_hf.tasks.exons.classifier import ExonClassifier
from genomic_hf.tasks.exons.model import Evo2ForExonClassification, problem_of
from genomic_hf.tasks.next_base.model import Evo2ForCausalLM
from genomic_hf.tasks.sequences.model import Evo2ForSequenceClassification

# A folder of another task with the same `peft_task` gets that task's class.
_MODELS = {
    AutoModel: Evo2Model,
    AutoModelForCausalLM: Evo2ForCausalLM,
    AutoModelForSequenceClassification: Evo2ForSequenceClassification,
    AutoModelForTokenClassification: Evo2ForExonClassification,
}


def with_transformers() -> None:
    for name in TASK_NAMES:
        import_module(f"genomic_hf.tasks.{name}.model")
    for config in (Evo2Config, ExonClassifierConfig):
        AutoConfig.register(config.model_type, config)
        AutoTokenizer.register(config, Evo2Tokenizer)
    AutoModel.register(ExonClassifierConfig, ExonClassifier)
    for auto, model in _MODELS.items():
        auto.register(Evo2Config, model)
    for auto, ours in {AutoConfig: Evo2Config, AutoTokenizer: Evo2Tokenizer, **_MODELS}.items():
        patches.route_names(auto, is_builtin, ours)


def with_peft() -> None:
    patches.teach_peft(Evo2Config.model_type, PROJECTIONS, train_new_head)


def with_pipelines() -> None:
    from genomic_hf.tasks.exons.pipeline import register_pipeline

    register_pipeline()
    patches.keep_pipeline_off_the_hub(is_builtin)
    patches.check_token_pipelines_model(_require_classes)


def _require_classes(model: Any) -> None:
    model = model.get_base_model() if hasattr(model, "get_base_model") else model
    if not isinstance(model, Evo2TwoStrandModel):
        return
    if not isinstance(model, Evo2ForExonClassification) or problem_of(model.config) != CLASSES:
        raise InputError(
            "The token-classification pipeline takes a softmax over classes, and this model's "
            'outputs are not classes. For exons, use pipeline("exon-classification").'
        )
