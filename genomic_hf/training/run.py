"""A trainer's dealings with its output folder: begin or resume, keep the weights, publish."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor
from transformers import TrainerState

from genomic_hf.common import files
from genomic_hf.common.ranks import claimed, is_main, note_once, together
from genomic_hf.hub.stored import StoredModel
from genomic_hf.training import records, weights
from genomic_hf.training.ledger import STATE_FILE
from genomic_hf.training.run_folder import UNCALIBRATED, ResumePoint, RunFolder, find_resume_point
from genomic_hf.training.saving import write_model


class Run:
    """Every rank must call each method."""

    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer
        self.point: ResumePoint | None = None
        self._begun: set[Path] = set()

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.trainer.args.output_dir)

    @property
    def checkpoint(self) -> Path | None:
        """The one that the Trainer is to load."""
        return self.point.checkpoint if self.point and not self.point.trained else None

    @property
    def steps_done(self) -> float:
        if self.point and self.point.trained:
            return math.inf
        return (
            files.read_json(self.checkpoint / STATE_FILE)["global_step"] if self.checkpoint else 0
        )

    def begin(self, resume_from: str | bool | None) -> None:
        folder, self.point = self.folder, None
        with together():
            if resume_from:
                found = find_resume_point(resume_from, folder.path)
                self.point = found.checked(records.resume_identity(self.trainer), self._length)
            is_own = folder.path.resolve() in self._begun
            folder.check(self.trainer.args.overwrite_output_dir or is_own, self.point)
        self._begun.add(folder.path.resolve())

        def start() -> None:
            folder.begin(self.point)
            if not folder.holds_results:
                with folder.publishing(finished=False) as staged:
                    self.trainer.write_record(staged, "running")

        self._on_saving_rank(start)
        note_once(records.describe_run(self.trainer), *(self.point.notes() if self.point else ()))

    def save_checkpoint_model(self, path: Path) -> None:
        state = weights.weights_to_save(self.trainer)
        self._on_saving_rank(lambda: RunFolder(path.parent).make_room(path.name))
        self._on_saving_rank(lambda: write_model(self.trainer.model, state, path))

    def end_training(self) -> None:
        """Save the trained weights before calibration and the test, or load those saved then."""
        if not (self.point and self.point.trained):
            state = weights.weights_to_save(self.trainer)
            self._on_saving_rank(lambda: self._keep_trained(state))
            return
        stored = StoredModel.open(self.folder.path / self.point.trained["folder"])
        self.trainer.state = TrainerState.load_from_json(stored.path / STATE_FILE)
        saved = weights.saved_weights(self.trainer.model, stored) if is_main() else {}
        weights.load_trained_weights(self.trainer, saved)

    def end_calibration(self) -> None:
        if not self.trainer.args.is_for_a_job:
            self._on_saving_rank(self.folder.forget_trained)

    def publish(self, path: Path, add_results: Callable[[Path], None] | None = None) -> None:
        """Put the model, its record and any results into a folder, all or nothing."""
        folder, state = RunFolder(path), weights.weights_to_save(self.trainer)
        finished = not self.trainer.is_in_train

        def write() -> None:
            if path.resolve() not in self._begun:
                folder.begin(None)
            with folder.publishing(finished) as staged:
                self._write(staged, state, "finished" if finished else "running")
                if add_results:
                    add_results(staged)

        with claimed(path):
            self._on_saving_rank(write)
        self._begun.add(path.resolve())

    def _keep_trained(self, state: dict[str, Tensor]) -> None:
        """Apart, if an earlier run's results must stay until this one's are whole."""
        folder, place = self.folder, UNCALIBRATED
        if self.trainer.args.is_for_a_job and not folder.holds_results:
            place = "."
            with folder.publishing(finished=False) as staged:
                self._write(staged, state, "running")
        else:
            folder.make_room(place)
            self._write(folder.path / place, state, "running")
            files.flush(folder.path / place)
        folder.note_trained(place, records.resume_identity(self.trainer) | self._length)

    @property
    def _length(self) -> dict[str, float]:
        args = self.trainer.args
        return {"max_steps": args.max_steps, "num_train_epochs": args.num_train_epochs}

    def _write(self, folder: Path, state: dict[str, Tensor], status: str) -> None:
        write_model(self.trainer.model, state, folder)
        self.trainer.state.save_to_json(folder / STATE_FILE)
        self.trainer.write_record(folder, status)

    def _on_saving_rank(self, action: Callable[[], None]) -> None:
        with together():
            if self.trainer.args.should_save:
                action()
