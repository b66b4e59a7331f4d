"""Read an Arc-format checkpoint one tensor at a time, without running anything pickled in it."""

from __future__ import annotations

import io
import pickle
import re
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from genomic_hf.errors import InputError, refused_pickle


class _InertRecipe:
    """Stands in for Transformer Engine's recipe classes, which hold nothing that we use."""

    def __new__(cls, *args: Any, **kwargs: Any) -> _InertRecipe:
        return super().__new__(cls)


_ALLOWED: list[Any] = [io.BytesIO] + [
    (type(name, (_InertRecipe,), {}), f"transformer_engine.common.recipe.{name}")
    for name in ("DelayedScaling", "Format", "_FormatHelper")
]


def find_parts(source: Path) -> list[Path]:
    """`source` itself, or the `.part0`, `.part1`, ... that it names or is one of."""
    whole = re.sub(r"\.part[0-9]+$", "", source.name)
    if source.is_file() and whole == source.name:
        return [source]
    parts: list[Path] = []
    while (part := source.with_name(f"{whole}.part{len(parts)}")).is_file():
        parts.append(part)
    if not parts:
        raise InputError(f"{source} is neither a checkpoint file nor the name of a release.")
    return parts


class JoinedParts(io.RawIOBase):
    """Several files read as one, so that the 40B's halves need no joining on disk."""

    def __init__(self, parts: list[Path]) -> None:
        self.files = [part.open("rb") for part in parts]
        *self.starts, self.size = accumulate((part.stat().st_size for part in parts), initial=0)
        self.position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        view, filled = memoryview(buffer).cast("B"), 0
        for file, start in zip(self.files, self.starts, strict=True):
            if self.position >= start and filled < len(view):
                file.seek(self.position - start)
                count = file.readinto(view[filled:])
                filled, self.position = filled + count, self.position + count
        return filled

    def close(self) -> None:
        for file in self.files:
            file.close()
        super().close()


class ArcFile:
    """`entries` holds the tensors on the meta device; `read` fetches one's values."""

    def __init__(self, stream: JoinedParts, name: str) -> None:
        self.stream, self.name = stream, name
        if stream.read(2) != b"PK":
            raise InputError(f"{name} is not a PyTorch checkpoint: it is not a zip archive.")
        stream.seek(0)
        self.entries = _restricted_load(stream, name, "meta")
        if not isinstance(self.entries, dict) or not all(type(k) is str for k in self.entries):
            raise InputError(f"{name} does not hold a flat dictionary of tensors.")

    def read(self, key: str) -> Tensor:
        like = self.entries[key]
        span = 1 + sum((n - 1) * step for n, step in zip(like.shape, like.stride(), strict=True))
        raw = torch.empty(span * like.element_size(), dtype=torch.uint8)
        start = like.untyped_storage()._checkpoint_offset
        self.stream.seek(start + like.storage_offset() * like.element_size())
        if self.stream.readinto(raw.numpy()) != len(raw):
            raise InputError(f"{self.name} is cut short inside {key}.")
        return raw.view(like.dtype).as_strided(like.shape, like.stride())

    def read_nested(self, key: str) -> Any:
        """A blob of Transformer Engine state, which is a checkpoint of its own."""
        blob = self.entries[key]
        if isinstance(blob, Tensor):
            blob = io.BytesIO(self.read(key).numpy().tobytes()) if blob.numel() else None
        if not isinstance(blob, io.BytesIO):
            return None
        blob.seek(0)
        return _restricted_load(blob, f"{key} in {self.name}", "cpu")


def _restricted_load(stream: Any, name: str, device: str) -> Any:
    try:
        with torch.serialization.safe_globals(_ALLOWED):
            return torch.load(stream, map_location=device, weights_only=True)
    except pickle.UnpicklingError as error:
        raise refused_pickle(name, error) from None
    except Exception as error:  # A damaged archive fails in many ways inside torch.
        raise InputError(
            f"{name} is cut short or damaged, or one of its parts is missing: "
            f"{str(error).partition('. ')[0]}"
        ) from None
