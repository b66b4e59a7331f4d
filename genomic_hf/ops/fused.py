"""The operators as the layers call them: each takes its kernels where they serve."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from genomic_hf.ops import dropout, fp8, pointwise
from genomic_hf.ops import hyena as plain_hyena
from genomic_hf.ops.dispatch import plain_only, uses_kernel
from genomic_hf.ops.hyena import Filters
from genomic_hf.ops.norm import normalize

# Larger ones do not fit a kernel's registers or shared memory. No release has any.
_MOST_TAPS, _MOST_GROUP_BYTES, _MOST_MODES, _WIDEST_ROW = 128, 64, 32, 1 << 15


def hyena(projected: Tensor, filters: Filters, implementation: str) -> Tensor:
    channels = filters.short.shape[1]
    if filters.taps is not None:
        groups, count = filters.taps.shape
        name = "short filter" if count <= 16 else "medium filter"
        group_bytes = channels // groups * projected.element_size()
        fits = count <= 16 or (count <= _MOST_TAPS and group_bytes <= _MOST_GROUP_BYTES)
    else:
        assert filters.residues is not None
        name, groups, count = "long filter", channels, filters.residues.shape[1]
        fits = count <= _MOST_MODES
    if not fits or _any_trained(*filters):
        plain_only(name)
    elif uses_kernel(name, implementation, projected, channels, groups, count):
        from genomic_hf.ops.triton.hyena import hyena as kernel

        return kernel(projected, filters)
    return plain_hyena.hyena(projected, filters)


def add_norm(
    x: Tensor, update: Tensor | None, weight: Tensor, eps: float, implementation: str
) -> tuple[Tensor, Tensor]:
    """`x + update`, and its norm."""
    is_uniform = x.dtype == weight.dtype and (update is None or update.dtype == x.dtype)
    if not is_uniform or _any_trained(weight) or x.shape[-1] > _WIDEST_ROW:
        plain_only("norm")
    elif uses_kernel("norm", implementation, x, x.shape[-1]):
        from genomic_hf.ops.triton.norm import add_norm as kernel

        return kernel(x, update, weight, eps)
    total = x if update is None else x + update
    return total, normalize(total, eps) * weight


def gate_product(gate: Tensor, up: Tensor, with_gelu: bool, implementation: str) -> Tensor:
    if gate.dtype == up.dtype and uses_kernel("gate", implementation, gate, gate.shape[-1]):
        from genomic_hf.ops.triton.pointwise import gate_product as kernel

        return kernel(gate, up, with_gelu)
    return pointwise.gate_product(gate, up, with_gelu)


def rotate(x: Tensor, cos: Tensor, sin: Tensor, implementation: str) -> Tensor:
    if uses_kernel("rotary", implementation, x, *x.shape[2:]):
        from genomic_hf.ops.triton.pointwise import rotate as kernel

        return kernel(x, cos, sin)
    return pointwise.rotate(x, cos, sin)


def dropout_linear(x: Tensor, weight: Tensor, p: float, implementation: str) -> Tensor:
    if uses_kernel("LoRA", implementation, x, x.shape[-1], weight.shape[0], 1):
        from genomic_hf.ops.triton.lora import dropout_linear as kernel

        return kernel(x, weight, p)
    if torch.compiler.is_compiling():
        return torch.nn.functional.dropout(x, p) @ weight.to(x.dtype).t()
    return dropout.dropout_linear(x, weight, p)


def fp8_cast(x: Tensor, implementation: str) -> Any:
    """The function that scales tensors like `x` and rounds them to e4m3."""
    if uses_kernel("FP8 cast", implementation, x, x.shape[-1]):
        from genomic_hf.ops.triton.pointwise import to_e4m3

        return to_e4m3
    return fp8.to_e4m3


def _any_trained(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)
