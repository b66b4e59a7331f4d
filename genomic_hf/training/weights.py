"""Read and write the trained weights alone, whole, whether or not ZeRO-3 has sharded them."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, distributed, nn

from genomic_hf.common.ranks import is_main, world_size
from genomic_hf.hub.stored import StoredModel


def trained_weights(trainer: Any) -> dict[str, Tensor]:
    """Copies on the host, on the ranks that save. Every rank must call this."""
    return _on_host(trainer, lambda parameter: parameter.requires_grad)


def weights_to_save(trainer: Any) -> dict[str, Tensor]:
    """As `trained_weights`, with the buffers, and frozen weights too unless it is an adapter."""
    is_adapter = hasattr(trainer.model, "peft_config")
    weights = _on_host(trainer, lambda parameter: parameter.requires_grad or not is_adapter)
    return weights | {name: value.cpu() for name, value in trainer.model.named_buffers()}


@torch.no_grad()
def load_trained_weights(trainer: Any, weights: dict[str, Tensor]) -> None:
    """The main rank's `weights` go to all ranks, which must all call this."""
    for name, parameter in _settled(trainer).named_parameters():
        if parameter.requires_grad:
            with _whole(parameter, modifier_rank=0):
                if is_main():
                    parameter.copy_(weights[name])
                if world_size() > 1 and not hasattr(parameter, "ds_id"):
                    distributed.broadcast(parameter, 0)


def saved_weights(model: nn.Module, stored: StoredModel) -> dict[str, Tensor]:
    """What a saved folder holds, under the names that `model` has for it, if any."""
    own_names = {saved_name(name): name for name, _ in model.named_parameters()}
    weights: dict[str, Tensor] = {}
    for path in stored.weight_files():
        weights |= {own_names.get(key, key): value for key, value in load_file(path).items()}
    return weights


def saved_name(name: str) -> str:
    """PEFT saves a weight without its adapter's name."""
    return re.sub(r"(\.modules_to_save)?\.default(?=\.|$)", "", name)


def _on_host(trainer: Any, is_wanted: Callable[[Tensor], bool]) -> dict[str, Tensor]:
    weights = {}
    for name, parameter in _settled(trainer).named_parameters():
        if is_wanted(parameter):
            with _whole(parameter):
                if trainer.args.should_save:
                    weights[name] = parameter.detach().to("cpu", copy=True)
    return weights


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
