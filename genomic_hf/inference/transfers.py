"""Copies between the host and a GPU that keep neither waiting."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor


def to_device(batch: dict[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    if device.type != "cuda":
        return {name: x.to(device) for name, x in batch.items()}
    return {name: x.pin_memory().to(device, non_blocking=True) for name, x in batch.items()}


def to_host(x: Tensor) -> Callable[[], Tensor]:
    """Start the copy. The result waits for it alone, not for work that was queued after it."""
    if not x.is_cuda:
        return x.cpu
    copy, done = x.to("cpu", non_blocking=True), torch.cuda.Event()
    done.record(torch.cuda.current_stream(x.device))

    def wait() -> Tensor:
        done.synchronize()
        return copy

    return wait
