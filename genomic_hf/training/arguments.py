"""`ExonTrainingArguments`: `TrainingArguments` that follow the profile and suit this job."""

from dataclasses import MISSING, dataclass, fields
from typing import Any, Self

import torch
from transformers import TrainingArguments
from transformers.trainer_utils import HubStrategy, IntervalStrategy

from genomic_hf.common import patches
from genomic_hf.common.errors import InputError, one_line
from genomic_hf.common.options import USUAL_TRAINING, RunOptions, flag
from genomic_hf.common.ranks import note_once
from genomic_hf.launch.profiles import hidden_launcher_settings
from genomic_hf.launch.selection import resolve_launch, start_deepspeed
from genomic_hf.training import checks


@dataclass(kw_only=True)
class ExonTrainingArguments(RunOptions, TrainingArguments):
    """Sets `deepspeed=`, precision and batch sizes from the profile or DeepSpeed config in use.

    A value that you pass is never replaced: a source that contradicts it is an error. The
    arguments are those of `TrainingArguments`, with other defaults, and these.

    Args:
        pos_weight: Weight of exon bases; by default negatives over positives.
        max_eval_bases: Most validation bases used at a time; 0 for all.
        checkpointed_blocks: Blocks to run twice, to save memory. A job plans the fewest that fit;
            a bare trainer takes all of a large model's.
        muon: Train hidden matrices with Muon, and the rest with Adam. Not with DeepSpeed.
        profile: An Accelerate profile, by name or path.
        use_deepspeed: Use DeepSpeed; without a config, ZeRO-2.
        deepspeed_config: The same as `deepspeed`: a JSON file, or a shipped one's name.
        overwrite_output_dir: Replace an earlier run in `output_dir`, once this one is whole.
        skip_memory_check: Start a job even if the plan says that it will not fit.
    """

    per_device_train_batch_size: int = flag(
        USUAL_TRAINING["per_device_train_batch_size"], "Windows on each device at a time."
    )
    per_device_eval_batch_size: int = flag(1, "The same, in evaluation.")
    num_train_epochs: float = flag(USUAL_TRAINING["num_train_epochs"], "Passes over the data.")
    learning_rate: float = flag(USUAL_TRAINING["learning_rate"], "The peak learning rate.")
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
        self.is_for_a_job = False  # Then a test follows training, and the job ends the run.
        return self

    @classmethod
    def with_defaults(cls, defaults: dict[str, Any], config_if_unnamed: str, **given: Any) -> Self:
        """`defaults` yield to a profile or a DeepSpeed config, where `given` values do not."""
        self = cls.__new__(cls, **given)
        self._config_if_unnamed = config_if_unnamed
        cls.__init__(self, **defaults | given)
        return self

    def __post_init__(self) -> None:
        checks.check_values(self)
        given = {name: getattr(self, name) for name in self.explicit_flags}
        launch = resolve_launch(given, self.per_device_train_batch_size, self._config_if_unnamed)
        for name, value in launch.flags.items():
            setattr(self, name, value)
        self.strategy, self.use_cpu = launch.strategy, launch.device == "cpu"
        self.deepspeed: Any = launch.deepspeed and launch.deepspeed.config
        self.deepspeed_origin = launch.deepspeed and launch.deepspeed.origin
        if self.bf16 is None:
            self.bf16 = launch.device == "cuda"
        if self.muon and (launch.deepspeed or "optim" in given):
            if "muon" in given:
                raise InputError("--muon goes with neither --optim nor DeepSpeed.")
            self.muon = False
            launch.notes.append("Muon is off, as it goes with neither --optim nor DeepSpeed.")
        if launch.deepspeed:
            start_deepspeed(launch.device)
        self._set_up_library()
        checks.check_parts(self)
        if (
            self.checkpointed_blocks
            and self.checkpointing_was_chosen
            and not self.activation_checkpointing
        ):
            raise InputError("--checkpointed_blocks needs activation checkpointing, which is off.")
        if launch.device == "cuda" and "accelerator_config" not in given:
            self.accelerator_config.non_blocking = self.dataloader_pin_memory
        if self.n_gpu > 1:
            launch.notes.append(f"Using 1 of {self.n_gpu} GPUs; `accelerate launch` uses them all.")
            patches.use_one_gpu(self)
        if "hub_strategy" in self.explicit_flags and given["hub_strategy"] != HubStrategy.END:
            launch.notes.append("Checkpoints hold pickles, so only the result goes to the Hub.")
        self.hub_strategy = HubStrategy.END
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

    def _set_up_library(self) -> None:
        # The best weights are kept apart from checkpoints, so the two need not share a schedule.
        keeps_best, self.load_best_model_at_end = self.load_best_model_at_end, False
        if keeps_best and self.metric_for_best_model is None:
            self.metric_for_best_model = "loss"
        with hidden_launcher_settings():
            try:
                super().__post_init__()
            except (ValueError, TypeError, FileNotFoundError) as error:
                raise InputError(one_line(error)) from None
        self.load_best_model_at_end = keeps_best
