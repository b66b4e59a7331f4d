"""Which projections LoRA adapts, and a leaner forward pass for PEFT's layers."""

from __future__ import annotations

from collections.abc import Sequence
from types import MethodType
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn
from torch.nn import functional as F

from genomic_hf.errors import InputError
from genomic_hf.ops.dropout import dropout_linear

_MLP = ("gate_proj", "up_proj", "down_proj")
_ATTENTION = ("q_proj", "k_proj", "v_proj", "out_proj", *_MLP)
_HYENA = ("in_proj", "out_proj", *_MLP)


def lora_targets(blocks: Sequence[str], wanted: Sequence[str] | None) -> list[str]:
    """The projections to adapt in these blocks. PEFT would ignore a name that matches nothing."""
    paths = [
        f"model.layers.{index}.{'mlp' if name in _MLP else 'mixer'}.{name}"
        for index, kind in enumerate(blocks)
        for name in (_ATTENTION if kind == "attention" else _HYENA)
    ]
    present = sorted({path.rpartition(".")[2] for path in paths})
    if wanted is None or list(wanted) == ["all-linear"]:
        return present
    unmatched = [n for n in wanted if not any(f".{path}".endswith(f".{n}") for path in paths)]
    if unmatched or not wanted:
        raise InputError(
            f"The LoRA target {', '.join(unmatched)} matches nothing in the blocks that run. "
            f"Choose from {', '.join(present)}."
        )
    return list(wanted)


def speed_up_adapters(model: nn.Module) -> None:
    """PEFT saves a float32 copy and a mask of the input for each projection; here they share it."""
    for layer in model.modules():
        if isinstance(layer, LoraLayer) and len(layer.lora_A) == 1 and not layer.lora_variant:
            layer.forward = MethodType(_adapted, layer)
            for factor in (*layer.lora_A.values(), *layer.lora_B.values()):
                factor.forward = MethodType(_factor, factor)


def _adapted(self: Any, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    name = next(iter(self.lora_A), "")
    plain = self.active_adapters == [name] and not (self.merged or self.disable_adapters)
    # Outside training, a wider adapter keeps its precision, as it does in stock PEFT.
    if (
        args
        or kwargs
        or not plain
        or not (self.training or x.dtype == self.lora_A[name].weight.dtype)
    ):
        return type(self).forward(self, x, *args, **kwargs)
    if not (self.training or torch.is_grad_enabled()) and _folds_cheaply(self, name, x):
        weight = self.base_layer.weight + self.get_delta_weight(name)
        return F.linear(x, weight, self.base_layer.bias)
    dropout = self.lora_dropout[name]
    # The factors are called as modules, since that is when ZeRO-3 gathers their weights.
    low_rank = self.lora_A[name](x, getattr(dropout, "p", 0) if dropout.training else 0)
    return self.base_layer(x) + self.lora_B[name](low_rank * self.scaling[name])


def _folds_cheaply(layer: Any, name: str, x: Tensor) -> bool:
    """With more rows than inputs, one matmul with the summed weight beats three.

    Only float32 holds the sum without losing the update, and ZeRO-3's weights are not whole here.
    """
    base, factor = layer.base_layer, layer.lora_B[name]
    whole = type(base) is nn.Linear and factor.bias is None and not hasattr(factor.weight, "ds_id")
    exact = x.dtype == torch.float32 and not torch.is_autocast_enabled(x.device.type)
    return whole and exact and x.numel() > base.in_features**2


def _factor(self: Any, x: Tensor, p: float = 0) -> Tensor:
    if p and not torch.compiler.is_compiling():
        return dropout_linear(x, self.weight, p)
    bias = None if self.bias is None else self.bias.to(x.dtype)
    return F.linear(F.dropout(x, p) if p else x, self.weight.to(x.dtype), bias)
