"""The base class of the Evo 2 models: loading by name, strictly."""

from __future__ import annotations

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel

from genomic_hf.errors import InputError, some
from genomic_hf.models import quantization, sources
from genomic_hf.models.configuration import Evo2Config
from genomic_hf.models.fingerprint import weights_fingerprint
from genomic_hf.models.initialization import initialize
from genomic_hf.ops.fp8 import choose_fp8_backend

_CONFIG_OPTIONS = ("exon_layer", "fp8")


class Evo2PreTrainedModel(PreTrainedModel):
    config_class = Evo2Config
    base_model_prefix = "model"
    supports_gradient_checkpointing = True
    _no_split_modules = ["Evo2Block"]
    _supports_sdpa = True
    _supports_flash_attn = True
    _is_stateful = True
    _keep_in_fp32_modules_strict = ["log_poles", "residues", "inv_freq"]

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        initialize(module, self.config)

    @classmethod
    def from_pretrained(
        cls, pretrained_model_name_or_path: Any, *args: Any, quantize: str | None = None, **kw: Any
    ) -> Any:
        """As in transformers, and also by `demo` or a release's name.

        Further options: `quantize` (`int8` or `nf4`), `fp8`, and for an exon model `exon_layer`.
        """
        name = pretrained_model_name_or_path
        hub = {option: kw.pop(option) for option in sources.HUB_OPTIONS if option in kw}
        # The Auto classes swap an adapter's name for its base's, and would then load the adapter
        # without its layer, class weight and calibration.
        swapped = kw.pop("adapter_kwargs", None) or {}
        if "_adapter_model_path" in swapped:
            name, hub["revision"] = swapped["_adapter_model_path"], swapped.get("revision")
        folder = sources.model_folder(name, **hub) / (kw.pop("subfolder", None) or "")
        if sources.is_adapter(folder):
            from genomic_hf.models.adapters import load_adapter_into

            hub.pop("revision", None)  # It names a commit of the adapter, not of its base.
            return load_adapter_into(cls, folder, quantize=quantize, **hub, **kw)
        if sources.is_head(folder):
            return cls._with_head(folder, quantize=quantize, **kw)
        if kw.pop("base_model", None):
            raise InputError(f"{name} is a whole model, so it takes no base model.")
        stored = sources.backbone_config(str(folder.resolve()))
        config = copy.deepcopy(kw.pop("config", None) or stored)
        config.fp8_scales, config.base_fingerprint = stored.fp8_scales, weights_fingerprint(folder)
        config.update({k: v for k in _CONFIG_OPTIONS if (v := kw.pop(k, None)) is not None})
        config.update({k: kw.pop(k) for k in list(kw) if k != "dtype" and k in config.to_dict()})
        _check_arithmetic(config, kw.get("dtype"))
        if quantize:
            dtype = kw["dtype"] if isinstance(kw.get("dtype"), torch.dtype) else config.dtype
            kw["quantization_config"] = quantization.quantization_config(quantize, dtype)
        if kw.get("quantization_config") is not None:
            kw["quantization_config"] = settings = copy.deepcopy(kw["quantization_config"])
            skipped = getattr(settings, "llm_int8_skip_modules", None) or []
            settings.llm_int8_skip_modules = skipped + quantization.unquantized_modules(
                config, getattr(settings, "load_in_4bit", False)
            )
        wants_report = kw.pop("output_loading_info", False)
        model, report = super().from_pretrained(
            folder, *args, config=config, output_loading_info=True, **kw
        )
        model._finish_loading(report["missing_keys"], str(name))
        return (model, report) if wants_report else model

    @classmethod
    def _with_head(cls, folder: Path, **options: Any) -> Any:
        raise InputError(f"{folder} is an exon head, which {cls.__name__} cannot use.")

    def _finish_loading(self, missing: set[str], name: str) -> None:
        if lacking := sorted(key for key in missing if not key.startswith("classifier.")):
            raise InputError(f"{name} lacks weights that this model needs: {some(lacking)}")
        self.name_or_path = self.config.name_or_path = sources.canonical_name(name)
        if getattr(self, "is_loaded_in_8bit", False) or getattr(self, "is_loaded_in_4bit", False):
            quantization.adapt_quantized_layers(self)


def _check_arithmetic(config: Evo2Config, dtype: Any) -> None:
    if dtype in (torch.float16, "float16"):
        warnings.warn("Evo 2's late activations overflow float16; prefer bfloat16.", stacklevel=3)
    if config.fp8_scales and config.fp8 == "off":
        warnings.warn("FP8 is off for a model that needs it: expect chance results.", stacklevel=3)
    elif config.fp8_scales:
        choose_fp8_backend(config.fp8, torch.device("cuda" if torch.cuda.is_available() else "cpu"))


@contextmanager
def expecting_new_head() -> Iterator[None]:
    """Hide the library's warning of missing weights; any but the head's are an error anyway."""
    logger = logging.getLogger("transformers.modeling_utils")

    def keep(record: logging.LogRecord) -> bool:
        return "LOAD REPORT" not in record.getMessage()

    logger.addFilter(keep)
    try:
        yield
    finally:
        logger.removeFilter(keep)
