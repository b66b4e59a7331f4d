"""Read an Arc-format checkpoint one tensor at a time, without running anything pickled in it."""

from __future__ import annotations

import io
import pickle
import re
import struct
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from genomic_hf.common.errors import InputError, one_line, refused_pickle


class _InertRecipe:
    """Stands in for Transformer Engine's recipe classes, which hold nothing that we use."""

    def __new__(cls, *args: Any, **kwargs: Any) -> _InertRecipe:
        return super().__new__(cls)


_RECIPES = {
    ("transformer_engine.common.recipe", name): type(name, (_InertRecipe,), {})
    for name in ("DelayedScaling", "Format", "_FormatHelper", "MMParams", "QParams")
}
_STORAGES = {
    "BFloat16Storage": torch.bfloat16,
    "HalfStorage": torch.float16,
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
    "IntStorage": torch.int32,
    "LongStorage": torch.int64,
}
_LOCAL_HEADER = struct.Struct("<26xHH")  # of a zip member: the lengths of its name and extras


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


@dataclass
class StoredTensor:
    """A view into one member of the archive."""

    storage: tuple[torch.dtype, str]
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def dtype(self) -> torch.dtype:
        return self.storage[0]


class ArcFile:
    """`entries` says where each tensor is; `read` fetches one's values.

    `torch.load` cannot serve: it maps or reads the whole file, and on the meta device it
    assumes the offsets that `torch.save` gives, which zipping the files again changes.
    """

    def __init__(self, stream: JoinedParts, name: str) -> None:
        self.stream, self.name = stream, name
        if stream.read(2) != b"PK":
            raise InputError(f"{name} is not a PyTorch checkpoint: it is not a zip archive.")
        with _refusing_damage(name):
            self.archive = zipfile.ZipFile(stream)
            index = min((n for n in self.archive.namelist() if n.endswith("data.pkl")), key=len)
            self.root = index.removesuffix("data.pkl")
            self.entries = _IndexReader(io.BytesIO(self.archive.read(index))).load()
        if not isinstance(self.entries, dict) or not all(type(k) is str for k in self.entries):
            raise InputError(f"{name} does not hold a flat dictionary of tensors.")

    def read(self, key: str) -> Tensor:
        entry = self.entries[key]
        with _refusing_damage(f"{key} in {self.name}"):
            member = self.archive.getinfo(f"{self.root}data/{entry.storage[1]}")
            steps = zip(entry.shape, entry.strides, strict=True)
            span = 1 + sum((size - 1) * step for size, step in steps)
            start, size = entry.offset * entry.dtype.itemsize, span * entry.dtype.itemsize
            if start + size > member.file_size:
                raise EOFError("it reaches beyond its storage")
            raw = torch.frombuffer(self._read_part(member, start, size), dtype=entry.dtype)
        return raw.as_strided(entry.shape, entry.strides)

    def read_nested(self, key: str) -> Any:
        """Transformer Engine's state: a checkpoint of its own, or from version 2 a plain pickle."""
        blob = self.entries[key]
        if isinstance(blob, io.BytesIO):
            content = blob.getvalue()
        elif isinstance(blob, StoredTensor) and all(blob.shape):
            content = self.read(key).numpy().tobytes()
        else:
            return None
        with _refusing_damage(f"{key} in {self.name}"):
            if content.startswith(b"PK"):
                return _load_weights_only(content)
            return _StateReader(io.BytesIO(content)).load()

    def _read_part(self, member: zipfile.ZipInfo, start: int, size: int) -> bytearray:
        part = bytearray(size)
        if member.compress_type == zipfile.ZIP_STORED:  # `zipfile` would read up to `start`.
            self.stream.seek(member.header_offset)
            lengths = _LOCAL_HEADER.unpack(self.stream.read(_LOCAL_HEADER.size))
            self.stream.seek(sum(lengths) + start, io.SEEK_CUR)
            filled = self.stream.readinto(part)
        else:
            with self.archive.open(member) as file:
                file.seek(start)
                filled = file.readinto(part)  # type: ignore[attr-defined]
        if filled != size:
            raise EOFError("the file ends inside it")
        return part


def _load_weights_only(content: bytes) -> Any:
    allowed: list[Any] = [(stand_in, ".".join(name)) for name, stand_in in _RECIPES.items()]
    with torch.serialization.safe_globals([io.BytesIO, *allowed]):
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)


class _RestrictedUnpickler(pickle.Unpickler):
    allowed: dict[tuple[str, str], Any]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in self.allowed:
            raise pickle.UnpicklingError(f"GLOBAL {module}.{name} is not allowed")
        return self.allowed[module, name]


_PLAIN: dict[tuple[str, str], Any] = {
    **_RECIPES,
    ("collections", "OrderedDict"): OrderedDict,
    ("_io", "BytesIO"): io.BytesIO,
    ("_codecs", "encode"): lambda text, _: text.encode("latin-1"),
    ("__builtin__", "bytes"): lambda: b"",
}


class _IndexReader(_RestrictedUnpickler):
    allowed = {
        **_PLAIN,
        **{("torch", name): dtype for name, dtype in _STORAGES.items()},
        ("torch._utils", "_rebuild_tensor_v2"): lambda *fields: StoredTensor(*fields[:4]),
        ("torch._utils", "_rebuild_parameter"): lambda tensor, *_: tensor,
    }

    def persistent_load(self, identifier: Any) -> tuple[torch.dtype, str]:
        return identifier[1], identifier[2]


class _StateReader(_RestrictedUnpickler):
    allowed = {
        **_PLAIN,
        # torch's own function of this name would unpickle the bytes without restriction.
        ("torch.storage", "_load_from_bytes"): _load_weights_only,
        ("torch._utils", "_rebuild_tensor_v2"): lambda storage, offset, shape, strides, *_: (
            torch.empty(0, dtype=storage.dtype).set_(storage.untyped(), offset, shape, strides)
        ),
    }


@contextmanager
def _refusing_damage(name: str) -> Iterator[None]:
    try:
        yield
    except pickle.UnpicklingError as error:
        raise refused_pickle(name, error) from None
    except MemoryError:
        raise
    except Exception as error:  # A damaged archive or pickle fails in many ways.
        raise InputError(
            f"{name} is cut short or damaged, or one of its parts is missing: {one_line(error)}"
        ) from None
