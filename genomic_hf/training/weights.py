"""Read and write the trained weights alone, whole, whether or not ZeRO-3 has sharded them."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn


def trained_weights(trainer: Any) -> dict[str, Tensor]:
    """Copies on the host. Every rank must call this."""
    weights = {}
    for name, parameter in _settled(trainer).named_parameters():
        if parameter.requires_grad:
            with _whole(parameter):
                weights[name] = parameter.detach().to("cpu", copy=True)
    return weights


@torch.no_grad()
def load_trained_weights(trainer: Any, weights: dict[str, Tensor]) -> None:
    model = _settled(trainer)
    for name, value in weights.items():
        parameter = model.get_parameter(name)
        with _whole(parameter, modifier_rank=0):
            parameter.copy_(value)


def _settled(trainer: Any) -> nn.Module:
    """After a forward pass alone, ZeRO-3 still has fetches under way for the backward pass."""
    if trainer.deepspeed is not None and trainer.args.zero_stage == 3:
        trainer.deepspeed.empty_partition_cache()
    return trainer.model


def _whole(parameter: Tensor, modifier_rank: int | None = None) -> AbstractContextManager:
    if not hasattr(parameter, "ds_id"):
        return nullcontext()
    from deepspeed import zero

    return zero.GatheredParameters([parameter], modifier_rank=modifier_rank)
