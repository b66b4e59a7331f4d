"""The MLP's gate product, the rotary turn and the cast to FP8, each in one pass."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.library import custom_op

BLOCK = 1024


def gate_product(gate: Tensor, up: Tensor, with_gelu: bool) -> Tensor:
    return _GateProduct.apply(gate.contiguous(), up.contiguous(), with_gelu)


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """`x` is (batch, length, heads, width); the angles are (1 or batch, length, 1, width / 2)."""
    return _Rotate.apply(x, cos.to(x.dtype).contiguous(), sin.to(x.dtype).contiguous())


class _GateProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor, with_gelu: bool) -> Tensor:
        ctx.save_for_backward(gate, up)
        ctx.with_gelu = with_gelu
        return product(gate, up, with_gelu)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
        return *_product_backward(*ctx.saved_tensors, gradient.contiguous(), ctx.with_gelu), None


class _Rotate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.save_for_backward(cos, sin)
        return _turned(x.contiguous(), cos, sin, 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _turned(gradient.contiguous(), *ctx.saved_tensors, -1), None, None


@custom_op("genomic_hf::gate_product", mutates_args=())
def product(gate: Tensor, up: Tensor, with_gelu: bool) -> Tensor:
    result = torch.empty_like(gate)
    launch(gate_values, gate, up, None, result, None, GELU=with_gelu, BACKWARD=False)
    return result


@custom_op("genomic_hf::gate_product_backward", mutates_args=())
def _product_backward(
    gate: Tensor, up: Tensor, gradient: Tensor, with_gelu: bool
) -> tuple[Tensor, Tensor]:
    results = torch.empty_like(gate), torch.empty_like(up)
    launch(gate_values, gate, up, gradient, *results, GELU=with_gelu, BACKWARD=True)
    return results


@custom_op("genomic_hf::rotate", mutates_args=())
def _turned(x: Tensor, cos: Tensor, sin: Tensor, direction: int) -> Tensor:
    result, (batch, length, heads, width) = torch.empty_like(x), x.shape
    sizes = {"HEADS": triton.next_power_of_2(heads), "HALF": triton.next_power_of_2(width // 2)}
    with torch.cuda.device_of(x):
        turn_heads[(batch * length,)](
            x, cos, sin, result, cos.shape[0] * length, heads, width // 2, direction, **sizes
        )
    return result


@custom_op("genomic_hf::e4m3_bits", mutates_args=())
def _e4m3_bits(x: Tensor, scale: float) -> Tensor:
    result = torch.empty_like(x, dtype=torch.uint8)
    launch(round_to_e4m3, x, result, scale)
    return result


def to_e4m3(x: Tensor, scale: float) -> Tensor:
    return _e4m3_bits(x.contiguous(), scale).view(torch.float8_e4m3fn)


product.register_fake(lambda gate, *_: torch.empty_like(gate))
_product_backward.register_fake(lambda gate, up, *_: (torch.empty_like(gate), torch.empty_like(up)))
_turned.register_fake(lambda x, *_: torch.empty_like(x))
_e4m3_bits.register_fake(lambda x, _: torch.empty_like(x, dtype=torch.uint8))


def launch(kernel: Any, first: Tensor, *arguments: Any, **constants: Any) -> None:
    """For a kernel that takes each value of `first` by itself."""
    with torch.cuda.device_of(first):
        kernel[(triton.cdiv(first.numel(), BLOCK),)](
            first, *arguments, size=first.numel(), BLOCK=BLOCK, **constants
        )


@triton.jit
def gate_values(
    gate: tl.tensor,
    up: tl.tensor,
    gradient: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    size: tl.tensor,
    GELU: tl.constexpr,
    BACKWARD: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """The product into `first`, or the gradients of `gate` and `up` into `first` and `second`."""
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    g = tl.load(gate + i, i < size, other=0.0).to(tl.float32)
    u = tl.load(up + i, i < size, other=0.0).to(tl.float32)
    if GELU:
        below = 0.5 + 0.5 * tl.erf(g * 0.7071067811865476)
        active, slope = g * below, below + g * tl.exp(-0.5 * g * g) * 0.3989422804014327
    else:
        active, slope = g, 1.0
    if BACKWARD:
        outer = tl.load(gradient + i, i < size, other=0.0).to(tl.float32)
        tl.store(first + i, (outer * u * slope).to(first.dtype.element_ty), i < size)
        tl.store(second + i, (outer * active).to(second.dtype.element_ty), i < size)
    else:
        tl.store(first + i, (active * u).to(first.dtype.element_ty), i < size)


@triton.jit
def turn_heads(
    x: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    result: tl.tensor,
    angle_rows: tl.tensor,
    heads: tl.tensor,
    half: tl.tensor,
    DIRECTION: tl.constexpr,
    HEADS: tl.constexpr,
    HALF: tl.constexpr,
) -> None:
    """All heads of one position."""
    row, h, c = tl.program_id(0).to(tl.int64), tl.arange(0, HEADS), tl.arange(0, HALF)
    angles = row % angle_rows * half + c
    along = tl.load(cos + angles, c < half, other=0.0).to(tl.float32)[None, :]
    across = tl.load(sin + angles, c < half, other=0.0).to(tl.float32)[None, :] * DIRECTION
    place = (row * heads + h[:, None]) * 2 * half + c[None, :]
    inside = (h < heads)[:, None] & (c < half)[None, :]
    first = tl.load(x + place, inside, other=0.0).to(tl.float32)
    second = tl.load(x + place + half, inside, other=0.0).to(tl.float32)
    kind = result.dtype.element_ty
    tl.store(result + place, (first * along - second * across).to(kind), inside)
    tl.store(result + place + half, (second * along + first * across).to(kind), inside)


@triton.jit
def round_to_e4m3(
    x: tl.tensor, result: tl.tensor, scale: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr
) -> None:
    """To nearest, ties to even, in integers: GPUs before Ada have no such conversion."""
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + i, i < size, other=0.0).to(tl.float32) * scale
    magnitude = tl.minimum(tl.abs(value), 448.0)
    bits = magnitude.to(tl.int32, bitcast=True)
    normal = ((bits + 0x7FFFF + (bits >> 20) % 2) >> 20) - (120 << 3)
    # Beside 2^14, a float32's last place is worth 2^-9, the step of e4m3's subnormals.
    subnormal = (magnitude + 16384.0).to(tl.int32, bitcast=True) - 0x46800000
    code = tl.where(value != value, 0x7F, tl.where(magnitude < 0.015625, subnormal, normal))
    sign = tl.where(value.to(tl.int32, bitcast=True) < 0, 0x80, 0)
    tl.store(result + i, (code + sign).to(tl.uint8), i < size)
