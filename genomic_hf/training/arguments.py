"""`ExonTrainingArguments`: `TrainingArguments` that follow the profile and suit this job."""

from dataclasses import MISSING, dataclass, fields
from typing import Any, Self

import torch
from transformers import TrainingArguments
from transformers.trainer_utils import IntervalStrategy

from genomic_hf.errors import InputError
from genomic_hf.launch.profiles import hidden_launcher_settings
from genomic_hf.launch.selection import resolve_launch, start_deepspeed
from genomic_hf.options import RunOptions, flag, require_at_least
from genomic_hf.ranks import note_once

# Each would be accepted by the Trainer and then change nothing, or change the job unseen.
_UNSUPPORTED = (
    "fsdp",
    "parallelism_config",
    "label_smoothing_factor",
    "auto_find_batch_size",
    "bf16_full_eval",
    "fp16_full_eval",
    "enable_jit_checkpoint",
)


@dataclass(kw_only=True)
class ExonTrainingArguments(RunOptions, TrainingArguments):
    """Sets `deepspeed=`, precision and batch sizes from the profile or DeepSpeed config in use.

    A value that you pass is never replaced: a source that contradicts it is an error.
    """

    per_device_train_batch_size: int = flag(1, "Windows on each device at a time.")
    per_device_eval_batch_size: int = flag(1, "The same, in evaluation.")
    num_train_epochs: float = flag(1.0, "Passes over the training split.")
    learning_rate: float = flag(2e-4, "The peak learning rate.")
    warmup_steps: float = flag(0.05, "Steps, or a share of all steps.")
    bf16: bool = flag(None, "Default: on for a CUDA GPU, and for Arc's models anywhere.")
    logging_steps: float = flag(0.01, "Steps, or a share of all steps.")
    logging_nan_inf_filter: bool = flag(False, "A non-finite loss stops the run.")
    eval_strategy: IntervalStrategy | str = flag("steps", "When to validate.")
    eval_steps: float | None = flag(0.1, "Steps, or a share of all steps.")
    save_steps: float = flag(0.1, "Steps, or a share of all steps.")
    save_total_limit: int | None = flag(2, "Checkpoints to keep.")
    load_best_model_at_end: bool = flag(True, "End with the weights that validated best.")
    metric_for_best_model: str | None = flag("mcc", "What best means.")
    remove_unused_columns: bool = flag(False, "The datasets read bases from their other columns.")
    ddp_find_unused_parameters: bool | None = flag(False, "Every trained weight is used.")
    ddp_broadcast_buffers: bool | None = flag(False, "Buffers never change.")

    def __new__(cls, *args: Any, **given: Any) -> Self:
        self = super().__new__(cls)
        defaults = {field.name: field.default for field in fields(cls) if field.init}
        if given.keys() >= defaults.keys():  # HfArgumentParser passes every field.
            given = {
                name: value
                for name, value in given.items()
                if defaults[name] is not MISSING and value not in (defaults[name], [defaults[name]])
            }
        self.explicit_flags = {*given, *list(defaults)[: len(args)]}
        self._config_if_unnamed = "zero2"
        return self

    @classmethod
    def with_defaults(cls, defaults: dict[str, Any], config_if_unnamed: str, **given: Any) -> Self:
        """`defaults` yield to a profile or a DeepSpeed config, where `given` values do not."""
        self = cls.__new__(cls, **given)
        self._config_if_unnamed = config_if_unnamed
        cls.__init__(self, **defaults | given)
        return self

    def __post_init__(self) -> None:
        self._check_values()
        given = {name: getattr(self, name) for name in self.explicit_flags}
        launch = resolve_launch(given, self.per_device_train_batch_size, self._config_if_unnamed)
        for name, value in launch.flags.items():
            setattr(self, name, value)
        self.strategy, self.use_cpu = launch.strategy, launch.device == "cpu"
        self.deepspeed = launch.deepspeed and launch.deepspeed.config
        self.deepspeed_origin = launch.deepspeed and launch.deepspeed.origin
        if self.bf16 is None:
            self.bf16 = launch.device == "cuda"
        if launch.deepspeed:
            start_deepspeed(launch.device)
        with hidden_launcher_settings():
            try:
                super().__post_init__()
            except ValueError as error:
                raise InputError(str(error)) from None
        if self.n_gpu > 1:
            launch.notes.append(f"Using 1 of {self.n_gpu} GPUs; `accelerate launch` uses them all.")
            self._n_gpu = 1
        if self.fp16:
            launch.notes.append(
                "Warning: Evo 2's late activations overflow float16; prefer --bf16."
            )
        note_once(*launch.notes)

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.bf16 else torch.float16 if self.fp16 else torch.float32

    @property
    def zero_stage(self) -> int | None:
        return self.deepspeed["zero_optimization"]["stage"] if self.deepspeed else None

    @property
    def checkpointing_was_chosen(self) -> bool:
        return bool({"activation_checkpointing", "gradient_checkpointing"} & self.explicit_flags)

    @property
    def global_batch_size(self) -> int:
        return self.train_batch_size * self.gradient_accumulation_steps * self.world_size

    def _check_values(self) -> None:
        if unsupported := [f"--{name}" for name in _UNSUPPORTED if getattr(self, name)]:
            raise InputError(f"genomic_hf does not support {', '.join(unsupported)}.")
        require_at_least(
            self,
            per_device_train_batch_size=1,
            per_device_eval_batch_size=1,
            gradient_accumulation_steps=1,
            learning_rate=0,
            max_eval_bases=0,
        )
        if self.pos_weight is not None and not 0 < self.pos_weight < float("inf"):
            raise InputError(f"--pos_weight must be above 0, not {self.pos_weight}.")
        if self.max_steps == 0 or (self.max_steps < 0 and self.num_train_epochs <= 0):
            raise InputError("--max_steps or --num_train_epochs must be above 0.")

    def _validate_args(self) -> None:
        # The best weights are kept apart from checkpoints, so the two need not share a schedule.
        wanted, self.load_best_model_at_end = self.load_best_model_at_end, False
        super()._validate_args()
        self.load_best_model_at_end = wanted
