"""What this process runs on, and among how many others."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch
from accelerate import PartialState

from genomic_hf.architecture.configuration import SMALL_BELOW

_WORLD_SIZE_VARIABLES = ("WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


@dataclass(frozen=True)
class Devices:
    """`count` processes on one node, each with `memory` bytes. A CPU or a Mac shares the host's."""

    kind: str
    count: int
    memory: float
    host_memory: float


def device_kind(use_cpu: bool = False) -> str:
    if not use_cpu and torch.cuda.is_available():
        return "cuda"
    # Ranks cannot talk to each other on MPS.
    on_mps = not use_cpu and torch.backends.mps.is_available() and launched_world_size() == 1
    return "mps" if on_mps else "cpu"


def launched_world_size() -> int:
    """Known before the process group exists."""
    return next((int(os.environ[name]) for name in _WORLD_SIZE_VARIABLES if name in os.environ), 1)


def detect_devices(kind: str, count: int | None = None) -> Devices:
    host = psutil.virtual_memory().total
    if _CONTAINER_LIMIT.is_file() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        host = min(host, int(limit))
    if kind != "cuda":
        return Devices(kind, count or 1, host / (count or 1), host)
    present = range(torch.cuda.device_count())
    memory = min(torch.cuda.get_device_properties(index).total_memory for index in present)
    return Devices(kind, count or len(present), memory, host)


def launched_devices(kind: str) -> Devices:
    return detect_devices(kind, int(os.environ.get("LOCAL_WORLD_SIZE", launched_world_size())))


def join_ranks(use_cpu: bool) -> torch.device:
    """This rank's device, for a command that does not train."""
    return PartialState(cpu=device_kind(use_cpu) == "cpu").device


def default_dtype(width: int, kind: str) -> torch.dtype:
    """Many CPUs are slow in bfloat16, so it is used there only where memory demands it."""
    return torch.float32 if kind != "cuda" and width < SMALL_BELOW else torch.bfloat16
