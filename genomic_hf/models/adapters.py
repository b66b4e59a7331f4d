"""`Evo2PeftModel`: LoRA and a head on an Evo 2 backbone."""

from __future__ import annotations

import copy
import re
import warnings
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftConfig, PeftModelForTokenClassification, get_peft_model

from genomic_hf.architecture.configuration import HUB_OPTIONS
from genomic_hf.architecture.tokenization import Evo2Tokenizer
from genomic_hf.common import formats, patches
from genomic_hf.common.errors import InputError
from genomic_hf.common.files import require_disk, share_weights
from genomic_hf.hub.card import write_card
from genomic_hf.hub.stored import ADAPTER_CONFIG, StoredModel
from genomic_hf.hub.upload import PushMixin
from genomic_hf.models import trained_parts
from genomic_hf.models.backbone import Evo2Model
from genomic_hf.models.lora import DEFAULT_LORA, lora_targets, speed_up_adapters
from genomic_hf.models.pretrained import class_of
from genomic_hf.models.two_strand import Evo2TwoStrandModel

_PEFT_OPTIONS = ("is_trainable", "adapter_name", "autocast_adapter_dtype")


class Evo2PeftModel(PushMixin, PeftModelForTokenClassification):
    """A PEFT model that saves its head's settings and a card, and loads without being given a base.

    Args:
        model: An Evo 2 with a head, such as `Evo2ForExonClassification`.
        peft_config: By default LoRA of rank 16, alpha 32 and dropout 0.1 on every projection.
        adapter_name: As in PEFT.
        autocast_adapter_dtype: Keep the adapters and the head in float32.
        low_cpu_mem_usage: As in PEFT.
    """

    def __init__(
        self,
        model: Evo2TwoStrandModel,
        peft_config: PeftConfig | None = None,
        adapter_name: str = "default",
        *,
        autocast_adapter_dtype: bool = True,
        low_cpu_mem_usage: bool = False,
    ) -> None:
        if not isinstance(model, Evo2TwoStrandModel):
            raise InputError(
                f"Evo2PeftModel takes a model with a head, not {type(model).__name__}. Use "
                "PEFT's get_peft_model."
            )
        config = copy.deepcopy(peft_config or LoraConfig(**DEFAULT_LORA))
        config.task_type = model.peft_task
        config.base_model_name_or_path = model.name_or_path or None
        wanted = config.target_modules
        if not isinstance(wanted, str) or wanted == "all-linear":
            blocks = model.config.blocks[: len(model.model.layers)]
            names = None if wanted is None or isinstance(wanted, str) else sorted(wanted)
            config.target_modules = set(lora_targets(blocks, names))
            # Stock PEFT may load more blocks than were trained, and must leave those alone.
            if config.layers_to_transform is None and not any(map(_has_index, names or ())):
                config.layers_to_transform = list(range(len(blocks)))
        if autocast_adapter_dtype:
            model.classifier.float()  # PEFT upcasts the adapters but not the head.
        patches.import_bitsandbytes()
        with patches.adapters_beside_hooks(model):
            super().__init__(
                model,
                config,
                adapter_name,
                autocast_adapter_dtype=autocast_adapter_dtype,
                low_cpu_mem_usage=low_cpu_mem_usage,
            )
        speed_up_adapters(self)

    @classmethod
    def from_pretrained(cls, model: Any, model_id: Any = None, **kwargs: Any) -> Evo2PeftModel:
        """Load from a folder or Hub id alone, which finds the base, or from `(base, model_id)`.

        Without a base, `base_model=` says where it now is, and other options (`dtype`,
        `quantize`, `fp8`, `device_map`) go to the base's `from_pretrained`.
        """
        hub = {option: kwargs.pop(option) for option in HUB_OPTIONS if option in kwargs}
        name = model if model_id is None else model_id
        stored = StoredModel.open(name, kwargs.pop("subfolder", None), **hub)
        if stored.format != formats.ADAPTER:
            raise InputError(f"{name} is not an adapter: it has no {ADAPTER_CONFIG}.")
        if model_id is None:
            model_class = class_of(stored.task or "exons")
            if not issubclass(model_class, Evo2TwoStrandModel):
                raise InputError(f"{name} has no head. Load it with {model_class.__name__}.")
            own = {key: kwargs.pop(key) for key in _PEFT_OPTIONS if key in kwargs}
            hub.pop("revision", None)
            model, kwargs = trained_parts.load_base(model_class, stored, **hub, **kwargs), own
        loaded = trained_parts.wrap(model, stored, **kwargs)
        loaded.__class__ = cls  # PEFT builds its own class for the task.
        return loaded

    def save_pretrained(self, save_directory: str, *args: Any, **kwargs: Any) -> None:
        kwargs.setdefault("save_embedding_layers", False)  # "auto" would ask the Hub.
        super().save_pretrained(str(save_directory), *args, **kwargs)
        if kwargs.get("is_main_process", True):
            for name in kwargs.get("selected_adapters") or self.peft_config:
                folder = Path(save_directory, "" if name == "default" else name)
                trained_parts.save_settings(self, folder)

    def create_or_update_model_card(self, output_dir: str) -> None:
        """`save_pretrained` writes our card in place of PEFT's template."""

    def merge_and_unload(self, **kwargs: Any) -> Evo2TwoStrandModel:
        """A standalone model with the LoRA update folded into its weights."""
        return merged(self, **kwargs)


def with_lora(model: Any, config: LoraConfig, in_float32: bool) -> Any:
    """For any task's model. DeepSpeed keeps its own float32 copy, and fails on mixed dtypes."""
    if isinstance(model, Evo2TwoStrandModel):
        return Evo2PeftModel(model, config, autocast_adapter_dtype=in_float32)
    config.task_type = model.peft_task
    patches.import_bitsandbytes()
    wrapped = get_peft_model(model, config, autocast_adapter_dtype=in_float32)
    speed_up_adapters(wrapped)
    return wrapped


def merged(wrapped: Any, **options: Any) -> Any:
    config = wrapped.config
    if config.fp8_scales and config.fp8 != "off":
        warnings.warn(
            "A merged update is rounded to FP8 with its projection, so the merged model "
            "differs from this one. Evaluate it again.",
            stacklevel=3,
        )
    model = wrapped.base_model.merge_and_unload(**options)
    model.config.release = None
    return model


def save_standalone(name: str, folder: Path, base_model: str | None, dtype: str | None) -> None:
    """An adapter of any task, or a head, as one model with its base."""
    stored = StoredModel.describe(name)
    if stored.format == formats.MODEL:
        raise InputError(f"{name} is a whole model already, so there is nothing to merge.")
    stored, is_small = StoredModel.open(name), stored.config(base_model).is_small
    precision = getattr(torch, dtype or ("float32" if is_small else "bfloat16"))
    model_class = class_of(stored.task) if stored.task else Evo2Model
    base = trained_parts.load_base(model_class, stored, base_model=base_model, dtype=precision)
    require_disk(folder, base.get_memory_footprint(), "The merged model", "Choose another disk.")
    if stored.format == formats.HEAD:
        model = trained_parts.put_on(base, stored)
    else:
        model = merged(trained_parts.wrap(base, stored))
    model.save_pretrained(folder)
    Evo2Tokenizer().save_pretrained(folder)
    write_card(folder)
    share_weights(folder)


def _has_index(name: str) -> bool:
    return bool(re.search(r"[0-9]", name))
