"""`Evo2PeftModel`: LoRA and an exon head on an Evo 2 backbone."""

from __future__ import annotations

import copy
import re
import warnings
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, PeftModelForTokenClassification
from safetensors import SafetensorError
from torch import nn

from genomic_hf.errors import InputError
from genomic_hf.files import write_text
from genomic_hf.models import sources
from genomic_hf.models.card import model_card
from genomic_hf.models.configuration import TRAINED_FIELDS, Evo2Config
from genomic_hf.models.exon import Evo2ForExonClassification
from genomic_hf.models.hub import push_model
from genomic_hf.models.lora import lora_targets, speed_up_adapters
from genomic_hf.models.modeling import Evo2ForCausalLM
from genomic_hf.models.pretrained import expecting_new_head
from genomic_hf.models.quantization import import_bitsandbytes
from genomic_hf.models.tokenization import Evo2Tokenizer


class Evo2PeftModel(PeftModelForTokenClassification):
    """Without a `LoraConfig`: rank 16, alpha 32 and dropout 0.1 on every projection."""

    def __init__(
        self, model: Evo2ForExonClassification, peft_config: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        config = copy.deepcopy(peft_config or LoraConfig(r=16, lora_alpha=32, lora_dropout=0.1))
        config.task_type = "TOKEN_CLS"
        config.base_model_name_or_path = model.name_or_path or None
        wanted = config.target_modules
        if not isinstance(wanted, str) or wanted == "all-linear":
            blocks = model.config.blocks[: len(model.model.layers)]
            names = None if wanted is None or isinstance(wanted, str) else sorted(wanted)
            config.target_modules = set(lora_targets(blocks, names))
            # Stock PEFT may load more blocks than were trained, and must leave those alone.
            if config.layers_to_transform is None and not any(map(_has_index, names or ())):
                config.layers_to_transform = list(range(len(blocks)))
        if kwargs.get("autocast_adapter_dtype", True):
            model.classifier.float()  # PEFT upcasts the adapters but not the head.
        import_bitsandbytes()
        super().__init__(model, config, *args, **kwargs)
        speed_up_adapters(self)

    @classmethod
    def from_pretrained(cls, model: Any, model_id: Any = None, **kwargs: Any) -> Evo2PeftModel:
        """Load from a folder or Hub id alone, which finds the base, or from `(base, model_id)`.

        Without a base, `base_model=` says where it now is, and other options (`dtype`,
        `quantize`, `fp8`, `device_map`) go to the base's `from_pretrained`.
        """
        hub = {option: kwargs.pop(option) for option in sources.HUB_OPTIONS if option in kwargs}
        folder = sources.model_folder(model if model_id is None else model_id, **hub)
        if not sources.is_adapter(folder):
            raise InputError(f"{folder} is not an adapter: it has no adapter_config.json.")
        sources.stored_config(folder)
        stored = Evo2Config.from_pretrained(folder)
        if model_id is None:
            own: dict[str, Any] = {
                key: kwargs.pop(key) for key in ("is_trainable", "adapter_name") if key in kwargs
            }
            hub.pop("revision", None)
            base = kwargs.pop("base_model", None) or sources.base_of(folder)
            kwargs |= {"exon_layer": stored.exon_layer, "fp8": kwargs.get("fp8") or stored.fp8}
            with expecting_new_head():
                model = Evo2ForExonClassification.from_pretrained(base, **hub, **kwargs)
            kwargs = own
        sources.check_same_base(stored.base_fingerprint, model, folder)
        model.classifier.float()
        loaded = _load_weights(model, folder, **kwargs)
        loaded.__class__ = cls  # PEFT builds its own class for the task, which is our parent.
        model.config.update({key: getattr(stored, key) for key in ("exon_layer", *TRAINED_FIELDS)})
        return loaded

    def save_pretrained(self, save_directory: str, *args: Any, **kwargs: Any) -> None:
        kwargs.setdefault("save_embedding_layers", False)  # "auto" would ask the Hub.
        super().save_pretrained(str(save_directory), *args, **kwargs)
        if kwargs.get("is_main_process", True):
            config = copy.deepcopy(self.config)
            vars(config).pop("quantization_config", None)
            config.save_pretrained(save_directory)
            Evo2Tokenizer().save_pretrained(save_directory)
            folder = Path(save_directory)
            write_text(folder / "README.md", model_card(folder))

    def create_or_update_model_card(self, output_dir: str) -> None:
        """`save_pretrained` writes our card in place of PEFT's template."""

    def merge_and_unload(self, **kwargs: Any) -> Evo2ForExonClassification:
        """A standalone model with the LoRA update folded into its weights."""
        if self.config.fp8_scales and self.config.fp8 != "off":
            warnings.warn(
                "A merged update is rounded to FP8 with its projection, so the merged model "
                "differs from this one. Evaluate it again.",
                stacklevel=2,
            )
        merged = self.base_model.merge_and_unload(**kwargs)
        merged.config.release = None
        return merged

    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        """Upload weights, configs and the card. Options are those of `genomic-hf push`."""
        return push_model(self, repo_id, **options)


def load_adapter_into(model_class: Any, folder: Path, **options: Any) -> nn.Module:
    """What `from_pretrained` of a plain model class gives for an adapter's folder."""
    config = options.pop("config", None)  # The Auto classes move `fp8=` into it.
    if getattr(config, "fp8", "auto") != "auto":
        options.setdefault("fp8", config.fp8)
    for_exons = sources.is_exon_model(folder)
    if not issubclass(model_class, Evo2ForExonClassification if for_exons else Evo2ForCausalLM):
        kind = "an exon" if for_exons else "a next-base"
        raise InputError(f"{folder} is {kind} adapter, which {model_class.__name__} cannot use.")
    if for_exons:
        return Evo2PeftModel.from_pretrained(folder, **options).get_base_model()
    stored = sources.stored_config(folder) if (folder / "config.json").is_file() else {}
    options["fp8"] = options.get("fp8") or stored.get("fp8")
    base = model_class.from_pretrained(
        options.pop("base_model", None) or sources.base_of(folder), **options
    )
    sources.check_same_base(stored.get("base_fingerprint"), base, folder)
    return _load_weights(base, folder).get_base_model()


def _load_weights(model: nn.Module, folder: Path, **options: Any) -> Any:
    if not (folder / "adapter_model.safetensors").is_file():
        raise InputError(f"{folder} has no adapter_model.safetensors.")
    import_bitsandbytes()
    try:
        with torch.random.fork_rng(devices=[]):
            loaded = PeftModel.from_pretrained(
                model, str(folder), strict_adapter_check="error", **options
            )
    except SafetensorError as error:
        raise InputError(f"The weights in {folder} are cut short or damaged: {error}") from None
    speed_up_adapters(loaded)
    return loaded


def _has_index(name: str) -> bool:
    return bool(re.search(r"[0-9]", name))
