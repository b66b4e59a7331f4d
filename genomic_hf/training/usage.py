"""Speed and memory figures for the Trainer's logs."""

from __future__ import annotations

import resource
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from genomic_hf.common.errors import note

_RISES_BEFORE_WARNING = 3


class Usage:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.bases = 0
        self.since = time.perf_counter()
        self.retries = self.rises = 0

    @contextmanager
    def paused(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.since += time.perf_counter() - start

    def report(self) -> dict[str, float]:
        """The speed since the last report, and the peak memory so far."""
        bases, now = self.bases, time.perf_counter()
        logs = {"bases_per_second": bases / (now - self.since)}
        self.bases, self.since = 0, now
        if self.device.type == "cuda":
            retries = torch.cuda.memory_stats(self.device).get("num_alloc_retries", 0)
            self.watch_retries(retries)
            peak = torch.cuda.max_memory_allocated(self.device)
            return logs | {"peak_memory_gb": peak / 1e9, "allocator_retries": retries}
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return logs | {"peak_rss_gb": peak * (1 if sys.platform == "darwin" else 1024) / 1e9}

    def watch_retries(self, retries: int) -> None:
        self.rises = self.rises + 1 if retries > self.retries else 0
        self.retries = retries
        if self.rises == _RISES_BEFORE_WARNING:
            note(
                f"Warning: allocator retries keep growing ({retries}), so GPU memory is "
                "fragmented. Set PYTORCH_ALLOC_CONF=expandable_segments:True, or shorten --window."
            )
