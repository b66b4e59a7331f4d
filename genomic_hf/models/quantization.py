"""int8 and NF4 weights through bitsandbytes."""

from __future__ import annotations

import copy
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn
from transformers import BitsAndBytesConfig

from genomic_hf.architecture.configuration import Evo2Config
from genomic_hf.common import patches
from genomic_hf.common.errors import InputError, note

_NF4_BLOCK = 64
_WIDTH_READERS = ("in_proj", "q_proj", "k_proj", "v_proj", "out_proj", "gate_proj", "up_proj")


def check_quantize(quantize: str | None) -> None:
    if quantize not in (None, "int8", "nf4"):
        raise InputError(f"--quantize must be int8 or nf4, not {quantize!r}.")
    if quantize and find_spec("bitsandbytes") is None:
        raise InputError("--quantize needs bitsandbytes: install the `quantize` extra.")


def add_settings(options: dict[str, Any], quantize: str | None, config: Evo2Config) -> None:
    """Put `quantize`, or the caller's own config, into the options of `from_pretrained`."""
    if quantize and options.get("quantization_config") is not None:
        raise InputError("Give either quantize or quantization_config.")
    if quantize:
        dtype = options["dtype"] if isinstance(options.get("dtype"), torch.dtype) else config.dtype
        options["quantization_config"] = _settings(quantize, dtype)
    if options.get("quantization_config") is not None:
        patches.import_bitsandbytes()
        options["quantization_config"] = settings = copy.deepcopy(options["quantization_config"])
        skipped = getattr(settings, "llm_int8_skip_modules", None) or []
        four_bit = getattr(settings, "load_in_4bit", False)
        settings.llm_int8_skip_modules = skipped + _unquantized_modules(config, four_bit)


def kind_of(model: Any) -> str | None:
    if getattr(model, "is_loaded_in_8bit", False):
        return "int8"
    return "nf4" if getattr(model, "is_loaded_in_4bit", False) else None


def _settings(quantize: str, dtype: torch.dtype) -> BitsAndBytesConfig:
    check_quantize(quantize)
    if quantize == "int8":
        return BitsAndBytesConfig(load_in_8bit=True)
    return BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
    )


def _unquantized_modules(config: Evo2Config, four_bit: bool) -> list[str]:
    fp8_blocks = (config.fp8_scales or {}) if config.fp8 != "off" else {}
    names = ["lm_head", *(f"layers.{index}.mixer.in_proj" for index in fp8_blocks)]
    inputs = dict.fromkeys(_WIDTH_READERS, config.hidden_size) | {
        "down_proj": config.intermediate_size
    }
    # Its CPU kernel applies the wrong scales to such rows. No release has any.
    if ragged := [name for name, size in inputs.items() if four_bit and size % _NF4_BLOCK]:
        note(f"Not quantising {', '.join(ragged)}: NF4 needs inputs in multiples of {_NF4_BLOCK}.")
    return names + ragged


def adapt_layers(model: nn.Module) -> None:
    if not kind_of(model):
        return
    import bitsandbytes as bnb

    # It says this at every call, and `_row_scaled_int8` makes the cast safe.
    patches.drop_logs("bitsandbytes.autograd._functions", "inputs will be cast")
    for module in model.modules():
        if isinstance(module, bnb.nn.Linear4bit):
            patches.keep_nf4_trainable(module)
            patches.replace_forward(module, _checked_nf4)
        elif isinstance(module, bnb.nn.Linear8bitLt):
            patches.replace_forward(module, _row_scaled_int8)


def _checked_nf4(self: Any, x: Tensor) -> Tensor:
    _require_same_device(x, self.weight)
    return type(self).forward(self, x)


def _require_same_device(x: Tensor, weight: Tensor) -> None:
    """bitsandbytes would read the host's address on the GPU."""
    if x.device != weight.device:
        raise InputError(
            f"The input is on {x.device}, and the quantised model on {weight.device}. Move it "
            "with `.to(model.device)`."
        )


def _row_scaled_int8(self: Any, x: Tensor) -> Tensor:
    """bitsandbytes casts inputs to float16, which Evo 2's late activations overflow."""
    import bitsandbytes as bnb

    _require_same_device(x, self.weight)
    self.state.is_training = self.training
    if self.weight.CB is not None:
        self.init_8bit_state()
    norm = torch.linalg.vector_norm(x.detach(), dim=-1, keepdim=True, dtype=torch.float32)
    scale = torch.exp2((norm * x.shape[-1] ** -0.5).clamp(min=1e-30).log2().ceil()).to(x.dtype)
    y = bnb.matmul(x / scale, self.weight, state=self.state) * scale
    return y if self.bias is None else y + self.bias.to(y.dtype)
