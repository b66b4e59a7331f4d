"""Arc's released checkpoints: where each is, its shape, and what it should score."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from genomic_hf.files import ASSETS
from genomic_hf.models.configuration import STRIPE, Evo2Config

BY_SIZE = {"1b": "evo2_1b_base", "7b": "evo2_7b", "20b": "evo2_20b", "40b": "evo2_40b"}
_BLOCK_LETTERS = {kind[0].upper(): kind for kind in STRIPE}


@dataclass(frozen=True)
class Release:
    name: str
    repo: str
    revision: str
    files: list[dict[str, Any]]  # name, size and sha256; the last two are None if unpinned
    blocks: str
    hidden_size: int
    heads: int
    intermediate_size: int
    filter_groups: int
    rotary_base: float
    rotary_scaling: float
    context: int
    needs_fp8: bool
    tensors: int
    tensor_bytes: int
    reference_loss: float | None
    reference_accuracy_percent: float | None

    def config(self) -> Evo2Config:
        """The architecture. FP8 scales are in the checkpoint, so they are not here."""
        return Evo2Config(
            hidden_size=self.hidden_size,
            intermediate_size=self.intermediate_size,
            num_hidden_layers=len(self.blocks),
            num_attention_heads=self.heads,
            block_types=[_BLOCK_LETTERS[letter] for letter in self.blocks],
            short_filter_groups=self.filter_groups,
            medium_filter_groups=self.filter_groups,
            rotary_base=self.rotary_base,
            rotary_scaling=self.rotary_scaling,
            max_position_embeddings=self.context,
            release=self.name,
            dtype="bfloat16",
        )


RELEASES = {
    name: Release(name, **facts)
    for name, facts in json.loads((ASSETS / "arc" / "releases.json").read_text()).items()
}


def find_release(name: object) -> Release | None:
    return next((r for r in RELEASES.values() if name in (r.name, r.repo)), None)


def needs_fp8(config: Evo2Config) -> bool:
    release = find_release(config.release)
    return bool(config.fp8_scales) or (release is not None and release.needs_fp8)
