"""The Trainer's checkpoints and best weights, made safe against a kill at any moment."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers.trainer_utils import rotate_checkpoints

from genomic_hf.errors import InputError
from genomic_hf.ranks import note_once, together
from genomic_hf.training import checkpoints, run_folder
from genomic_hf.training.callbacks import SaveOnSigterm
from genomic_hf.training.records import describe_run, resume_identity
from genomic_hf.training.saving import SavingTrainer
from genomic_hf.training.usage import Usage
from genomic_hf.training.weights import load_trained_weights, trained_weights

_BEST_WEIGHTS = "best.safetensors"


class ResumableTrainer(SavingTrainer):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._sigterm, self._usage = SaveOnSigterm(), Usage(self.args.device)
        self.add_callback(self._sigterm)
        self._best_weights: dict[str, Tensor] | None = None
        self._owns_output_dir = False

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        """By default it resumes if `args.resume_from_checkpoint` says so."""
        wanted = (
            self.args.resume_from_checkpoint
            if resume_from_checkpoint is None
            else resume_from_checkpoint
        )
        folder = Path(self.args.output_dir)
        with together():
            checkpoint = checkpoints.find_checkpoint(wanted, folder) if wanted else None
            if checkpoint:
                checkpoints.check_resumable(checkpoint, resume_identity(self))
            overwrite = self.args.overwrite_output_dir or self._owns_output_dir
            run_folder.check_output_dir(folder, overwrite, checkpoint)
        self._owns_output_dir = True
        with together():
            if self.args.should_save:
                run_folder.clear_output_dir(folder, checkpoint)
                checkpoints.remove_torn(folder)
                self.write_record(folder, "running")
        has_best = checkpoint and (checkpoint / _BEST_WEIGHTS).is_file()
        self._best_weights = load_file(f"{checkpoint}/{_BEST_WEIGHTS}") if has_best else None
        note_once(describe_run(self), *[f"Resuming from {checkpoint}."] * bool(checkpoint))
        with self._sigterm.listening(), checkpoints.refusing_unsafe_pickles(checkpoint):
            return super().train(checkpoint and str(checkpoint), *args, **kwargs)

    def _run_epoch(self, **kwargs: Any) -> None:
        # Resumed from its last step, the stock loop would take one more.
        if self.state.global_step < self.state.max_steps:
            super()._run_epoch(**kwargs)

    def _determine_best_metric(self, metrics: dict[str, float], trial: Any) -> bool:
        try:
            is_best = super()._determine_best_metric(metrics, trial)
        except KeyError:
            raise InputError(
                f"--metric_for_best_model must be one of {', '.join(metrics)}."
            ) from None
        if is_best and self.args.load_best_model_at_end:
            self.state.best_global_step = self.state.global_step
            self._best_weights = trained_weights(self)
        return is_best

    def _load_best_model(self) -> None:
        if self._best_weights is not None:
            load_trained_weights(self, self._best_weights)

    def _finalize_training(self, *args: Any, **kwargs: Any) -> Any:
        if self.state.best_model_checkpoint is None:  # Otherwise the Trainer calls it.
            self._load_best_model()
        with self._without_rotation():
            return super()._finalize_training(*args, **kwargs)

    @contextmanager
    def _without_rotation(self) -> Iterator[None]:
        limit, self.args.save_total_limit = self.args.save_total_limit, None
        try:
            yield
        finally:
            self.args.save_total_limit = limit

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        run = Path(self._get_output_dir(trial))
        folder = run / f"checkpoint-{self.state.global_step}"
        with self._usage.paused():
            with together():
                if self.args.should_save and folder.exists():
                    (folder / checkpoints.MARKER).unlink(missing_ok=True)
                    shutil.rmtree(folder)
            # Older checkpoints may go only once this one is marked whole.
            with self._without_rotation(), together():
                super()._save_checkpoint(model, trial)
            with together():
                if self.args.should_save:
                    if self._best_weights is not None:
                        save_file(self._best_weights, folder / _BEST_WEIGHTS)
                    checkpoints.mark_whole(
                        folder, resume_identity(self), not self.args.save_only_model
                    )
                    limit = self.args.save_total_limit
                    rotate_checkpoints(run, limit, self.state.best_model_checkpoint, use_mtime=True)

    def _prepare_for_training(self, max_steps: int, train_dataloader: Any, checkpoint: Any) -> Any:
        restricted = self.is_deepspeed_enabled and checkpoint
        with checkpoints.restricted_deepspeed_load() if restricted else nullcontext():
            prepared = super()._prepare_for_training(max_steps, train_dataloader, checkpoint)
        self._usage = Usage(self.args.device)
        return prepared
