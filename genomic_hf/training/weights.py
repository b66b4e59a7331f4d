"""Read and write the trained weights alone, whole, whether or not ZeRO-3 has sharded them."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn


def trained_weights(model: nn.Module) -> dict[str, Tensor]:
    """Copies on the host. Every rank must call this."""
    weights = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            with _whole(parameter):
                weights[name] = parameter.detach().to("cpu", copy=True)
    return weights


@torch.no_grad()
def load_trained_weights(model: nn.Module, weights: dict[str, Tensor]) -> None:
    for name, value in weights.items():
        parameter = model.get_parameter(name)
        with _whole(parameter, modifier_rank=0):
            parameter.copy_(value)


def _whole(parameter: Tensor, modifier_rank: int | None = None) -> AbstractContextManager:
    if not hasattr(parameter, "ds_id"):
        return nullcontext()
    from deepspeed import zero

    return zero.GatheredParameters([parameter], modifier_rank=modifier_rank)
