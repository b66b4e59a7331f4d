"""The models that are known by name: `demo`, and Arc's releases with their shapes and scores."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from genomic_hf.common.files import ASSETS


class Builtin(str):
    """A name that means our model, even beside a folder of the user's with that name."""


STRIPE = ("short", "medium", "long", "attention", "short", "medium", "long")
DEMO, DEMO_FOLDER = Builtin("demo"), ASSETS / "demo"
DEMO_FINGERPRINT = "97ae33fb1ed0e720b0741545f90918d7"
DEMO_NOTICE = "The demo model is not Arc's: it is a small one of the same architecture."
BY_SIZE = {"1b": "evo2_1b_base", "7b": "evo2_7b", "20b": "evo2_20b", "40b": "evo2_40b"}
_BLOCK_LETTERS = {kind[0].upper(): kind for kind in STRIPE}


@dataclass(frozen=True)
class Release:
    name: str
    repo: str
    revision: str
    files: list[dict[str, Any]]  # name, size and sha256; the last two are None if not known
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

    def settings(self) -> dict[str, Any]:
        """For `Evo2Config`. FP8 scales are in the checkpoint, so they are not here."""
        return {
            "hidden_size": self.hidden_size,
            "intermediate_size": self.intermediate_size,
            "num_hidden_layers": len(self.blocks),
            "num_attention_heads": self.heads,
            "block_types": [_BLOCK_LETTERS[letter] for letter in self.blocks],
            "short_filter_groups": self.filter_groups,
            "medium_filter_groups": self.filter_groups,
            "rotary_base": self.rotary_base,
            "rotary_scaling": self.rotary_scaling,
            "max_position_embeddings": self.context,
            "release": self.name,
            "dtype": "bfloat16",
        }


RELEASES = {
    name: Release(name, **facts)
    for name, facts in json.loads((ASSETS / "arc" / "releases.json").read_text()).items()
}


def find_release(name: object) -> Release | None:
    return next((r for r in RELEASES.values() if name in (r.name, r.repo)), None)


def is_builtin(name: object) -> bool:
    """Whether `name` means `demo` or a release. A model in a folder of that name comes first."""
    if name != DEMO and find_release(name) is None:
        return False
    return isinstance(name, Builtin) or not _holds_model(Path(str(name)))


def pinned(name: str) -> str:
    """For a name that we stored or chose. The user's own folders are stored by their full path."""
    return Builtin(name) if name == DEMO or find_release(name) else name


def _holds_model(folder: Path) -> bool:
    """A download of one of Arc's repositories does not: it has no transformers config."""
    config = folder / "config.json"
    has_config = config.is_file() and b'"model_type"' in config.read_bytes()
    return has_config or (folder / "adapter_config.json").is_file()
