"""int8 and NF4 weights through bitsandbytes."""

from __future__ import annotations

import logging
import sys
from importlib import import_module
from importlib.util import find_spec
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from transformers import BitsAndBytesConfig

from genomic_hf.errors import InputError, note
from genomic_hf.models.configuration import Evo2Config

_NF4_BLOCK = 64
_WIDTH_READERS = ("in_proj", "q_proj", "k_proj", "v_proj", "out_proj", "gate_proj", "up_proj")


def import_bitsandbytes() -> None:
    """PEFT imports it if present, and on some CPUs it then asks the Hub for a kernel.

    That kernel has no gradient and is never used here, so this import goes first, without it.
    """
    if "bitsandbytes" in sys.modules or find_spec("bitsandbytes") is None:
        return
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    modules: dict[str, Any] = sys.modules
    kernels, modules["kernels"] = modules.get("kernels"), None
    try:
        import_module("bitsandbytes")
    finally:
        del modules["kernels"]
        modules.update({"kernels": kernels} if kernels else {})


def check_quantize(quantize: str | None) -> None:
    if quantize not in (None, "int8", "nf4"):
        raise InputError(f"--quantize must be int8 or nf4, not {quantize!r}.")
    if quantize and find_spec("bitsandbytes") is None:
        raise InputError("--quantize needs bitsandbytes: install the `quantize` extra.")


def quantization_config(quantize: str, dtype: torch.dtype) -> BitsAndBytesConfig:
    check_quantize(quantize)
    import_bitsandbytes()
    if quantize == "int8":
        return BitsAndBytesConfig(load_in_8bit=True)
    return BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
    )


def unquantized_modules(config: Evo2Config, four_bit: bool) -> list[str]:
    fp8_blocks = (config.fp8_scales or {}) if config.fp8 != "off" else {}
    names = ["lm_head", "classifier", *(f"layers.{index}.mixer.in_proj" for index in fp8_blocks)]
    inputs = dict.fromkeys(_WIDTH_READERS, config.hidden_size) | {
        "down_proj": config.intermediate_size
    }
    # Its CPU kernel applies the wrong scales to such rows. No release has any.
    if ragged := [name for name, size in inputs.items() if four_bit and size % _NF4_BLOCK]:
        note(f"Not quantising {', '.join(ragged)}: NF4 needs inputs in multiples of {_NF4_BLOCK}.")
    return names + ragged


def adapt_quantized_layers(model: nn.Module) -> None:
    import bitsandbytes as bnb

    for module in model.modules():
        if isinstance(module, bnb.nn.Linear4bit):
            # Otherwise one evaluation pass repacks the weight for a kernel with no gradient.
            module.support_avx512bf16_for_cpu = False
        elif isinstance(module, bnb.nn.Linear8bitLt):
            module.forward = MethodType(_row_scaled_int8, module)


def _row_scaled_int8(self: Any, x: Tensor) -> Tensor:
    """bitsandbytes casts inputs to float16, which Evo 2's late activations overflow."""
    import bitsandbytes as bnb

    self.state.is_training = self.training
    if self.weight.CB is not None:
        self.init_8bit_state()
    norm = torch.linalg.vector_norm(x.detach(), dim=-1, keepdim=True, dtype=torch.float32)
    scale = torch.exp2((norm * x.shape[-1] ** -0.5).clamp(min=1e-30).log2().ceil()).to(x.dtype)
    y = bnb.matmul(x / scale, self.weight, state=self.state) * scale
    return y if self.bias is None else y + self.bias.to(y.dtype)
