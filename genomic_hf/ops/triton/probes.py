"""Try a kernel against its plain form on random inputs: values, gradients and time."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from genomic_hf.ops import fp8, pointwise
from genomic_hf.ops import hyena as plain_hyena
from genomic_hf.ops.norm import normalize
from genomic_hf.ops.triton import hyena, lora, norm
from genomic_hf.ops.triton import pointwise as fast

LENGTH = 4099  # beyond one segment of every kernel, and no multiple of a tile
_TOLERANCES = {torch.float32: 1e-3, torch.float16: 5e-3, torch.bfloat16: 2e-2}
_SLOWEST = 1.1  # against the plain form; the margin keeps noise from deciding
_SEED, _DROPOUT = 12_345, 0.1


class Probe(NamedTuple):
    fast: Callable[..., Any]
    plain: Callable[..., Any]
    inputs: list[Tensor]


def fault_of(name: str, device: torch.device, dtype: torch.dtype, *sizes: int) -> str | None:
    """It may be called in the middle of a pass, and leaves no trace on it."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
        torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda x: x),
        torch.random.fork_rng(devices=[]),
    ):
        probe = probe_for(name, device, dtype, *sizes)
        if not (error := worst_error(probe)) <= _TOLERANCES[dtype]:
            return f"is wrong here (relative error {error:.2g})"
        ratio = _seconds(probe.fast, probe.inputs) / _seconds(probe.plain, probe.inputs)
    return f"is {ratio:.1f} times slower here" if ratio > _SLOWEST else None


def worst_error(probe: Probe) -> float:
    """Over outputs and gradients, against the plain form in float32."""
    wide = [x.float() for x in probe.inputs]
    pairs = zip(_results(probe.fast, probe.inputs), _results(probe.plain, wide), strict=True)
    return torch.stack([(a.float() - b).norm() / b.norm() for a, b in pairs]).max().item()


def probe_for(name: str, device: torch.device, dtype: torch.dtype, *sizes: int) -> Probe:
    generator = torch.Generator(device).manual_seed(0)

    def draw(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, device=device).to(dtype)

    builders: dict[str, Callable[..., Probe]] = {
        "norm": _norm,
        "gate": _gate,
        "rotary": _rotary,
        "LoRA": _lora,
        "FP8 cast": _fp8_cast,
    }
    return builders[name](draw, *sizes) if name in builders else _filter(draw, name, *sizes)


def _results(function: Callable[..., Any], inputs: list[Tensor]) -> list[Tensor]:
    given = [x.detach().requires_grad_() for x in inputs]
    outputs = list(function(*given))
    if not outputs[0].requires_grad:
        return outputs
    # Any direction will do that is the same for both forms, and not the output's own.
    directions = [y.detach().roll(1, -1) for y in outputs]
    return [y.detach() for y in outputs] + list(torch.autograd.grad(outputs, given, directions))


def _seconds(function: Callable[..., Any], inputs: list[Tensor]) -> float:
    times = []
    for _ in range(4):
        start = time.perf_counter()
        _results(function, inputs)[-1].flatten()[0].item()  # which waits for the device
        times.append(time.perf_counter() - start)
    return min(times)


def _filter(draw: Any, name: str, channels: int, groups: int, count: int) -> Probe:
    short, inner, skip = draw(3, channels, 3), draw(groups, count), draw(channels)
    filters = plain_hyena.Filters(short, inner, skip=None if name == "short filter" else skip)
    if name == "long filter":
        log_poles = -(10 ** -draw(channels, count).float().abs().mul(2).clamp(max=4))
        filters = plain_hyena.Filters(short, None, log_poles, inner.float(), skip)
    return Probe(
        lambda x: [hyena.hyena(x, filters)],
        lambda x: [plain_hyena.hyena(x, filters)],
        [draw(2, LENGTH, 3 * channels)],
    )


def _norm(draw: Any, width: int) -> Probe:
    weight = draw(width)

    def twice(x: Tensor, update: Tensor) -> tuple[Tensor, Tensor]:
        x, normed = norm.add_norm(x, None, weight, 1e-6)
        return norm.add_norm(x, update + normed, weight, 1e-6)

    def plain(x: Tensor, update: Tensor) -> tuple[Tensor, Tensor]:
        total = x + (update + normalize(x) * weight)
        return total, normalize(total) * weight

    return Probe(twice, plain, [draw(LENGTH, width), draw(LENGTH, width)])


def _gate(draw: Any, width: int) -> Probe:
    def both_kinds(product: Any) -> Callable[..., Any]:
        return lambda gate, up: [product(gate, up, with_gelu) for with_gelu in (False, True)]

    inputs = [draw(LENGTH, width), draw(LENGTH, width)]
    return Probe(both_kinds(fast.gate_product), both_kinds(pointwise.gate_product), inputs)


def _rotary(draw: Any, heads: int, width: int) -> Probe:
    angles = draw(1, LENGTH, 1, width // 2).float()
    cos, sin = angles.cos(), angles.sin()
    return Probe(
        lambda x: [fast.rotate(x, cos, sin)],
        lambda x: [pointwise.rotate(x, cos, sin)],
        [draw(2, LENGTH, heads, width)],
    )


def _fp8_cast(draw: Any, width: int) -> Probe:
    return Probe(
        lambda x: [fast.to_e4m3(x.detach(), 200.0).float()],
        lambda x: [fp8.to_e4m3(x.detach(), 200.0).float()],
        [draw(LENGTH, width)],
    )


def _lora(draw: Any, width: int, rank: int, count: int) -> Probe:
    x, weight, bias = draw(LENGTH, width), draw(width, width) / width**0.5, draw(width)
    torch.default_generator.manual_seed(_SEED)
    seed = lora.new_seed()
    masks = [lora.dropped(torch.ones_like(x), _DROPOUT, seed, k) for k in range(count)]

    def with_kernels(x: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
        torch.default_generator.manual_seed(_SEED)
        return lora.lora_linears(x, [(weight, bias, a[k], b[k]) for k in range(count)], 2, _DROPOUT)

    def plain(x: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
        lows = [(x * masks[k]) @ a[k].t() * (2 / (1 - _DROPOUT)) for k in range(count)]
        return [F.linear(x, weight.to(x), bias.to(x)) + lows[k] @ b[k].t() for k in range(count)]

    factors = [draw(count, rank, width) / width**0.5, draw(count, width, rank) / rank**0.5]
    return Probe(with_kernels, plain, [x, *factors])
