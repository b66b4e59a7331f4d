"""Make Evo 2 known to the Auto classes and to `pipeline`."""

from __future__ import annotations

from typing import Any

from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForTokenClassification,
    AutoTokenizer,
)

from genomic_hf.import_hook import after_import
from genomic_hf.models.configuration import Evo2Config
from genomic_hf.models.exon import Evo2ForExonClassification
from genomic_hf.models.head import ExonClassifier, ExonClassifierConfig
from genomic_hf.models.modeling import Evo2ForCausalLM, Evo2Model
from genomic_hf.models.sources import is_builtin
from genomic_hf.models.tokenization import Evo2Tokenizer

_MODELS = {
    AutoModel: Evo2Model,
    AutoModelForCausalLM: Evo2ForCausalLM,
    AutoModelForTokenClassification: Evo2ForExonClassification,
}


def register() -> None:
    for config in (Evo2Config, ExonClassifierConfig):
        AutoConfig.register(config.model_type, config)
        AutoTokenizer.register(config, Evo2Tokenizer)
    AutoModel.register(ExonClassifierConfig, ExonClassifier)
    for auto, model in _MODELS.items():
        auto.register(Evo2Config, model)
    for auto, ours in {AutoConfig: Evo2Config, AutoTokenizer: Evo2Tokenizer, **_MODELS}.items():
        _route_builtin_names(auto, ours)
    after_import("transformers.pipelines", _register_pipeline)


def _register_pipeline() -> None:
    from genomic_hf.inference.pipeline import register_pipeline

    register_pipeline()


def _route_builtin_names(auto: Any, ours: Any) -> None:
    """Arc's repositories hold no transformers config, and `demo` is not on the Hub at all.

    Stock PEFT finds an adapter's base through the Auto classes, so they must know these names.
    """
    original = auto.from_pretrained.__func__

    def from_pretrained(cls: Any, pretrained_model_name_or_path: Any, *args: Any, **kw: Any) -> Any:
        if is_builtin(pretrained_model_name_or_path):
            return ours.from_pretrained(pretrained_model_name_or_path, *args, **kw)
        return original(cls, pretrained_model_name_or_path, *args, **kw)

    from_pretrained.__doc__ = original.__doc__
    auto.from_pretrained = classmethod(from_pretrained)
