"""What this process runs on, and among how many others."""

from __future__ import annotations

import os
import warnings
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import psutil
import torch
from accelerate import PartialState

from genomic_hf.architecture.configuration import SMALL_BELOW
from genomic_hf.common.errors import InputError
from genomic_hf.common.ranks import note_once
from genomic_hf.launch.network import choose_gloo_interface

_WORLD_SIZE_VARIABLES = ("WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
NVIDIA_DRIVER = Path("/dev/nvidiactl")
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
        _check_a_gpu_each()
        return "cuda"
    if not use_cpu:
        _warn_of_idle_gpu()
    # Ranks cannot talk to each other on MPS.
    on_mps = not use_cpu and torch.backends.mps.is_available() and launched_world_size() == 1
    return "mps" if on_mps else "cpu"


def _check_a_gpu_each() -> None:
    """NCCL would fail later, with "Duplicate GPU"."""
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("LOCAL_SIZE") or 1)
    if ranks > torch.cuda.device_count():
        raise InputError(
            f"{ranks} processes were started on this node, which shows {torch.cuda.device_count()} "
            "GPUs. Start one for each GPU, or pass --use_cpu."
        )


@cache
def _warn_of_idle_gpu() -> None:
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if NVIDIA_DRIVER.exists() and not is_hidden:
        cause = f"is built for CUDA {torch.version.cuda}" if torch.version.cuda else "has no CUDA"
        note_once(
            f"Warning: there is an NVIDIA GPU, but torch {torch.__version__} cannot use it, so "
            f"this runs on the CPU. That torch {cause}; install one that fits the driver, whose "
            "CUDA version `nvidia-smi` shows."
        )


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


def with_free_memory(devices: Devices, device: torch.device) -> Devices:
    """Less what other programs hold on this rank's GPU."""
    if device.type != "cuda":
        return devices
    free = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    return replace(devices, memory=min(devices.memory, free))


def prepare_ranks() -> None:
    """Before the process group is made."""
    choose_gloo_interface()
    # Accelerate has set each rank's device by then, so the one that NCCL guesses is right.
    warnings.filterwarnings("ignore", r"barrier\(\): using the device|No device id is provided")
    warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")  # Accelerate passes it.


def join_ranks(use_cpu: bool) -> torch.device:
    """This rank's device, for a command that does not train."""
    prepare_ranks()
    return PartialState(cpu=device_kind(use_cpu) == "cpu").device


def default_dtype(width: int, kind: str) -> torch.dtype:
    """Many CPUs are slow in bfloat16, so it is used there only where memory demands it."""
    return torch.float32 if kind != "cuda" and width < SMALL_BELOW else torch.bfloat16
