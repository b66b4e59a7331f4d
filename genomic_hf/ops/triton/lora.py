"""Frozen linear layers with LoRA, in few passes over the activations."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
from torch import Tensor
from torch.library import custom_op
from torch.nn import functional as F

from genomic_hf.ops.pointwise import Source
from genomic_hf.ops.triton import lora_kernels as kernels
from genomic_hf.ops.triton.norm import norm
from genomic_hf.ops.triton.pointwise import launch, product

# The best of a sweep on an H200, for one projection of rank 16.
DOWN = {"ROWS": 32, "COLUMNS": 128, "num_warps": 4, "num_stages": 4}
DOWN_BACKWARD = {"ROWS": 64, "COLUMNS": 64, "SPAN": 1024, "num_warps": 4, "num_stages": 3}
# More bytes a column than this do not fit an A40's shared memory; cuBLAS then does the matmuls.
_MOST_FACTOR_BYTES = 128

Linear = tuple[Tensor, Tensor | None, Tensor, Tensor]  # weight, bias, A and B


def lora_linears(
    x: Tensor, layers: Sequence[Linear], scaling: float, p: float, source: Source | None = None
) -> list[Tensor]:
    """`F.linear(x, weight, bias) + scaling * F.dropout(x, p) @ a.T @ b.T` for each layer.

    The low-rank product is written first and the big matmul adds onto it, which makes the sum
    free. With a `source`, the backward pass makes `x` again in place of saving it.
    """
    a = torch.stack([layer[2] for layer in layers]).to(x.dtype)
    tensors = [t for weight, bias, _, b in layers for t in (weight, bias, b.to(x.dtype))]
    first = second = remake = None
    if source is not None:
        (first, second), remake = source.tensors(), (source.eps, source.with_gelu)
    rows, settings = x.flatten(0, -2).contiguous(), (scaling / (1 - p), p, remake)
    results = _LoraLinears.apply(settings, rows, first, second, a, new_seed(), *tensors)
    return [y.unflatten(0, x.shape[:-1]) for y in results]


def dropout_linear(x: Tensor, weight: Tensor, p: float) -> Tensor:
    """`F.linear(F.dropout(x, p), weight)`, for a base layer that must be called itself."""
    a = weight.to(x.dtype, copy=True)[None]
    return _Down.apply(x.flatten(0, -2).contiguous(), a, p, new_seed())[0].unflatten(
        0, x.shape[:-1]
    )


def new_seed() -> Tensor:
    """On the host, where reading it keeps no GPU waiting."""
    return torch.randint(1 << 31, (), device="cpu")


class _Down(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, a: Tensor, p: float, seed: Tensor) -> Tensor:
        ctx.save_for_backward(x, a, seed)
        ctx.p = p
        return _down(x, a, 1 / (1 - p), p, seed)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
        x, a, seed = ctx.saved_tensors
        return *_down_backward(x, a, (gradient / (1 - ctx.p)).contiguous(), ctx.p, seed), None, None


class _LoraLinears(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        settings: Any,
        x: Tensor,
        first: Any,
        second: Any,
        a: Tensor,
        seed: Tensor,
        *rest: Any,
    ) -> tuple[Tensor, ...]:
        ctx.scale, ctx.p, ctx.remake = settings
        weights, biases, bs = rest[::3], rest[1::3], rest[2::3]
        low = _down(x, a, ctx.scale, ctx.p, seed)
        ctx.save_for_backward(x if first is None else first, second, a, seed, low, *weights, *bs)
        return tuple(
            F.linear(low[index], bs[index], biases[index]).addmm_(x, weight.t())
            for index, weight in enumerate(weights)
        )

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Any, ...]:
        x, second, a, seed, low, *rest = ctx.saved_tensors
        weights, bs = rest[: len(a)], rest[len(a) :]
        if ctx.remake is not None:
            eps, with_gelu = ctx.remake
            x = product(x, second, with_gelu) if eps is None else norm(x, second, eps)
        d_low = torch.stack([gradient @ b for gradient, b in zip(gradients, bs, strict=True)])
        d_x, d_a = _down_backward(x.flatten(0, -2), a, d_low * ctx.scale, ctx.p, seed)
        d_rest: list[Tensor | None] = []
        for index, gradient in enumerate(gradients):
            if ctx.needs_input_grad[1]:
                d_x.addmm_(gradient, weights[index])
            d_rest += [None, None, gradient.t() @ low[index]]
        return None, d_x, None, None, d_a, None, *d_rest


@custom_op("genomic_hf::lora_down", mutates_args=())
def _down(x: Tensor, a: Tensor, scale: float, p: float, seed: Tensor) -> Tensor:
    """From (rows, width) and (count, rank, width) to (count, rows, rank)."""
    (rows, width), (count, rank, _) = x.shape, a.shape
    if not p:
        return (
            (x @ a.flatten(0, 1).t() * scale).view(rows, count, rank).transpose(0, 1).contiguous()
        )
    if not _fits(a):
        return torch.stack([dropped(x, p, seed, k) @ a[k].t() * scale for k in range(count)])
    low = x.new_empty(count, rows, rank)
    tiles = DOWN | {"num_stages": 2} if x.dtype == torch.float32 else DOWN  # for shared memory
    with torch.cuda.device_of(x):
        kernels.lora_down[(triton.cdiv(rows, DOWN["ROWS"]),)](
            x, a, low, rows, width, rank, scale, *_draw(p, seed), count, _padded(rank), **tiles
        )
    return low


@custom_op("genomic_hf::lora_down_backward", mutates_args=())
def _down_backward(
    x: Tensor, a: Tensor, d_low: Tensor, p: float, seed: Tensor
) -> tuple[Tensor, Tensor]:
    (rows, width), (count, rank, _) = x.shape, a.shape
    if not p:
        side_by_side = d_low.transpose(0, 1).flatten(1)
        return side_by_side @ a.flatten(0, 1), (side_by_side.t() @ x).view(a.shape)
    if not _fits(a):
        d_x = dropped(d_low[0] @ a[0], p, seed, 0)
        for k in range(1, count):
            d_x += dropped(d_low[k] @ a[k], p, seed, k)
        return d_x, torch.stack([d_low[k].t() @ dropped(x, p, seed, k) for k in range(count)])
    spans = triton.cdiv(rows, DOWN_BACKWARD["SPAN"])
    d_x, d_a = torch.empty_like(x), x.new_empty(spans, *a.shape, dtype=torch.float32)
    with torch.cuda.device_of(x):
        kernels.lora_down_backward[triton.cdiv(width, DOWN_BACKWARD["COLUMNS"]), spans](
            *(x, a, d_low, d_x, d_a, rows, width, rank, *_draw(p, seed), count, _padded(rank)),
            **DOWN_BACKWARD,
        )
    return d_x, d_a.sum(0).to(a.dtype)


_down.register_fake(lambda x, a, *_: x.new_empty(a.shape[0], x.shape[0], a.shape[1]))
_down_backward.register_fake(lambda x, a, *_: (torch.empty_like(x), torch.empty_like(a)))


def dropped(x: Tensor, p: float, seed: Tensor, which: int) -> Tensor:
    """`x` under the mask of projection `which`, not rescaled."""
    result = torch.empty_like(x)
    launch(kernels.drop_values, x, result, *_draw(p, seed), WHICH=which)
    return result


def _draw(p: float, seed: Tensor) -> tuple[int, int]:
    return int(seed), round(p * (1 << 24))


def _padded(rank: int) -> int:
    return max(triton.next_power_of_2(rank), 16)


def _fits(a: Tensor) -> bool:
    return len(a) * _padded(a.shape[1]) * a.element_size() <= _MOST_FACTOR_BYTES
