"""The MLP's gate product and the rotary turn, in their plain forms."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F


class Source(NamedTuple):
    """How a tensor was made: by a norm from its input and weight, or as a gate product."""

    first: Tensor
    second: Tensor
    eps: float | None = None  # None for a product
    with_gelu: bool = False

    def tensors(self) -> tuple[Tensor, Tensor]:
        return self.first.detach().contiguous(), self.second.detach().contiguous()


def gate_product(gate: Tensor, up: Tensor, with_gelu: bool) -> Tensor:
    return (F.gelu(gate) if with_gelu else gate) * up


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    cos, sin = cos.to(x.dtype), sin.to(x.dtype)
    halves = (first * cos).addcmul(second, -sin), (second * cos).addcmul(first, sin)
    return torch.cat(halves, dim=-1)
