"""Where things are stored, and how to write them so that a killed run loses nothing."""

from __future__ import annotations

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xxhash

from genomic_hf.errors import InputError

ASSETS = Path(__file__).parent / "assets"
FORMAT_VERSION = 1


def cache_dir(kind: str) -> Path:
    """The folder for one kind of derived data, beside the Hugging Face cache by default."""
    home = os.environ.get("HF_HOME") or (
        Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "huggingface"
    )
    folder = Path(os.environ.get("GENOMIC_HF_CACHE") or Path(home) / "genomic_hf").expanduser()
    (folder / kind).mkdir(parents=True, exist_ok=True)
    return folder / kind


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary name for a file or folder, renamed to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".partial.{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        _remove(temporary)


def remove_partials(path: Path) -> None:
    """Delete what killed writers of `path` left. The caller must hold a lock on `path`."""
    for entry in path.parent.glob(".partial.*"):
        if entry.name.split(".", 3)[-1] == path.name:
            _remove(entry)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def share_weights(folder: Path) -> None:
    """safetensors makes its files readable by their owner alone; give them the config's mode."""
    for path in folder.glob("*.safetensors"):
        shutil.copymode(folder / "config.json", path)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Write one of our formats, with its version."""
    write_text(path, json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} does not hold a JSON object.")
    check_format_version(content.get("format_version", FORMAT_VERSION), str(path))
    return content


def check_format_version(version: int, what: str) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{what} has format version {version}, and this genomic_hf reads up to "
            f"{FORMAT_VERSION}. Upgrade genomic_hf."
        )


def digest(*parts: Any) -> str:
    """A stable hash of JSON-like values."""
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, sort_keys=True).encode())


def file_digest(path: Path) -> str:
    hasher = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            hasher.update(block)
    return hasher.hexdigest()


def require_disk(folder: Path, needed: int, what: str, cure: str) -> None:
    existing = next(parent for parent in (folder, *folder.absolute().parents) if parent.exists())
    free = shutil.disk_usage(existing).free
    if needed > free:
        raise InputError(
            f"{what} needs {format_bytes(needed)}, but {existing} has {format_bytes(free)} free. "
            f"{cure}"
        )


def format_bytes(count: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count / 1e3:.1f} kB"
