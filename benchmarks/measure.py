"""Clocks, the matmul floor and memory gauges."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import torch


def seconds(work: Callable[[], Any], device: str = "cpu") -> float:
    """Processor time on a CPU, which other load disturbs less than wall time."""
    clock = time.process_time if device == "cpu" else _synchronized_clock
    start = clock()
    work()
    return clock() - start


def best_times(
    works: dict[str, Callable[[], Any]], repeats: int, device: str = "cpu"
) -> dict[str, float]:
    """Taken in turns, so that a slow spell of the machine hits all alike."""
    rounds = [{name: seconds(work, device) for name, work in works.items()} for _ in range(repeats)]
    return {name: min(times[name] for times in rounds) for name in works}


def matmuls(model: torch.nn.Module, rows: int, backward: bool) -> Callable[[], None]:
    """A floor: the frozen bfloat16 projections alone, without LoRA's or attention's matmuls."""
    layers = [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear)]
    weights = [layer.weight for layer in layers if layer.weight.dtype == torch.bfloat16]
    sizes = {size for weight in weights for size in weight.shape}
    inputs = {size: torch.randn(rows, size).to(weights[0]) for size in sizes}

    @torch.no_grad()
    def work() -> None:
        for weight in weights:
            inputs[weight.shape[1]] @ weight.t()
            if backward:
                inputs[weight.shape[0]] @ weight

    return work


def peak_tensor_bytes(work: Callable[[], Any], device: str = "cpu") -> int:
    """The most that the allocator held during `work`, above what it held before."""
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profiler:
        work()
    assert profiler.kineto_results is not None
    events = [event for event in profiler.kineto_results.events() if event.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak


class ProcessUsage(NamedTuple):
    seconds: float
    rss: int
    anonymous: int

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s | {self.rss / 1e6:,.0f} MB | {self.anonymous / 1e6:,.0f} MB"


USAGE_HEADER = "| Task | Processor time | Peak RSS | Peak anonymous |\n| --- | --- | --- | --- |"


def python_usage(*argv: Any, cache: Path) -> ProcessUsage:
    """Run Python with these arguments. Memory is sampled every 20 ms, on Linux."""
    environment = os.environ | {"GENOMIC_HF_CACHE": str(cache)}
    process = psutil.Popen(
        [sys.executable, *map(str, argv)], env=environment, stdout=subprocess.DEVNULL
    )
    before, rss, anonymous = os.times(), 0, 0
    while process.poll() is None:
        with suppress(psutil.Error):
            memory = process.memory_info()
            rss, anonymous = max(rss, memory.rss), max(anonymous, memory.rss - memory.shared)
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"{argv} exited with {process.returncode}")
    return ProcessUsage(sum(os.times()[2:4]) - sum(before[2:4]), rss, anonymous)


def _synchronized_clock() -> float:
    torch.cuda.synchronize()
    return time.perf_counter()
