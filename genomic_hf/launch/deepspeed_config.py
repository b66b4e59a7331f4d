"""Where a DeepSpeed config comes from, and the faults that it can have on its own."""

from __future__ import annotations

import copy
import json
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from genomic_hf.common.errors import InputError
from genomic_hf.common.settings import parse_settings
from genomic_hf.launch.shipped import find_config

AUTO = "auto"
GATHER_FLAG = "zero_optimization.stage3_gather_16bit_weights_on_model_save"
STAGE = "zero_optimization.stage"
_INLINE_KEYS = {
    "zero_stage": STAGE,
    "offload_optimizer_device": "zero_optimization.offload_optimizer.device",
    "offload_param_device": "zero_optimization.offload_param.device",
    "offload_optimizer_nvme_path": "zero_optimization.offload_optimizer.nvme_path",
    "offload_param_nvme_path": "zero_optimization.offload_param.nvme_path",
    "gradient_accumulation_steps": "gradient_accumulation_steps",
    "gradient_clipping": "gradient_clipping",
}
_RENAMED = {
    "bfloat16": "bf16",
    "zero_optimization.cpu_offload": "zero_optimization.offload_optimizer",
    "zero_optimization.cpu_offload_param": "zero_optimization.offload_param",
    "zero_optimization.cpu_offload_params": "zero_optimization.offload_param",
    "zero_optimization.cpu_offload_use_pin_memory": "pin_memory, in an offload section",
    "zero_optimization.stage3_gather_fp16_weights_on_model_save": GATHER_FLAG,
}
_SECTIONS = (
    "zero_optimization",
    "zero_optimization.offload_optimizer",
    "zero_optimization.offload_param",
    "optimizer",
    "optimizer.params",
    "scheduler",
    "scheduler.params",
    "fp16",
    "bf16",
)
# DeepSpeed passes over a top-level key that it does not know, such as `zero_optimisation`.
_TOP_LEVEL = """
train_batch_size train_micro_batch_size_per_gpu gradient_accumulation_steps gradient_clipping
zero_optimization optimizer scheduler fp16 bf16 torch_autocast data_types communication_data_type
zero_allow_untested_optimizer zero_force_ds_cpu_optimizer prescale_gradients disable_allgather
gradient_predivide_factor activation_checkpointing checkpoint aio compile steps_per_print dump_state
wall_clock_breakdown memory_breakdown flops_profiler comms_logger timers tensorboard wandb comet
csv_monitor log_level disable_python_gc
""".split()  # noqa: SIM905


@dataclass
class DeepSpeedSource:
    origin: str
    config: dict[str, Any]
    problems: list[str] = field(default_factory=list)

    def get(self, path: str) -> Any:
        node: Any = self.config
        for key in path.split("."):
            node = node.get(key) if isinstance(node, dict) else None
        return node

    def fixed(self, path: str) -> Any:
        return None if self.get(path) == AUTO else self.get(path)

    def set(self, path: str, value: Any) -> None:
        *sections, last = path.split(".")
        node = self.config
        for key in sections:
            if not isinstance(node.get(key), dict):
                node[key] = {}
            node = node[key]
        node[last] = value

    def use_aliases(self) -> None:
        """DeepSpeed takes a ZeRO key by its field's name or its alias; Accelerate, by the alias."""
        from deepspeed.runtime.zero.config import DeepSpeedZeroConfig

        section = self.get("zero_optimization")
        for name, described in DeepSpeedZeroConfig.model_fields.items():
            if isinstance(section, dict) and name in section and described.alias:
                value = section.pop(name)
                if section.setdefault(described.alias, value) != value:
                    self.problems.append(f"{name} and {described.alias} are one key, and disagree")

    @property
    def stage(self) -> int:
        return self.get(STAGE) or 0

    def offloads(self, what: str) -> bool:
        return self.fixed(f"zero_optimization.offload_{what}.device") not in (None, "none")

    def __str__(self) -> str:
        offload = " with offload" if self.offloads("optimizer") or self.offloads("param") else ""
        return f"{self.origin} (ZeRO-{self.stage}{offload})"


def read_source(value: str | Path | dict[str, Any], near: Path = Path()) -> DeepSpeedSource:
    if isinstance(value, str) and value.startswith("{"):
        try:
            value = json.loads(value)
        except ValueError as error:
            raise InputError(f"The JSON given to --deepspeed has a syntax error: {error}") from None
    if isinstance(value, dict):
        return DeepSpeedSource("the config given as deepspeed=", copy.deepcopy(value))
    path = find_config(str(value), "ds_configs", near)
    config, repeated = parse_settings(path)
    return DeepSpeedSource(str(path), config, [f"{key} is set twice" for key in repeated])


def inline_source(
    origin: str, inline: dict[str, Any], base: DeepSpeedSource | None
) -> DeepSpeedSource:
    """From the keys that `accelerate config` writes, on top of the profile's file if it has one."""
    source = base or DeepSpeedSource(origin, {})
    source.origin = f"{base.origin}, from {origin}" if base else origin
    for key, path in _INLINE_KEYS.items():
        value = _number_or_text(inline.get(key))
        if value in (None, AUTO, "none"):
            continue
        if source.fixed(path) not in (None, value):
            source.problems.append(f"{path} is {source.get(path)}, but the profile says {value}")
        source.set(path, value)
    if base is None:
        source.set(STAGE, 2 if source.get(STAGE) is None else source.stage)
        source.set(GATHER_FLAG, source.stage == 3)
    return source


def own_problems(source: DeepSpeedSource) -> list[str]:
    """Faults that depend on neither the flags nor the machine."""
    problems = [
        f"{path} must be a section in braces, not {source.get(path)!r}"
        for path in _SECTIONS
        if not isinstance(source.get(path), dict | None)
    ]
    problems += [
        f"{old} is a deprecated name; use {new}"
        for old, new in _RENAMED.items()
        if source.get(old) is not None
    ]
    problems += [
        _unknown(key, _TOP_LEVEL)
        for key in map(str, source.config)
        if key not in (*_TOP_LEVEL, *_RENAMED) and not key.startswith(("_", "comment"))
    ]
    if source.stage not in (0, 1, 2, 3):
        problems.append(f"{STAGE} must be 0, 1, 2 or 3, not {source.stage!r}")
    elif source.stage == 3 and source.get(GATHER_FLAG) not in (True, AUTO):
        problems.append(f'ZeRO-3 needs "{GATHER_FLAG}": true, so that whole weights are saved')
    elif source.offloads("param") and source.stage < 3:
        problems.append("offload_param does nothing below stage 3")
    elif source.offloads("optimizer") and source.stage == 0:
        problems.append("offload_optimizer does nothing at stage 0")
    return source.problems + problems + _type_problems(source) + _zero_problems(source)


def _type_problems(source: DeepSpeedSource) -> list[str]:
    """DeepSpeed looks these names up only after the weights have loaded."""
    from deepspeed.runtime.config import DEEPSPEED_OPTIMIZERS
    from deepspeed.runtime.lr_schedules import VALID_LR_SCHEDULES
    from torch import optim

    known = {
        "optimizer": [*DEEPSPEED_OPTIMIZERS, *optim.__all__],
        "scheduler": [*VALID_LR_SCHEDULES, *optim.lr_scheduler.__all__],
    }
    problems = []
    for section in filter(source.config.__contains__, known):
        kind = source.get(f"{section}.type")
        if not isinstance(kind, str):
            problems.append(f"the {section} section needs a type")
        elif kind not in known[section] and kind.lower() not in known[section]:
            problems.append(f"the {section} type {_unknown(repr(kind), known[section])}")
    return problems


def _zero_problems(source: DeepSpeedSource) -> list[str]:
    """DeepSpeed's own schema knows the names and types in this section."""
    from deepspeed.runtime.zero.config import DeepSpeedZeroConfig
    from pydantic import ValidationError

    section = source.get("zero_optimization")
    settings = {
        key: value
        for key, value in (section.items() if isinstance(section, dict) else ())
        if key != "stage" and AUTO not in str(value) and f"zero_optimization.{key}" not in _RENAMED
    }
    try:
        DeepSpeedZeroConfig(**settings)
    except ValidationError as error:
        return [
            f"zero_optimization.{'.'.join(map(str, fault['loc']))}: "
            + ("unknown key" if fault["type"] == "extra_forbidden" else fault["msg"])
            for fault in error.errors()
        ]
    return []


def _unknown(key: str, known: list[str]) -> str:
    close = get_close_matches(key, known, 1)
    return f"{key} is unknown or unsupported" + (f"; did you mean {close[0]}?" if close else "")


def _number_or_text(value: Any) -> Any:
    try:
        return json.loads(value)
    except (TypeError, ValueError):
        return value
