"""Evo 2's RMSNorm with a frozen weight, and the residual sum before it: one pass each way."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.library import custom_op


def add_norm(x: Tensor, update: Tensor | None, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """`x + update`, and its norm. Only the sum is saved."""
    update = None if update is None else update.contiguous()
    return _AddNorm.apply(x.contiguous(), update, weight.clone(), eps)


class _AddNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, update: Tensor | None, weight: Tensor, eps: float
    ) -> tuple[Tensor, Tensor]:
        if update is None:
            total, normed = x.view_as(x), norm(x, weight, eps)
        else:
            total, normed = _summed_norm(x, update, weight, eps)
        ctx.save_for_backward(x if update is None else total, weight)
        ctx.eps, ctx.has_update = eps, update is not None
        return total, normed

    @staticmethod
    def backward(ctx: Any, d_total: Tensor, d_normed: Tensor) -> tuple[Any, ...]:
        d_x = _backward(*ctx.saved_tensors, d_normed.contiguous(), d_total.contiguous(), ctx.eps)
        return d_x, d_x if ctx.has_update else None, None, None


@custom_op("genomic_hf::norm", mutates_args=())
def norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return _run(x, weight, eps)


@custom_op("genomic_hf::summed_norm", mutates_args=())
def _summed_norm(x: Tensor, update: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    total = torch.empty_like(x)
    return total, _run(x, weight, eps, other=update, total=total)


@custom_op("genomic_hf::norm_backward", mutates_args=())
def _backward(x: Tensor, weight: Tensor, gradient: Tensor, residual: Tensor, eps: float) -> Tensor:
    return _run(x, weight, eps, gradient, residual)


norm.register_fake(lambda x, *_: torch.empty_like(x))
_summed_norm.register_fake(lambda x, *_: (torch.empty_like(x), torch.empty_like(x)))
_backward.register_fake(lambda x, *_: torch.empty_like(x))


def _run(
    x: Tensor,
    weight: Tensor,
    eps: float,
    gradient: Tensor | None = None,
    other: Tensor | None = None,
    total: Tensor | None = None,
) -> Tensor:
    result, width = torch.empty_like(x), x.shape[-1]
    block, modes = triton.next_power_of_2(width), (gradient is not None, total is not None)
    with torch.cuda.device_of(x):
        norm_rows[(x.numel() // width,)](
            *(x, weight, gradient, other, total, result, width, eps, *modes, block),
            num_warps=min(max(block // 512, 1), 16),
        )
    return result


@triton.jit
def norm_rows(
    x: tl.tensor,
    weight: tl.tensor,
    gradient: tl.tensor,
    other: tl.tensor,
    total: tl.tensor,
    result: tl.tensor,
    width: tl.tensor,
    eps: tl.tensor,
    BACKWARD: tl.constexpr,
    SUM: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """`other` is added to the input going forwards, and to the result going backwards."""
    c = tl.arange(0, BLOCK)
    row, inside = tl.program_id(0).to(tl.int64) * width + c, c < width
    value = tl.load(x + row, inside, other=0.0).to(tl.float32)
    if SUM:
        summed = value + tl.load(other + row, inside, other=0.0).to(tl.float32)
        rounded = summed.to(total.dtype.element_ty)
        tl.store(total + row, rounded, inside)
        value = rounded.to(tl.float32)
    scale = tl.load(weight + c, inside, other=0.0).to(tl.float32)
    rms = tl.sqrt(tl.sum(value * value) / width)
    unit = value / (rms + eps)
    if BACKWARD:
        outer = tl.load(gradient + row, inside, other=0.0).to(tl.float32) * scale
        along = tl.sum(outer * unit) / width * tl.where(rms > 0, 1 + eps / rms, 0.0)
        answer = (outer - unit * along) / (rms + eps)
        answer += tl.load(other + row, inside, other=0.0).to(tl.float32)
    else:
        answer = unit * scale
    tl.store(result + row, answer.to(result.dtype.element_ty), inside)
