"""What a model's folder holds: a whole model, an adapter or a head, and for which task."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError, safe_open

from genomic_hf.architecture.configuration import Evo2Config, ExonClassifierConfig
from genomic_hf.architecture.releases import DEMO, DEMO_FINGERPRINT, is_builtin, pinned
from genomic_hf.common import files, formats
from genomic_hf.common.errors import InputError, one_line
from genomic_hf.hub.fingerprint import weight_files, weights_fingerprint
from genomic_hf.hub.sources import model_folder

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
BASE_KEY = "base_model_name_or_path"
# For folders without `config.task`: those of the first release, and those of stock PEFT.
_TASK_OF = {
    "CAUSAL_LM": "next_base",
    "TOKEN_CLS": "exons",
    "SEQ_CLS": "sequences",
    "Evo2ForCausalLM": "next_base",
    "Evo2ForExonClassification": "exons",
    "Evo2ForGenePrediction": "genes",
    "Evo2ForSequenceClassification": "sequences",
}


@dataclass
class StoredModel:
    """`settings` is config.json, which an adapter of stock PEFT lacks."""

    name: str
    folder: Path | None  # None for a release that is only described
    settings: dict[str, Any]
    adapter: dict[str, Any] | None = None

    @classmethod
    def open(cls, name: str | Path, subfolder: str | None = None, **hub: Any) -> Self:
        """With its weights, which may mean a download and a conversion."""
        return cls._read(name, model_folder(name, **hub) / (subfolder or ""))

    @classmethod
    def describe(cls, name: str) -> Self:
        """Without fetching a backbone's weights."""
        if is_builtin(name) and name != DEMO:
            return cls(name, None, Evo2Config.from_pretrained(name).to_dict())
        return cls._read(name, model_folder(name, weights=False))

    @classmethod
    def _read(cls, name: str | Path, folder: Path) -> Self:
        config, adapter = folder / "config.json", folder / ADAPTER_CONFIG
        if not config.is_file() and not adapter.is_file():
            raise InputError(f"{folder} is not a finished model: it has no config.json.")
        self = cls(
            name if isinstance(name, str) else str(name),
            folder,
            files.read_json(config) if config.is_file() else {},
            files.read_json(adapter) if adapter.is_file() else None,
        )
        kind = self.settings.get("model_type", Evo2Config.model_type if self.adapter else None)
        if kind not in (Evo2Config.model_type, ExonClassifierConfig.model_type):
            raise InputError(f"{name} is a model of type {kind!r}, not an Evo 2.")
        self.format.check(self.settings.get(formats.KEY), config)
        return self

    @property
    def path(self) -> Path:
        assert self.folder is not None
        return self.folder

    @property
    def format(self) -> formats.Format:
        """Which kind of thing this is."""
        if self.adapter is not None:
            return formats.ADAPTER
        is_head = self.settings.get("model_type") == ExonClassifierConfig.model_type
        return formats.HEAD if is_head else formats.MODEL

    @cached_property
    def task(self) -> str | None:
        """None for a bare backbone, and for an adapter that was made on one."""
        if self.settings.get("task"):
            return self.settings["task"]
        if self.format == formats.HEAD:
            return "exons"
        if self.adapter is None:
            return _TASK_OF.get((self.settings.get("architectures") or ["Evo2ForCausalLM"])[0])
        made_on = (self.adapter.get("auto_mapping") or {}).get("base_model_class", "")
        task = _TASK_OF.get(self.adapter.get("task_type") or "") or _TASK_OF.get(made_on)
        if task is None and "classifier" in (self.adapter.get("modules_to_save") or ()):
            return "exons"
        return task

    @property
    def training(self) -> dict[str, Any]:
        return self.settings.get("exon_training") or {}

    @property
    def named_base(self) -> str | None:
        name = (self.adapter or self.settings).get(BASE_KEY)
        return name and pinned(name)

    def base(self, moved_to: str | None = None) -> str:
        """The base model of an adapter or a head."""
        if not (base := moved_to or self.named_base):
            raise InputError(
                f"{self.name} does not name its base model. Give it with --base_model."
            )
        return base

    @property
    def from_demo(self) -> bool:
        return bool(
            self.settings.get("from_demo")
            or self.settings.get("base_fingerprint") == DEMO_FINGERPRINT
            or DEMO in (self.named_base, self.training.get("base_model"))
            or (self.name == DEMO and is_builtin(self.name))
        )

    def config(self, moved_to: str | None = None) -> Evo2Config:
        """Its own if it has an architecture, and else its base's."""
        if self.settings.get("model_type") != Evo2Config.model_type:
            return StoredModel.describe(self.base(moved_to)).config()
        settings = formats.MODEL.stamp(self.settings) | {"from_demo": self.from_demo}
        try:
            return Evo2Config.from_dict(settings)
        except (StrictDataclassError, TypeError, ValueError) as error:
            raise InputError(f"The config of {self.name} is not valid: {one_line(error)}") from None

    def backbone_config(self) -> Evo2Config:
        """For uses that need a whole model."""
        if self.format != formats.MODEL:
            raise InputError(
                f"{self.name} is a trained {self.format.name}, and a whole model is needed here. "
                f"Name its base, or make one with `genomic-hf merge {self.name} FOLDER`."
            )
        return self.config()

    def weight_files(self) -> list[Path]:
        found = weight_files(self.path) if self.adapter is None else [self.path / ADAPTER_WEIGHTS]
        if not found or not all(path.is_file() for path in found):
            raise InputError(f"The weights of {self.name}, in safetensors form, are missing.")
        return found

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of each stored tensor."""
        shapes: dict[str, tuple[int, ...]] = {}
        for path in self.weight_files():
            try:
                with safe_open(path, "pt") as file:
                    shapes |= {k: tuple(file.get_slice(k).get_shape()) for k in file.keys()}  # noqa: SIM118
            except SafetensorError as error:
                raise InputError(f"{path} is cut short or damaged: {error}") from None
        return shapes

    def content_digest(self) -> str:
        """Changes with any weight or setting that is stored here."""
        if self.format == formats.MODEL and self.task in (None, "next_base"):
            return files.digest(self.settings, weights_fingerprint(self.path))
        weights = [files.file_digest(path) for path in self.weight_files()]
        return files.digest(self.settings, self.adapter, weights)

    def check_base(self, base: Any) -> None:
        """`base` is the loaded model that this adapter or head is about to go on."""
        fingerprint = self.settings.get("base_fingerprint")
        if fingerprint and base.config.base_fingerprint not in (None, fingerprint):
            raise InputError(
                f"{self.name} was trained on a different base model: the weights of "
                f"{base.name_or_path} are not the ones it saw."
            )
