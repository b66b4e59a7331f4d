"""Progress on standard error, and a clean stop when the machine is taken away."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from transformers import TrainerCallback

from genomic_hf.ranks import gather, note_once, progress_bar

TERMINATED = 128 + signal.SIGTERM


class Progress(TrainerCallback):
    """The stock callbacks print every log to standard output, which is for results."""

    bar: Any = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        title = None if args.disable_tqdm else "Training"
        self.bar = progress_bar(title, state.max_steps, "step", initial=state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.bar.update()

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        if self.bar is not None and "loss" in logs:
            speed = f"{logs['bases_per_second']:,.0f} bases/s"
            self.bar.set_postfix_str(f"loss {logs['loss']:.3f}, {speed}", refresh=False)
        elif self.bar is not None and "eval_loss" in logs:
            shown = (name for name in ("loss", "auroc", "mcc") if f"eval_{name}" in logs)
            scores = ", ".join(f"{name} {logs[f'eval_{name}']:.4f}" for name in shown)
            self.bar.clear()
            note_once(f"Step {state.global_step}, validation: {scores}")

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.bar.close()
        self.bar = None


class SaveOnSigterm(TrainerCallback):
    """All ranks agree to stop at the same step, even if only one got the signal."""

    received = stopping = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        before = signal.signal(signal.SIGTERM, lambda *_: setattr(self, "received", True))
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, before)
        if any(gather(self.received)):  # It came after the last step, whose checkpoint is saved.
            raise SystemExit(TERMINATED)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if any(gather(self.received)):
            self.stopping = control.should_save = True

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self.stopping:
            note_once(
                f"\nSIGTERM: saved step {state.global_step} in {args.output_dir}. Run again with "
                "--resume_from_checkpoint to continue."
            )
            raise SystemExit(TERMINATED)
