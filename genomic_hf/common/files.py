"""Where things are stored, and how to write them so that a killed run loses nothing."""

from __future__ import annotations

import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import xxhash
from filelock import FileLock

from genomic_hf.common import formats
from genomic_hf.common.errors import InputError, note, one_line

ASSETS = Path(__file__).parents[1] / "assets"
Content = TypeVar("Content")
_PARTIAL = re.compile(r"\.partial\.[0-9a-f]{8}\.(.*)", re.DOTALL)


def cache_dir(kind: str) -> Path:
    """The folder for one kind of derived data, beside the Hugging Face cache by default."""
    home = os.environ.get("HF_HOME") or (
        Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "huggingface"
    )
    folder = Path(os.environ.get("GENOMIC_HF_CACHE") or Path(home) / "genomic_hf").expanduser()
    (folder / kind).mkdir(parents=True, exist_ok=True)
    return folder / kind


def cached(path: Path, build: Callable[[Path], None], read: Callable[[Path], Content]) -> Content:
    """Read an entry of a cache, which is built first if it is absent or cannot be read.

    The lock has no time limit: other ranks and runs wait on it while one builds.
    """
    with suppress(Exception):
        return read(path)
    with FileLock(f"{path}.lock"):
        if path.exists():
            try:
                return read(path)
            except MemoryError:
                raise
            except Exception as error:  # Damaged files fail in many ways inside their readers.
                note(f"The cached {path} is damaged ({one_line(error)}), so it is made again.")
                remove(path)
        remove_partials(path.parent, path.name)
        with atomic(path) as temporary:
            build(temporary)
        return read(path)


@contextmanager
def scratch(path: Path) -> Iterator[Path]:
    """A name beside `path` for a file or folder that is gone after the block."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".partial.{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield temporary
    finally:
        remove(temporary)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary name for a file or folder, renamed to `path` if the block succeeds."""
    with scratch(path) as temporary:
        yield temporary
        flush(temporary)
        temporary.replace(path)


def flush(path: Path) -> None:
    """Put a file, or a folder's files, on the disk: a power cut could leave zeros otherwise."""
    for each in path.rglob("*") if path.is_dir() else [path]:
        if each.is_file():
            with each.open("rb") as file:
                os.fsync(file.fileno())


def remove_partials(folder: Path, name: str | None = None) -> None:
    """Delete what killed writers left, of one name or of any. The caller must hold the lock."""
    for entry in folder.glob(".partial.*"):
        if (found := _PARTIAL.fullmatch(entry.name)) and name in (None, found[1]):
            remove(entry)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def is_same(first: str | Path, second: str | Path) -> bool:
    """Whether two paths point to one thing, through `~` and links of either kind."""
    try:
        return Path(first).expanduser().samefile(Path(second).expanduser())
    except (OSError, RuntimeError):  # One does not exist, or is no path at all.
        return False


def share_weights(folder: Path) -> None:
    """safetensors makes its files readable by their owner alone; give them the config's mode."""
    for path in folder.glob("*.safetensors"):
        shutil.copymode(folder / "config.json", path)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="replace")


def write_json(path: Path, content: dict[str, Any], format: formats.Format) -> None:
    write_text(path, json.dumps(format.stamp(content), indent=2) + "\n")


def read_json(path: Path, format: formats.Format | None = None) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} does not hold a JSON object.")
    if format:
        format.check(content.get(formats.KEY), path)
    return content


def digest(*parts: Any) -> str:
    """A stable hash of JSON-like values."""
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, sort_keys=True).encode())


def file_digest(path: Path) -> str:
    hasher = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            hasher.update(block)
    return hasher.hexdigest()


def nearest_existing(path: Path) -> Path:
    return next(each for each in (path, *path.absolute().parents) if each.exists())


def require_disk(folder: Path, needed: int, what: str, cure: str) -> None:
    existing = nearest_existing(folder)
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
