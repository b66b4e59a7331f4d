"""Divide by the root mean square plus `eps`, which Evo 2 keeps outside the root."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor


def normalize_naive(x: Tensor, eps: float = 1e-6) -> Tensor:
    return x * (_rms(x) + eps).reciprocal().to(x.dtype)


def normalize(x: Tensor, eps: float = 1e-6) -> Tensor:
    """The same values, with a backward pass that reads the activations half as often."""
    return normalize_naive(x, eps) if torch.compiler.is_compiling() else _Normalize.apply(x, eps)


def _rms(x: Tensor) -> Tensor:
    wide = torch.promote_types(x.dtype, torch.float32)
    return torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=wide) * x.shape[-1] ** -0.5


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, eps: float) -> Tensor:
        rms = _rms(x)
        y = x * (rms + eps).reciprocal().to(x.dtype)
        ctx.save_for_backward(y, rms)
        ctx.eps = eps
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        y, rms = ctx.saved_tensors
        along = (gradient * y).mean(-1, keepdim=True) * torch.where(rms > 0, 1 + ctx.eps / rms, 0)
        result = torch.addcmul(gradient, y, along.to(y.dtype), value=-1)
        return result.mul_((rms + ctx.eps).reciprocal().to(y.dtype)), None
