"""Which form of an operator runs: its Triton kernels, or the plain one."""

from __future__ import annotations

import os
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from genomic_hf.common.errors import InputError, note, one_line

IMPLEMENTATIONS = ("auto", "triton", "plain")
ran: dict[str, set[str]] = {}  # the forms that each operator has taken in this process
_said: set[str] = set()
_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
_SMALLEST_ARCHITECTURE = (8, 0)


def check_implementation(implementation: str, device: torch.device | None = None) -> None:
    if implementation not in IMPLEMENTATIONS:
        raise InputError(
            f"ops_implementation must be auto, triton or plain, not {implementation!r}."
        )
    if implementation != "triton":
        return
    if find_spec("triton") is None:
        raise InputError("ops_implementation triton needs Triton: `pip install triton`.")
    if device is not None and device.type != "cuda" and not _is_interpreted():
        raise InputError(
            f"ops_implementation triton needs a CUDA GPU, not {device.type}. Use auto; or, for a "
            "slow test, set TRITON_INTERPRET=1."
        )


def uses_kernel(name: str, implementation: str, x: Tensor, *sizes: int) -> bool:
    """For a call that the kernels can serve. `sizes` are what `probes` needs to mimic it."""
    return _decide(name, implementation, x.device, x.dtype, *map(int, sizes))


def plain_only(name: str) -> bool:
    """For a call that they cannot."""
    return _decide(name, "plain", None, None)


def what_ran() -> dict[str, str]:
    return {name: " and ".join(sorted(forms, reverse=True)) for name, forms in sorted(ran.items())}


@torch.compiler.assume_constant_result
def _decide(name: str, implementation: str, device: Any, dtype: Any, *sizes: int) -> bool:
    chosen = verdict(name, implementation, device, dtype, *sizes)
    ran.setdefault(name, set()).add("triton" if chosen else "plain")
    return chosen


@cache
def verdict(name: str, implementation: str, device: Any, dtype: Any, *sizes: int) -> bool:
    if implementation == "plain" or dtype not in _DTYPES:
        return False
    if implementation == "triton":
        check_implementation(implementation, device)
        return True
    if not has_kernels(device):
        return False
    try:
        fault = import_module("genomic_hf.ops.triton.probes").fault_of(name, device, dtype, *sizes)
    except Exception as error:  # A compiler fails in many ways.
        fault = f"cannot run here ({one_line(error)})"
    if fault:
        _say_once(f"The {name} kernel", fault)
    return not fault


def has_kernels(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    if find_spec("triton") is None:
        _say_once("Triton", "is not installed")
        return False
    return torch.cuda.get_device_capability(device) >= _SMALLEST_ARCHITECTURE


def _say_once(subject: str, fault: str) -> None:
    if subject not in _said:
        _said.add(subject)
        note(f"{subject} {fault}, so the plain form runs in its place.")


def _is_interpreted() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"
