"""A linear layer on dropped-out input that saves neither the mask nor the masked copy.

A mask is a stretch, at a random offset, of one long Bernoulli sequence. Drawing fresh masks would
cost a small model a fifth of its step on a CPU.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

_PERIOD = 1_048_573  # prime, so that no row length lines up with it
_pools: dict[tuple[float, torch.dtype, torch.device], Tensor] = {}


def dropout_linear(x: Tensor, weight: Tensor, p: float) -> Tensor:
    """`F.linear(F.dropout(x, p), weight)`, in the dtype of `x`."""
    return _DropoutLinear.apply(x, weight, p, new_offset()) / (1 - p)


def new_offset() -> int:
    return int(torch.randint(_PERIOD, (), device="cpu"))


def _mask(like: Tensor, p: float, offset: int) -> Tensor:
    key, needed = (p, like.dtype, like.device), like.numel() + _PERIOD
    if key not in _pools or len(_pools[key]) < needed:
        order = torch.randperm(_PERIOD, generator=torch.Generator().manual_seed(0), device="cpu")
        _pools[key] = (order >= p * _PERIOD).to(like).repeat(-(-needed // _PERIOD))
    return _pools[key][offset : offset + like.numel()].view(like.shape)


class _DropoutLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, p: float, offset: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.draw = p, offset
        return (x * _mask(x, p, offset)) @ weight.to(x.dtype).t()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, None, None]:
        x, weight = ctx.saved_tensors
        mask, gradient = _mask(x, *ctx.draw), gradient.to(x.dtype)
        weight_gradient = gradient.flatten(0, -2).t() @ (x * mask).flatten(0, -2)
        x_gradient = (gradient @ weight.to(x.dtype)).mul_(mask) if ctx.needs_input_grad[0] else None
        return x_gradient, weight_gradient.to(weight.dtype), None, None
