"""Transformer Engine's FP8 matmul, with a straight-through gradient."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from genomic_hf.common.errors import InputError

FP8_MODES = ("auto", "native", "emulated", "off")
_LARGEST_E4M3 = 448.0
_ADA_AND_HOPPER = ((8, 9), (9, 0))


def choose_fp8_backend(mode: str, device: torch.device) -> str:
    """`native`, `emulated` or `off`. Only an explicit `off` runs an FP8 model without FP8."""
    native = device.type == "cuda" and torch.cuda.get_device_capability(device) in _ADA_AND_HOPPER
    emulated = device.type != "mps" and find_spec("mmaemu") is not None
    if mode == "off" or (mode == "native" and native) or (mode == "emulated" and emulated):
        return mode
    if mode == "auto" and (native or emulated):
        return "native" if native else "emulated"
    raise InputError(
        f"This model needs Hopper's FP8 arithmetic, and --fp8 {mode} is not available on "
        f"{device}. Use a Hopper or Ada GPU; or emulate it on a CPU or another CUDA GPU (install "
        "the `fp8` extra); or use a 7B release, which needs no FP8; or pass --fp8 off and "
        "accept predictions near chance."
    )


def to_e4m3(x: Tensor, scale: float) -> Tensor:
    return (x.float() * scale).clamp_(-_LARGEST_E4M3, _LARGEST_E4M3).to(torch.float8_e4m3fn)


def fp8_linear(
    x: Tensor, weight: Tensor, scales: tuple[float, float], backend: str, cast: Any = to_e4m3
) -> Tensor:
    """`x @ weight.T` with both scaled, by `scales`, and cast to e4m3."""
    return _Fp8Linear.apply(x, weight, scales, backend, cast)


class _Fp8Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, scales: tuple[float, float], backend: str, cast: Any
    ) -> Tensor:
        ctx.save_for_backward(x if weight.requires_grad else None, weight)
        operands = cast(x.flatten(0, -2), scales[0]), cast(weight, scales[1]).t()
        inverses = [torch.full((), scale, device=x.device).reciprocal() for scale in scales]
        with torch.autocast(x.device.type, enabled=False):
            if backend == "native":
                y = torch._scaled_mm(
                    *operands,
                    inverses[0],
                    inverses[1],
                    out_dtype=torch.bfloat16,
                    use_fast_accum=True,
                )
            else:
                import mmaemu

                y = mmaemu.scaled_mm(
                    *operands,
                    *inverses,
                    out_dtype=torch.bfloat16,
                    use_fast_accum=True,
                    profile="hopper-te",
                    splitk=1,
                )
        return y.to(x.dtype).unflatten(0, x.shape[:-1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
        x, weight = ctx.saved_tensors
        weight_gradient = None if x is None else gradient.flatten(0, -2).t() @ x.flatten(0, -2)
        return gradient @ weight.to(gradient.dtype), weight_gradient, None, None, None
