"""Accelerate profiles: the one that `accelerate launch` is using, or one named by `--profile`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from genomic_hf.common.errors import InputError
from genomic_hf.common.settings import read_settings
from genomic_hf.launch.deepspeed_config import DeepSpeedSource, inline_source, read_source
from genomic_hf.launch.shipped import find_config

_SUPPORTED_TYPES = ("NO", "MULTI_CPU", "MULTI_GPU", "DEEPSPEED")
_DEEPSPEED_VARIABLES = {
    "deepspeed_config_file": "ACCELERATE_DEEPSPEED_CONFIG_FILE",
    "zero_stage": "ACCELERATE_DEEPSPEED_ZERO_STAGE",
    "offload_optimizer_device": "ACCELERATE_DEEPSPEED_OFFLOAD_OPTIMIZER_DEVICE",
    "offload_param_device": "ACCELERATE_DEEPSPEED_OFFLOAD_PARAM_DEVICE",
    "offload_optimizer_nvme_path": "ACCELERATE_DEEPSPEED_OFFLOAD_OPTIMIZER_NVME_PATH",
    "offload_param_nvme_path": "ACCELERATE_DEEPSPEED_OFFLOAD_PARAM_NVME_PATH",
    "gradient_accumulation_steps": "ACCELERATE_GRADIENT_ACCUMULATION_STEPS",
    "gradient_clipping": "ACCELERATE_GRADIENT_CLIPPING",
}
_ALREADY_READ = (
    *_DEEPSPEED_VARIABLES.values(),
    "ACCELERATE_USE_DEEPSPEED",
    "ACCELERATE_USE_CPU",
    "ACCELERATE_MIXED_PRECISION",
    "ACCELERATE_CONFIG_DS_FIELDS",
    "ACCELERATE_DEEPSPEED_ZERO3_INIT",
)


@dataclass
class Profile:
    origin: str
    deepspeed: DeepSpeedSource | None = None
    flags: dict[str, Any] = field(default_factory=dict)  # TrainingArguments that it fixes
    full_precision: bool = False  # `mixed_precision: no`, which a flag may override
    processes: int | None = None
    sets_threads: bool = True


def read_profile(name: str) -> Profile:
    path = find_config(name, "accelerate_configs")
    settings = read_settings(path)
    if "distributed_type" not in settings:
        raise InputError(f"{path} is not an Accelerate profile: it has no distributed_type.")
    return _profile(f"the profile {path}", settings, path.parent)


def launcher_profile() -> Profile | None:
    """The launcher exports its settings, but only its command line shows what was asked for."""
    environment = os.environ
    if not any(name in environment for name in _ALREADY_READ):
        return None
    asked, path = _launcher_command()
    stored = read_settings(path) if path else {}
    kind = "DEEPSPEED" if _is_true("ACCELERATE_USE_DEEPSPEED") else "NO"
    kind = next((k for k in ("FSDP", "MEGATRON_LM") if _is_true(f"ACCELERATE_USE_{k}")), kind)
    if asked.get("cpu") and stored.get("distributed_type") == "DEEPSPEED":
        raise InputError(
            f"`accelerate launch --cpu` starts one process and drops the DeepSpeed settings of "
            f"{path}. Leave --cpu out, or give the script --use_cpu."
        )
    precision = environment.get("ACCELERATE_MIXED_PRECISION")
    was_chosen = asked.get("mixed_precision") or "mixed_precision" in stored
    settings = {
        "distributed_type": kind,
        "use_cpu": _is_true("ACCELERATE_USE_CPU"),
        "mixed_precision": None if precision == "no" and not was_chosen else precision,
        "num_processes": asked.get("num_processes") or stored.get("num_processes"),
        "deepspeed_config": {
            key: environment[name]
            for key, name in _DEEPSPEED_VARIABLES.items()
            if name in environment
        },
    }
    origin = f"the profile {path}" if path else "the launcher's settings"
    profile = _profile(origin, settings, path.parent if path else Path())
    # Accelerate only passes this on with DeepSpeed, and drops it otherwise.
    if kind == "NO" and asked.get("gradient_accumulation_steps"):
        profile.flags["gradient_accumulation_steps"] = asked["gradient_accumulation_steps"]
    profile.sets_threads = asked.get("sets_threads", True)
    return profile


@contextmanager
def hidden_launcher_settings() -> Iterator[None]:
    """Once the settings are resolved, the libraries must not apply them a second time."""
    hidden = {name: os.environ.pop(name) for name in _ALREADY_READ if name in os.environ}
    try:
        yield
    finally:
        for name in _ALREADY_READ:
            os.environ.pop(name, None)
        os.environ.update(hidden)


def _profile(origin: str, settings: dict[str, Any], folder: Path) -> Profile:
    kind = str(settings["distributed_type"] or "NO").upper()  # YAML reads a bare NO as false.
    if kind not in _SUPPORTED_TYPES:
        raise InputError(f"{origin} asks for {kind}. Use one of {', '.join(_SUPPORTED_TYPES)}.")
    profile = Profile(origin, processes=settings.get("num_processes"))
    precision = settings.get("mixed_precision")
    if precision in ("bf16", "fp16"):
        profile.flags |= {"bf16": precision == "bf16", "fp16": precision == "fp16"}
    elif precision in ("no", False):
        profile.full_precision = True
    elif precision is not None:
        raise InputError(f"{origin} asks for {precision} precision. Use bf16, fp16 or no.")
    if settings.get("use_cpu") or kind == "MULTI_CPU":
        profile.flags["use_cpu"] = True
    if kind == "DEEPSPEED":
        inline = settings.get("deepspeed_config") or {}
        if not isinstance(inline, dict):
            raise InputError(f"In {origin}, deepspeed_config must hold names with values.")
        file = inline.get("deepspeed_config_file")
        base = read_source(str(file), near=folder) if file else None
        profile.deepspeed = inline_source(origin, inline, base)
    return profile


def _is_true(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("true", "1")


def _launcher_command() -> tuple[dict[str, Any], Path | None]:
    """The options of the `accelerate launch` that started this process, and its profile."""
    from accelerate.commands.config.config_args import default_config_file
    from accelerate.commands.launch import launch_command_parser

    with suppress(psutil.Error):
        parent = psutil.Process(os.getppid())
        words = parent.cmdline()
        for index, word in enumerate(words):
            name = Path(word).name
            if name in ("accelerate-launch", "accelerate.commands.launch") or (
                name == "launch" and "accelerate" in words[index - 1]
            ):
                asked = vars(launch_command_parser().parse_known_args(words[index + 1 :])[0])
                threads = asked["num_cpu_threads_per_process"]
                asked["sets_threads"] = bool(threads) or "OMP_NUM_THREADS" in parent.environ()
                path = Path(parent.cwd(), asked["config_file"] or default_config_file)
                in_use = path.is_file() and (asked["config_file"] or not asked["cpu"])
                return asked, path if in_use else None
    return {}, None
