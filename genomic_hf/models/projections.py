"""Run a block's projections together where nothing else needs to see them called."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from genomic_hf.common import patches
from genomic_hf.ops.dispatch import uses_kernel
from genomic_hf.ops.pointwise import Source


def project(
    layers: Sequence[Any], x: Tensor, implementation: str, source: Source | None = None
) -> list[Tensor]:
    """Each layer's output for `x`. LoRA layers on plain weights then read `x` once."""
    settings = [_shared_settings(layer, x) for layer in layers]
    if settings[0] is None or any(each != settings[0] for each in settings):
        return [layer(x) for layer in layers]
    name, rank, scaling, p = settings[0]
    if not uses_kernel("LoRA", implementation, x, x.shape[-1], rank, len(layers)):
        return [layer(x) for layer in layers]
    from genomic_hf.ops.triton.lora import lora_linears

    weights = [
        (
            each.base_layer.weight,
            each.base_layer.bias,
            each.lora_A[name].weight,
            each.lora_B[name].weight,
        )
        for each in layers
    ]
    with torch.autocast(x.device.type, enabled=False):
        return lora_linears(x, weights, scaling, p, source)


def only_adapter(layer: Any) -> str | None:
    """The name of a LoRA layer's one adapter, if that simply adds onto the base layer."""
    names = list(layer.lora_A.keys())
    is_simple = len(names) == 1 and layer.active_adapters == names and not layer.lora_variant
    return names[0] if is_simple and not (layer.merged or layer.disable_adapters) else None


def dropout_of(layer: Any, name: str) -> float:
    dropout = layer.lora_dropout[name]
    return getattr(dropout, "p", 0.0) if dropout.training else 0.0


def _shared_settings(layer: Any, x: Tensor) -> tuple[str, int, float, float] | None:
    if not hasattr(layer, "lora_A") or (name := only_adapter(layer)) is None:
        return None
    base, a, b = layer.base_layer, layer.lora_A[name], layer.lora_B[name]
    if type(base) is not nn.Linear or b.bias is not None or base.weight.dtype != x.dtype:
        return None
    if any(map(patches.is_watched, (layer, base, a, b))) or dropout_of(layer, name) == 1:
        return None
    if any(parameter.requires_grad for parameter in base.parameters()):
        return None
    kind = x.device.type
    if (
        kind != "meta"
        and torch.is_autocast_enabled(kind)
        and torch.get_autocast_dtype(kind) != x.dtype
    ):
        return None
    return name, layer.r[name], layer.scaling[name], dropout_of(layer, name)
