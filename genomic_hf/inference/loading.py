"""Load a model for a command that only runs it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from genomic_hf import __version__
from genomic_hf.architecture.configuration import Evo2Config, Tap
from genomic_hf.architecture.releases import DEMO_NOTICE
from genomic_hf.common import formats
from genomic_hf.common.files import read_json
from genomic_hf.common.options import DeviceOptions
from genomic_hf.common.ranks import note_once, together
from genomic_hf.hub.stored import StoredModel
from genomic_hf.inference.journal import Journal
from genomic_hf.launch.devices import default_dtype, detect_devices, join_ranks
from genomic_hf.launch.memory import Workload, longest_record
from genomic_hf.launch.placement import placement, prediction_batch
from genomic_hf.models.pretrained import class_of, expecting_new_head
from genomic_hf.models.quantization import check_quantize
from genomic_hf.models.trained_parts import base_settings, settings_from_weights
from genomic_hf.models.two_strand import Evo2TwoStrandModel
from genomic_hf.ops.dispatch import check_implementation
from genomic_hf.ops.fp8 import choose_fp8_backend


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
        check_implementation(options.ops_implementation, self.device)
        if self.config.needs_fp8:
            choose_fp8_backend(options.fp8 or self.config.fp8, self.device)

    def load(self, model_class: Any, **settings: Any) -> Any:
        has_head = issubclass(model_class, Evo2TwoStrandModel)
        layer = settings.get("exon_layer")
        if layer is None and self.stored.format != formats.MODEL:
            layer = base_settings(StoredModel.open(self.name))["exon_layer"]
        blocks = (
            Tap.parse_list(layer, self.config)[-1].block + 1
            if has_head
            else len(self.config.blocks)
        )
        sizes = self.config.default_window, 1, 0, self.quantize, self.dtype.itemsize
        work = Workload(self.config, blocks, *sizes, next_base=not has_head)
        limit = self.options.max_memory and self.options.max_memory * 1e9
        with together(), expecting_new_head():
            # Quantised weights cannot be moved afterwards, and others would pass through the host.
            model = model_class.from_pretrained(
                self.name,
                **placement(work, self.device, limit),
                ops_implementation=self.options.ops_implementation,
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

    def own_config(self) -> Evo2Config:
        """With its head's labels, also for an adapter that stock PEFT saved without a config."""
        stored = self.stored if self.stored.format == formats.MODEL else StoredModel.open(self.name)
        config = stored.config(self.options.base_model)
        if not stored.settings:
            config.update(settings_from_weights(stored))
        return config

    def longest_record(self, blocks: int) -> float:
        sizes = 1, 1, 0, self.quantize, self.dtype.itemsize
        work = Workload(self.config, blocks, *sizes, holds_scores=self.device.type == "mps")
        return longest_record(work, detect_devices(self.device.type, 1))

    def batch_size(self, model: Any, window: int) -> int:
        return self.options.batch_size or prediction_batch(model, window, self.device)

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
        return Journal(
            path, (__version__, weights, arithmetic, self.options.ops_implementation, work)
        )

    def _run_file(self, name: str) -> dict[str, Any]:
        folder = self.stored.folder
        return read_json(folder / name) if folder and (folder / name).is_file() else {}
