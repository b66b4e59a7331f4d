"""Reconcile a DeepSpeed config with the flags: adopt its fixed values, or name each conflict.

Afterwards the config says "auto" wherever TrainingArguments knows the value.
"""

from __future__ import annotations

from typing import Any

import torch

from genomic_hf.common.errors import InputError
from genomic_hf.launch.deepspeed_config import (
    AUTO,
    GATHER_FLAG,
    STAGE,
    DeepSpeedSource,
    own_problems,
)

_MICRO_BATCH = "per_device_train_batch_size"
_ACCUMULATION = "gradient_accumulation_steps"
_COUNTS = (_MICRO_BATCH, _ACCUMULATION, "max_steps")
_WARMUP_SCHEDULERS = ("WarmupLR", "WarmupDecayLR", "WarmupCosineLR")


def reconcile(
    source: DeepSpeedSource,
    given: dict[str, tuple[Any, str]],
    world_size: int,
    device: str,
    micro_batch: int,
) -> dict[str, Any]:
    """`given` maps each explicit flag to its value and who set it. Returns the flags to adopt."""
    source.use_aliases()
    merger = _Merger(source, given)
    merger.problems += own_problems(source)
    merger.batch_sizes(world_size, micro_batch)
    merger.adopt("gradient_clipping", "max_grad_norm")
    merger.precision(device)
    merger.optimizer()
    merger.scheduler()
    if merger.problems:
        listed = "".join(f"\n  - {problem}" for problem in merger.problems)
        raise InputError(f"The DeepSpeed config {source.origin} cannot run:{listed}")
    source.set(STAGE, source.stage)
    if source.stage == 3:
        source.set(GATHER_FLAG, True)
    source.config.setdefault("zero_force_ds_cpu_optimizer", False)  # It would compile cpu_adam.
    return {flag: value for flag, (value, _) in merger.known.items()}


class _Merger:
    def __init__(self, source: DeepSpeedSource, given: dict[str, tuple[Any, str]]) -> None:
        self.source, self.known = source, dict(given)
        self.problems: list[str] = []

    def value(self, flag: str) -> Any:
        return self.known.get(flag, (None,))[0]

    def adopt(self, path: str, flag: str) -> None:
        self.agree(path, self.source.fixed(path), flag)
        self.source.set(path, AUTO)

    def agree(self, path: str, value: Any, flag: str) -> None:
        if value is None or not self.is_valid(path, value, flag):
            return
        if self.known.setdefault(flag, (value, path))[0] != value:
            other, origin = self.known[flag]
            self.problems.append(f"{path} is {value}, but {origin} is {other}")

    def is_valid(self, path: str, value: Any, flag: str) -> bool:
        if flag in ("bf16", "fp16"):
            valid, wanted = isinstance(value, bool), "true, false"
        elif flag in _COUNTS:
            valid, wanted = type(value) is int and value > 0, "a whole number above 0"
        else:
            valid, wanted = type(value) in (int, float) and value >= 0, "a number from 0 up"
        if not valid:
            self.problems.append(f'{path} must be {wanted} or "auto", not {value!r}')
        return valid

    def batch_sizes(self, world_size: int, usual_micro_batch: int) -> None:
        total = self.source.fixed("train_batch_size")
        self.source.set("train_batch_size", AUTO)
        self.adopt("train_micro_batch_size_per_gpu", _MICRO_BATCH)
        self.adopt("gradient_accumulation_steps", _ACCUMULATION)
        if total is None or not self.is_valid("train_batch_size", total, _MICRO_BATCH):
            return
        each = max(total // world_size, 1)
        micro, steps = self.value(_MICRO_BATCH), self.value(_ACCUMULATION)
        if micro is None:
            divisors = [size for size in range(1, usual_micro_batch + 1) if each % size == 0]
            micro = max(each // steps, 1) if steps else divisors[-1]
        steps = steps or max(each // micro, 1)
        self.known |= {_MICRO_BATCH: (micro, ""), _ACCUMULATION: (steps, "")}
        if (product := micro * steps * world_size) != total:
            cure = f'Set train_batch_size to {product} or "auto"'
            if total % (micro * world_size) == 0:
                cure += f", or gradient_accumulation_steps to {total // (micro * world_size)}"
            self.problems.append(
                f"train_batch_size must be micro-batch x accumulation x processes: {micro} x "
                f"{steps} x {world_size} = {product}, not {total}. {cure}"
            )

    def precision(self, device: str) -> None:
        self.adopt("bf16.enabled", "bf16")
        self.adopt("fp16.enabled", "fp16")
        if self.value("bf16") and self.value("fp16"):
            self.problems.append("bf16 and fp16 are both on; choose one")
        if self.value("fp16") and device == "cpu":
            self.problems.append("fp16 is on, which DeepSpeed cannot run on a CPU; use bf16")
        if self.value("bf16") and device == "cuda" and not torch.cuda.is_bf16_supported(False):
            self.problems.append("bf16 is on, which this GPU lacks; it needs Ampere or later")

    def optimizer(self) -> None:
        kind = self.source.get("optimizer.type")
        if not isinstance(kind, str):
            return
        self.excludes("optimizer", "optim")
        self.adopt("optimizer.params.lr", "learning_rate")
        self.adopt("optimizer.params.weight_decay", "weight_decay")
        if kind.lower() not in ("adam", "adamw"):
            return
        self.adopt("optimizer.params.eps", "adam_epsilon")
        betas = self.source.fixed("optimizer.params.betas")
        if isinstance(betas, list) and len(betas) == 2:
            self.agree("optimizer.params.betas[0]", betas[0], "adam_beta1")
            self.agree("optimizer.params.betas[1]", betas[1], "adam_beta2")
        elif betas is not None:
            self.problems.append(f"optimizer.params.betas must be two numbers, not {betas!r}")
        self.source.set("optimizer.params.betas", AUTO)
        # DeepSpeed's own Adam is compiled on first use, which needs nvcc or a C++ compiler.
        self.source.get("optimizer.params").setdefault("torch_adam", True)

    def scheduler(self) -> None:
        kind = self.source.get("scheduler.type")
        if kind is not None:
            self.excludes("scheduler", "lr_scheduler_type")
        if kind not in _WARMUP_SCHEDULERS:
            return
        self.adopt("scheduler.params.warmup_num_steps", "warmup_steps")
        if kind != "WarmupCosineLR":
            self.adopt("scheduler.params.warmup_max_lr", "learning_rate")
        if kind != "WarmupLR":
            if self.source.fixed("scheduler.params.total_num_steps") is not None:
                self.excludes("scheduler.params.total_num_steps", "num_train_epochs")
            self.adopt("scheduler.params.total_num_steps", "max_steps")

    def excludes(self, path: str, flag: str) -> None:
        if flag in self.known:
            self.problems.append(f"{path} would override --{flag}; remove one of them")
