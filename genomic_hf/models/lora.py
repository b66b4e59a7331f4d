"""Which projections LoRA adapts, and a leaner forward pass for PEFT's layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from genomic_hf.common import patches
from genomic_hf.common.errors import InputError
from genomic_hf.models.heads import HEAD
from genomic_hf.models.projections import dropout_of, only_adapter
from genomic_hf.ops import fused

DEFAULT_LORA = {"r": 16, "lora_alpha": 32, "lora_dropout": 0.1}
_MLP = ("gate_proj", "up_proj", "down_proj")
_ATTENTION = ("q_proj", "k_proj", "v_proj", "out_proj", *_MLP)
_HYENA = ("in_proj", "out_proj", *_MLP)
PROJECTIONS = sorted({*_ATTENTION, *_HYENA})


def matching_targets(blocks: Sequence[str], names: Sequence[str]) -> list[str]:
    """Those of `names` that PEFT would find in these blocks."""
    paths = [
        f".model.layers.{index}.{'mlp' if name in _MLP else 'mixer'}.{name}"
        for index, kind in enumerate(blocks)
        for name in (_ATTENTION if kind == "attention" else _HYENA)
    ]
    return [name for name in names if any(path.endswith(f".{name}") for path in paths)]


def lora_targets(blocks: Sequence[str], wanted: Sequence[str] | None) -> list[str]:
    """The projections to adapt in these blocks. PEFT would ignore a name that matches nothing."""
    present = matching_targets(blocks, PROJECTIONS)
    if wanted is None or list(wanted) == ["all-linear"]:
        return present
    unmatched = sorted(set(wanted) - set(matching_targets(blocks, wanted)))
    if unmatched or not wanted:
        raise InputError(
            f"The LoRA target {', '.join(unmatched)} matches nothing in the blocks that run. "
            f"Choose from {', '.join(present)}."
        )
    return list(wanted)


def train_new_head(model: Any, config: Any) -> None:
    """PEFT trains and saves a head only for some task types, and would leave a new one random."""
    is_new = getattr(getattr(model, HEAD, None), "is_new", False)
    if is_new and hasattr(config, "modules_to_save") and not config.inference_mode:
        config.modules_to_save = list(dict.fromkeys([*(config.modules_to_save or ()), HEAD]))


def speed_up_adapters(model: nn.Module) -> None:
    """PEFT saves a float32 copy and a mask of the input for each projection; here they share it."""
    from peft.tuners.lora import LoraLayer

    for layer in model.modules():
        if isinstance(layer, LoraLayer) and len(layer.lora_A) == 1 and not layer.lora_variant:
            patches.replace_forward(layer, _adapted)
            for factor in (*layer.lora_A.values(), *layer.lora_B.values()):
                patches.replace_forward(factor, _factor)


def _adapted(self: Any, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    name = only_adapter(self)
    if args or kwargs or name is None:
        return type(self).forward(self, x, *args, **kwargs)
    # Outside training, a wider adapter keeps its precision off a GPU, as it does in stock PEFT.
    if not (self.training or x.is_cuda or x.dtype == self.lora_A[name].weight.dtype):
        return type(self).forward(self, x)
    p = dropout_of(self, name)
    if not p and _folds_cheaply(self, name, x):
        weight = self.base_layer.weight + self.get_delta_weight(name)
        return F.linear(x, weight, self.base_layer.bias)
    # The factors are called as modules, since that is when ZeRO-3 gathers their weights.
    low_rank = self.lora_A[name](x, p, getattr(self.base_layer, "ops_implementation", "auto"))
    return self.lora_B[name](low_rank * self.scaling[name], onto=self.base_layer(x))


def _folds_cheaply(layer: Any, name: str, x: Tensor) -> bool:
    """With more rows than inputs, one matmul with the summed weight beats three.

    Only float32 holds the sum without losing the update, and ZeRO-3's weights are not whole here.
    """
    base, factor = layer.base_layer, layer.lora_B[name]
    whole = type(base) is nn.Linear and factor.bias is None and not hasattr(factor.weight, "ds_id")
    whole = whole and not patches.is_watched(base)
    exact = x.dtype == torch.float32 and not torch.is_autocast_enabled(x.device.type)
    # In training, the sum needs the gradient of the whole weight, which pays only if it is small.
    is_narrow = min(base.weight.shape) <= 4 * factor.in_features or not torch.is_grad_enabled()
    return whole and exact and is_narrow and x.numel() > base.in_features**2


def _factor(
    self: Any, x: Tensor, p: float = 0, implementation: str = "plain", onto: Tensor | None = None
) -> Tensor:
    if p:
        return fused.dropout_linear(x, self.weight, p, implementation)
    weight = self.weight.to(x.dtype)
    if onto is not None and self.bias is None and onto.is_cuda and onto.dtype == x.dtype:
        weight = weight.clone()  # ZeRO-3 releases its own, and any view of it.
        return torch.addmm(onto.flatten(0, -2), x.flatten(0, -2), weight.t()).view(onto.shape)
    y = F.linear(x, weight, None if self.bias is None else self.bias.to(x.dtype))
    return y if onto is None else onto + y
