"""Load a model for a command that only runs it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from genomic_hf import __version__
from genomic_hf.architecture.releases import DEMO_NOTICE
from genomic_hf.common.files import read_json
from genomic_hf.common.options import DeviceOptions
from genomic_hf.common.ranks import note_once, together
from genomic_hf.data.windows import batch_size_for
from genomic_hf.hub.stored import StoredModel
from genomic_hf.inference.journal import Journal
from genomic_hf.launch.devices import default_dtype, join_ranks
from genomic_hf.models.pretrained import class_of, expecting_new_head
from genomic_hf.models.quantization import check_quantize
from genomic_hf.models.two_strand import Evo2TwoStrandModel


class ModelRequest:
    """A model by name, with how to run it. Nothing large is fetched until `load`."""

    def __init__(self, name: str, options: DeviceOptions) -> None:
        self.name, self.options = name, options
        self.stored = StoredModel.describe(name)
        self.config = self.stored.config(options.base_model)
        self.device = join_ranks(options.use_cpu)
        self.dtype = default_dtype(self.config.hidden_size, self.device.type)
        if options.dtype:
            self.dtype = getattr(torch, options.dtype)
        # A head is calibrated on the backbone as it was quantised in training.
        has_head = issubclass(class_of(self.stored.task or "next_base"), Evo2TwoStrandModel)
        as_trained = self.stored.training.get("quantize") if has_head else None
        self.quantize = options.quantize or as_trained
        if self.quantize == "none":
            self.quantize = None
        check_quantize(self.quantize)

    def load(self, model_class: Any, **settings: Any) -> Any:
        with together(), expecting_new_head():
            # Quantised weights cannot be moved afterwards, and others would pass through the host.
            model = model_class.from_pretrained(
                self.name,
                device_map={"": self.device},
                dtype=self.dtype,
                quantize=self.quantize,
                fp8=self.options.fp8,
                base_model=self.options.base_model,
                **settings,
            ).eval()
        precision = str(self.dtype).removeprefix("torch.")
        if self.quantize:
            precision += f" with {self.quantize} weights"
        note_once(f"Running {self.name} on {self.device.type} in {precision}.", *self.notes(model))
        return model

    def batch_size(self, window: int) -> int:
        return self.options.batch_size or batch_size_for(window)

    def notes(self, model: Any) -> list[str]:
        """What a reader of the results must know about the model."""
        notes = [DEMO_NOTICE] if model.config.from_demo else []
        if self._run_file("run.json").get("status") == "running":
            notes.append(
                f"Warning: the run in {self.name} is not finished. Complete it with "
                "--resume_from_checkpoint."
            )
        return notes

    def history(self) -> list[dict[str, Any]]:
        """The Trainer's log, if it lies beside the model."""
        return self._run_file("trainer_state.json").get("log_history", [])

    def journal(self, path: Path, model: Any, *work: Any) -> Journal:
        """`work` is whatever else the saved results depend on."""
        weights = StoredModel.open(self.name).content_digest(), model.config.base_fingerprint
        arithmetic = str(self.dtype), self.quantize, model.config.fp8, self.device.type
        return Journal(path, (__version__, weights, arithmetic, work))

    def _run_file(self, name: str) -> dict[str, Any]:
        folder = self.stored.folder
        return read_json(folder / name) if folder and (folder / name).is_file() else {}
