"""What a run starts from: a whole model, or an adapter that it goes on training."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig

from genomic_hf.common import formats
from genomic_hf.common.errors import InputError, some
from genomic_hf.common.options import LoraOptions
from genomic_hf.common.ranks import note_once
from genomic_hf.hub.stored import StoredModel
from genomic_hf.models.heads import HEAD
from genomic_hf.models.lora import DEFAULT_LORA, lora_targets, matching_targets
from genomic_hf.models.trained_parts import PEFT_PREFIX, base_settings
from genomic_hf.training.weights import saved_weights

_FLAGS = {"r": "lora_rank", "lora_alpha": "lora_alpha", "lora_dropout": "lora_dropout"}
_INHERITED = (*_FLAGS, "use_rslora", "use_dora", "rank_pattern", "alpha_pattern")


class Start:
    """From an adapter, the result is again one adapter on the same base, which pushes as it is."""

    def __init__(self, name: str) -> None:
        self.given = StoredModel.describe(name)
        self.adapter = self.given if self.given.format == formats.ADAPTER else None
        self.base = self.given.base() if self.adapter else name
        self.base_stored = StoredModel.describe(self.base) if self.adapter else self.given
        self.config = self.base_stored.backbone_config()
        self.settings: dict[str, Any] = {}
        if self.adapter:
            self.settings = {k: v for k, v in base_settings(self.adapter).items() if v is not None}
            self.config.update(self.settings)
            self.config.from_demo |= self.adapter.from_demo

    def folders(self) -> set[Path]:
        """Where its files really are, through any links."""
        folders = {s.folder for s in (self.given, self.base_stored) if s.folder}
        files = [path for folder in folders for path in folder.glob("*.safetensors")]
        return {*(f.resolve() for f in folders), *(path.resolve().parent for path in files)}

    def require_whole(self) -> None:
        self.given.backbone_config()

    def lora_config(
        self, options: LoraOptions, blocks: Sequence[str], defaults: dict[str, Any]
    ) -> LoraConfig:
        given = {key: getattr(options, flag) for key, flag in _FLAGS.items()}
        given = {key: value for key, value in given.items() if value is not None}
        names = None
        if options.target_modules is not None:
            names = [name.strip() for name in options.target_modules.split(",") if name.strip()]
        if self.adapter is None:
            return LoraConfig(
                **DEFAULT_LORA | defaults | given, target_modules=lora_targets(blocks, names)
            )
        stored = self.adapter.adapter or {}
        if stored.get("peft_type") != "LORA":
            self.require_whole()
        for key in given.keys() & {"r", "lora_alpha"}:
            if given[key] != stored[key]:
                raise InputError(
                    f"{self.adapter.name} has {_FLAGS[key]} {stored[key]}, so a run that starts "
                    f"from it cannot have {given[key]}. To change that, merge it first."
                )
        if names is None and isinstance(stored["target_modules"], list):
            names = matching_targets(blocks, stored["target_modules"])
        inherited = {key: stored[key] for key in _INHERITED if key in stored}
        return LoraConfig(**inherited | given, target_modules=lora_targets(blocks, names))

    @torch.no_grad()
    def load_adapter_into(self, model: Any) -> None:
        """Blocks above the model's last are left out, and so is a head for another use."""
        if self.adapter is None:
            return
        base, name = model.get_base_model(), self.adapter.name
        self.adapter.check_base(base)
        weights, own = saved_weights(model, self.adapter), dict(model.named_parameters())
        head = {
            key: weights.pop(key) for key in list(weights) if key.startswith(PEFT_PREFIX + HEAD)
        }
        head.pop(f"{PEFT_PREFIX}{HEAD}.origin", None)
        fits = all(key in own and own[key].shape == value.shape for key, value in head.items())
        is_same_use = (self.adapter.task, self.settings.get("exon_layer")) == (
            base.task,
            base.config.exon_layer,
        )
        keeps_head = bool(head) and fits and is_same_use
        if keeps_head:
            weights |= head
        weights = {k: v for k, v in weights.items() if _block_of(k) < len(base.model.layers)}
        if strangers := [k for k, v in weights.items() if k not in own or own[k].shape != v.shape]:
            raise InputError(
                f"{name} holds weights that this run would not train: {some(strangers, 3)}. "
                "Leave --target_modules out, or merge it first."
            )
        for key, value in weights.items():
            own[key].copy_(value)
        base.config.from_demo |= self.adapter.from_demo
        started_from = {"started_from": self.adapter.content_digest()}
        base.config.exon_training = self.adapter.training | started_from
        note_once(f"Starting from the adapter {name}{', with its head' if keeps_head else ''}.")


def _block_of(key: str) -> int:
    found = re.search(r"\.layers\.([0-9]+)\.", key)
    return int(found[1]) if found else 0
