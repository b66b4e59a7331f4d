"""What the trainer adds to the stock loop, through its public events."""

from __future__ import annotations

import math
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import TrainerCallback

from genomic_hf.common import patches
from genomic_hf.common.errors import InputError
from genomic_hf.common.ranks import gather, note_once, progress_bar, together
from genomic_hf.models.backbone import Evo2Model
from genomic_hf.training import checkpoints
from genomic_hf.training.records import resume_identity
from genomic_hf.training.run_folder import RunFolder
from genomic_hf.training.weights import load_trained_weights, trained_weights

_BEST_WEIGHTS = "best.safetensors"
_NEVER = 2**31 - 1


class Progress(TrainerCallback):
    """The stock callbacks print every log to standard output, which is for results."""

    bar: Any = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        title = "Training" if state.num_train_epochs and not args.disable_tqdm else None
        self.bar = progress_bar(title, state.max_steps, "step", initial=state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.bar.update()

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        if self.bar is not None and "loss" in logs:
            speed = f"{logs['bases_per_second']:,.0f} bases/s"
            self.bar.set_postfix_str(f"loss {logs['loss']:.3f}, {speed}", refresh=False)
        elif self.bar is not None and "eval_loss" in logs:
            best = str(args.metric_for_best_model).removeprefix("eval_")
            shown = (
                name for name in dict.fromkeys(["loss", "auroc", best]) if f"eval_{name}" in logs
            )
            scores = ", ".join(f"{name} {logs[f'eval_{name}']:.4f}" for name in shown)
            self.bar.clear()
            note_once(f"Step {state.global_step}, validation: {scores}")

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.bar.close()
        self.bar = None


class Checkpoints(TrainerCallback):
    """Marks each checkpoint whole before any older one goes, and keeps the best weights.

    The stock loop rotates first, deletes any folder of that name, and finds the best weights
    only if a checkpoint fell on their step.
    """

    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer
        self.best: dict[str, Tensor] | None = None

    @contextmanager
    def in_charge(self, checkpoint: Path | None) -> Iterator[None]:
        args, self.best, self.has_stepped = self.trainer.args, None, False
        if checkpoint and (checkpoint / _BEST_WEIGHTS).is_file():
            self.best = load_file(checkpoint / _BEST_WEIGHTS) if args.should_save else {}
        self.limit, args.save_total_limit = args.save_total_limit, None
        try:
            with checkpoints.refusing_unsafe_pickles(checkpoint), ExitStack() as self.loading:
                if checkpoint and args.deepspeed:
                    self.loading.enter_context(checkpoints.restricted_deepspeed_load())
                # It compares a share of all steps with the count that it made of it.
                self.loading.enter_context(
                    patches.without_logs("transformers.trainer_utils", "do not match the ones")
                )
                yield
        finally:
            args.save_total_limit = self.limit

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.loading.close()
        self.best_checkpoint, state.best_model_checkpoint = state.best_model_checkpoint, None

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.has_stepped = True

    def on_evaluate(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        metrics, name = kwargs["metrics"], args.metric_for_best_model
        is_check = any(key.startswith("eval_") for key in metrics)
        if not (self.trainer.is_in_train and self.has_stepped and is_check and name):
            return
        value = metrics.get(f"eval_{name.removeprefix('eval_')}")
        if value is None:
            raise InputError(f"--metric_for_best_model must be one of {', '.join(metrics)}.")
        sign = 1 if args.greater_is_better else -1
        before = -math.inf if state.best_metric is None else sign * state.best_metric
        if args.load_best_model_at_end and sign * value > before:
            state.best_global_step = state.global_step
            self.best = trained_weights(self.trainer)

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
        self.best_checkpoint, state.best_model_checkpoint = state.best_model_checkpoint, None
        with together():
            if args.should_save:
                if self.best is not None:
                    save_file(self.best, folder / _BEST_WEIGHTS)
                identity = resume_identity(self.trainer)
                checkpoints.mark_whole(folder, identity, not args.save_only_model)
                RunFolder(args.output_dir).rotate(self.limit, self.best_checkpoint)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        state.best_model_checkpoint = self.best_checkpoint
        if self.best is not None and args.load_best_model_at_end:
            load_trained_weights(self.trainer, self.best)
        self.best = None


class PartialCheckpointing(TrainerCallback):
    """The Trainer turns it on for every block."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        for module in kwargs["model"].modules() if args.checkpointed_blocks else ():
            if isinstance(module, Evo2Model):
                module.checkpoint_only(args.checkpointed_blocks)


class FiniteLoss(TrainerCallback):
    """Stops a run that has diverged. The host looks only when it has to wait anyway."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.first_bad_step = torch.full((), _NEVER, device=args.device)

    def watch(self, loss: Tensor, step: int) -> None:
        bad_step = torch.where(loss.isfinite(), _NEVER, step)
        self.first_bad_step = torch.minimum(self.first_bad_step, bad_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        is_due = control.should_log or control.should_evaluate or control.should_save
        if is_due or args.device.type == "cpu":
            self.on_epoch_end(args, state, control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if (step := min(gather(int(self.first_bad_step)))) == _NEVER:
            return
        cause = "training diverged, or the weights are damaged; lower --learning_rate"
        if args.fp16:
            cause = "Evo 2's late activations overflow float16; use --bf16"
        raise InputError(f"The loss is not finite at step {step}: {cause}.")


class StopOnSignal(TrainerCallback):
    """SIGTERM or Ctrl-C saves and stops. All ranks agree on the step, if only one got it."""

    received = stopping = 0

    @contextmanager
    def listening(self) -> Iterator[None]:
        self.received = self.stopping = 0
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        before = {n: signal.signal(n, self._receive) for n in (signal.SIGTERM, signal.SIGINT)}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
        if late := max(gather(self.received)):  # It came after the last step.
            _stop(late, "saved the trained weights")

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.stopping = max(gather(self.received))
        if self.stopping:
            control.should_save = True

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self.stopping:
            _stop(self.stopping, f"saved step {state.global_step} in {args.output_dir}")

    def _receive(self, number: int, frame: Any) -> None:
        if number == signal.SIGINT and self.received == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = number
        if number == signal.SIGINT and torch.utils.data.get_worker_info() is None:
            os.write(2, b"\nSaving at the end of this step. Press Ctrl-C again to stop at once.\n")


def _stop(number: int, saved: str) -> None:
    name = signal.Signals(number).name
    note_once(f"\n{name}: {saved}. Run again with --resume_from_checkpoint to continue.")
    if number == signal.SIGINT:
        raise KeyboardInterrupt
    raise SystemExit(128 + number)
