"""The Hyena operator with frozen filters."""

from typing import Any

import torch
import triton
from torch import Tensor
from torch.library import custom_op

from genomic_hf.ops.hyena import Filters
from genomic_hf.ops.triton import hyena_kernels as kernels

# The best of a sweep on an H200, and within 3 % of the best on an H100.
STENCIL = {"ROWS": 4, "COLUMNS": 256, "num_warps": 1}
TOEPLITZ = {"SEGMENT": 2048, "CHUNK": 64, "num_warps": 4, "num_stages": 4}
MODAL = {"SEGMENT": 512, "COLUMNS": 256, "UNROLL": 16, "num_warps": 4}
_MOST_DIRECT_TAPS, _CARRY_BLOCK = 16, 256


def hyena(projected: Tensor, filters: Filters) -> Tensor:
    """The filters are copied into the kernels' layout, so ZeRO-3 may release its own."""
    short = filters.short.flatten(0, 1).t().clone(memory_format=torch.contiguous_format)
    channels = filters.short.shape[1]
    skip = short.new_zeros(channels) if filters.skip is None else filters.skip.clone()
    if filters.taps is None:
        assert filters.log_poles is not None and filters.residues is not None
        inner = torch.stack([filters.log_poles.t(), filters.residues.t()]).float().contiguous()
    else:
        inner = filters.taps.to(projected.dtype, copy=True).contiguous()
    return _Hyena.apply(projected.contiguous(), short, inner, skip)


class _Hyena(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, projected: Tensor, short: Tensor, inner: Tensor, skip: Tensor) -> Tensor:
        gated, convolved = _forward(projected, short, inner, skip)
        ctx.save_for_backward(projected, short, inner, skip, convolved)
        return gated

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return _backward(*ctx.saved_tensors, gradient.contiguous()), None, None, None


@custom_op("genomic_hf::hyena", mutates_args=())
def _forward(
    projected: Tensor, short: Tensor, inner: Tensor, skip: Tensor
) -> tuple[Tensor, Tensor]:
    """`inner` is (groups, taps), or log poles and residues as (2, modes, channels)."""
    z = projected.new_empty(*projected.shape[:2], len(skip))
    _stencil(kernels.gate_in, z.shape, projected, short, z, TAPS=len(short))
    y = _convolve(z, inner, skip, step=1)
    _stencil(kernels.gate_out, z.shape, projected, short, y, z, TAPS=len(short))
    return z, y


@_forward.register_fake
def _(projected: Tensor, short: Tensor, inner: Tensor, skip: Tensor) -> tuple[Tensor, Tensor]:
    z = projected.new_empty(*projected.shape[:2], skip.shape[0])
    return z, torch.empty_like(z)


@custom_op("genomic_hf::hyena_backward", mutates_args=())
def _backward(
    projected: Tensor, short: Tensor, inner: Tensor, skip: Tensor, y: Tensor, gradient: Tensor
) -> Tensor:
    d_y, d_projected = torch.empty_like(y), torch.empty_like(projected)
    _stencil(kernels.gate_out, y.shape, projected, short, gradient, d_y, TAPS=len(short))
    d_z = _convolve(d_y, inner, skip, step=-1)
    tensors = projected, short, y, gradient, d_z, d_projected
    _stencil(kernels.gates_backward, y.shape, *tensors, TAPS=len(short))
    return d_projected


@_backward.register_fake
def _(projected: Tensor, *others: Tensor) -> Tensor:
    return torch.empty_like(projected)


def _stencil(kernel: Any, shape: torch.Size, *tensors: Tensor, **constants: int) -> None:
    batch, length, channels = shape
    tiles = triton.cdiv(length, STENCIL["ROWS"]) * triton.cdiv(channels, STENCIL["COLUMNS"])
    with torch.cuda.device_of(tensors[0]):
        kernel[tiles, batch](*tensors, length, channels, **constants, **STENCIL)


def _convolve(z: Tensor, inner: Tensor, skip: Tensor, step: int) -> Tensor:
    """The inner filter with its skip term; `step=-1` runs it backwards in time."""
    y = torch.empty_like(z)
    with torch.cuda.device_of(z):
        if inner.dim() == 3:
            _long_filter(z, inner[0], inner[1], skip, y, step)
        elif inner.shape[1] > _MOST_DIRECT_TAPS:
            _medium_filter(z, inner, skip, y, step)
        else:
            taps = inner.t().float().repeat_interleave(len(skip) // len(inner), 1).contiguous()
            taps[0] += skip
            _stencil(kernels.direct_filter, z.shape, z, taps, y, TAPS=len(taps), STEP=step)
    return y


def _medium_filter(z: Tensor, taps: Tensor, skip: Tensor, y: Tensor, step: int) -> None:
    (batch, length, channels), (groups, count) = z.shape, taps.shape
    width = channels // groups
    padded = max(triton.next_power_of_2(width), 16)
    kernels.toeplitz_filter[groups, triton.cdiv(length, TOEPLITZ["SEGMENT"]), batch](
        z, taps, skip, y, length, channels, count, width, padded, step, **TOEPLITZ
    )


def _long_filter(
    z: Tensor, poles: Tensor, residues: Tensor, skip: Tensor, y: Tensor, step: int
) -> None:
    batch, length, channels = z.shape
    segments, modes = triton.cdiv(length, MODAL["SEGMENT"]), len(poles)
    states = poles.new_empty(batch, segments, modes, channels)
    run = kernels.recurrence[triton.cdiv(channels, MODAL["COLUMNS"]), segments, batch]
    shared = z, poles, residues, skip, states, y, length, channels, modes, step
    run(*shared, False, **MODAL)
    kernels.carry_states[triton.cdiv(poles.numel(), _CARRY_BLOCK), batch](
        states, poles, segments, poles.numel(), MODAL["SEGMENT"], _CARRY_BLOCK
    )
    run(*shared, True, **MODAL)
