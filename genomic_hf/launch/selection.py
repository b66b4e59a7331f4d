"""Decide what really runs from the launcher, the profile and the flags, and start DeepSpeed."""

from __future__ import annotations

import os
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

import psutil
import torch
from accelerate.utils.other import get_free_port

from genomic_hf.common import patches
from genomic_hf.common.errors import InputError
from genomic_hf.launch.deepspeed_config import DeepSpeedSource, read_source
from genomic_hf.launch.deepspeed_flags import reconcile
from genomic_hf.launch.devices import device_kind, launched_world_size, prepare_ranks
from genomic_hf.launch.profiles import Profile, launcher_profile, read_profile


@dataclass
class Launch:
    device: str
    flags: dict[str, Any]  # what the profile and the DeepSpeed config settle, with the given flags
    deepspeed: DeepSpeedSource | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def strategy(self) -> str:
        if self.deepspeed is None:
            return "ddp" if launched_world_size() > 1 else "single"
        return f"zero{self.deepspeed.stage}" + "_offload" * self.deepspeed.offloads("param")


def resolve_launch(given: dict[str, Any], micro_batch: int, chosen_config: str) -> Launch:
    """`given` holds the explicit flags; `chosen_config` serves a bare `--use_deepspeed`."""
    prepare_ranks()
    world_size, notes = launched_world_size(), []
    profiles = []
    if launcher := launcher_profile():
        _check_processes(launcher, world_size)
        profiles.append(launcher)
    if given.get("profile"):
        profiles.append(named := read_profile(given["profile"]))
        if named.processes not in (None, world_size):
            notes.append(
                f"{named.origin} is for {named.processes} processes; {world_size} started."
            )
    known = _agreed_flags(given, profiles)
    device = device_kind(known.get("use_cpu", (False,))[0])
    if launcher and not launcher.sets_threads and device == "cpu" and world_size == 1:
        torch.set_num_threads(_cores())  # `accelerate launch` would leave it at one.
    source = _agreed_source(given, profiles)
    if source is None and given.get("use_deepspeed"):
        source = read_source(chosen_config)
    flags = {name: value for name, (value, _) in known.items()}
    if source is not None and (reason := _why_no_deepspeed()):
        if world_size > 1:
            raise InputError(f"{source} needs DeepSpeed, but {reason}.")
        notes.append(f"Warning: {reason}, so this runs in plain PyTorch and ignores {source}.")
        source = None
    if not _why_no_deepspeed():
        import_deepspeed(device)  # Accelerate would import it anyway, and let it print.
    if source is not None:
        flags = reconcile(source, known, world_size, device, micro_batch)
    if flags.get("fp16") or any(profile.full_precision for profile in profiles):
        flags.setdefault("bf16", False)
    return Launch(device, flags, source, notes)


def import_deepspeed(device: str) -> Any:
    if device == "cpu":
        os.environ.setdefault("DS_ACCELERATOR", "cpu")
    with redirect_stdout(sys.stderr):  # Its logger keeps the stream that it finds.
        import deepspeed
    return deepspeed


def start_deepspeed(device: str) -> None:
    if "LOCAL_RANK" not in os.environ and launched_world_size() == 1:
        # Plain `python`: without these, DeepSpeed looks for MPI.
        os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1")
        os.environ["MASTER_PORT"] = str(get_free_port())
    if device == "cpu":
        deepspeed = import_deepspeed(device)
        patches.skip_shared_memory_build(deepspeed)
        deepspeed.init_distributed("gloo")


def _agreed_flags(given: dict[str, Any], profiles: list[Profile]) -> dict[str, tuple[Any, str]]:
    known = {name: (value, f"--{name}") for name, value in given.items() if value is not None}
    for profile in profiles:
        for name, value in profile.flags.items():
            other, origin = known.setdefault(name, (value, f"{name} in {profile.origin}"))
            if other != value:
                raise InputError(f"{origin} is {other}, but {profile.origin} makes it {value}.")
    return known


def _agreed_source(given: dict[str, Any], profiles: list[Profile]) -> DeepSpeedSource | None:
    sources = [profile.deepspeed for profile in profiles if profile.deepspeed]
    sources += [read_source(given[n]) for n in ("deepspeed", "deepspeed_config") if given.get(n)]
    for other in sources[1:]:
        if other.config != sources[0].config:
            raise InputError(
                f"Two DeepSpeed configs disagree; give only one:\n  {sources[0]}\n  {other}"
            )
    asked = [*sources, *["--use_deepspeed"] * bool(given.get("use_deepspeed"))]
    if asked and given.get("profile") and profiles[-1].deepspeed is None:
        raise InputError(f"{profiles[-1].origin} has no DeepSpeed, but {asked[0]} asks for it.")
    return sources[0] if sources else None


def _check_processes(launcher: Profile, world_size: int) -> None:
    if (launcher.processes or 1) > 1 and world_size == 1:
        raise InputError(
            f"{launcher.processes} processes are asked for in {launcher.origin}, but Accelerate "
            "started one. For CPU ranks use `torchrun --nproc_per_node N` or the cpu_zero2 "
            "profile; for GPUs, a multi-GPU profile."
        )


def _why_no_deepspeed() -> str | None:
    if sys.platform == "darwin":
        return "DeepSpeed does not run on a Mac"
    return None if find_spec("deepspeed") else "DeepSpeed is not installed (the `deepspeed` extra)"


def _cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(filter(None, (allowed, psutil.cpu_count(logical=False))), default=1)
