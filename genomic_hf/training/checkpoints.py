"""Tell whole checkpoints from torn ones, and refuse a resume that would not continue the run."""

from __future__ import annotations

import os
import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from genomic_hf.common import files, formats
from genomic_hf.common.errors import InputError, refused_pickle

MARKER = "checkpoint.json"
LAST_CHECKPOINT = "last"
_FORCE_SAFE_LOAD = "TORCH_FORCE_WEIGHTS_ONLY_LOAD"


def step_of(folder: Path) -> int | None:
    found = re.fullmatch("checkpoint-([0-9]+)", folder.name)
    return int(found[1]) if found else None


def checkpoints_in(output_dir: Path) -> list[Path]:
    """Whole or not, ours or not, by step."""
    found = [path for path in output_dir.glob("checkpoint-*") if step_of(path) is not None]
    return sorted(found, key=lambda path: step_of(path) or 0)


def mark_whole(folder: Path, identity: dict[str, Any], has_optimizer: bool) -> None:
    """Written last, so a checkpoint without it was cut off."""
    files.flush(folder)
    paths = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
    marker = {
        "identity": identity,
        "optimizer": has_optimizer,
        "files": {name: path.stat().st_size for name, path in paths.items()},
        "digests": {name: files.file_digest(path) for name, path in paths.items()},
    }
    files.write_json(folder / MARKER, marker, formats.CHECKPOINT)


def damage(folder: Path) -> str | None:
    if not folder.is_dir():
        return "it does not exist"
    if not (folder / MARKER).is_file():
        return "it was not written to the end"
    try:
        marker = files.read_json(folder / MARKER)
    except InputError as error:
        return str(error)
    formats.CHECKPOINT.check(marker.get(formats.KEY), folder)
    for name, size in marker["files"].items():
        path, digest = folder / name, marker.get("digests", {}).get(name)
        if not path.is_file() or path.stat().st_size != size:
            return f"{name} is missing or cut short"
        if not (files.file_digest(path) == digest if digest else _opens(path)):
            return f"{name} is damaged"
    return None


def check_resumable(folder: Path, identity: dict[str, Any]) -> None:
    marker = files.read_json(folder / MARKER)
    if not marker["optimizer"]:
        raise InputError(f"{folder} has no optimizer state: it was saved with --save_only_model.")
    check_same_run(folder, marker["identity"], identity)


def check_same_run(start: object, before: dict[str, Any], now: dict[str, Any]) -> None:
    changes = [
        f"\n  {name}: was {before[name]}, is now {value}"
        for name, value in now.items()
        if before.get(name, value) != value
    ]
    if changes:
        raise InputError(
            f"Resuming from {start} would not continue the same run. Undo these changes, or "
            f"start a new run:{''.join(changes)}"
        )


def remove_checkpoint(folder: Path) -> None:
    """The marker goes first, and anything that the user added stays."""
    try:
        names = files.read_json(folder / MARKER)["files"]
    except InputError:
        files.remove(folder)
        return
    for path in (
        folder / MARKER,
        *(p for p in folder.rglob("*") if str(p.relative_to(folder)) in names),
    ):
        path.unlink()
    for path in sorted((folder, *folder.rglob("*")), reverse=True):
        if path.is_dir() and not any(path.iterdir()):
            path.rmdir()


def _opens(path: Path) -> bool:
    """For a marker of the first release, which holds no digests."""
    try:
        if path.suffix == ".json":
            files.read_json(path)
        elif path.suffix == ".safetensors":
            safe_open(path, "pt")
        elif path.suffix in (".pt", ".pth"):
            with zipfile.ZipFile(path) as archive:
                return archive.testzip() is None
    except Exception:  # Damaged files fail in many ways inside their readers.
        return False
    return True


@contextmanager
def restricted_deepspeed_load() -> Iterator[None]:
    """DeepSpeed unpickles its checkpoints without restriction; this allows its own classes only."""
    from deepspeed.runtime.fp16.loss_scaler import DynamicLossScaler, LossScaler
    from deepspeed.runtime.zero.config import ZeroStageEnum
    from deepspeed.utils.tensor_fragment import fragment_address

    allowed: list[Any] = [DynamicLossScaler, LossScaler, ZeroStageEnum, fragment_address]
    before = os.environ.get(_FORCE_SAFE_LOAD, "0")
    os.environ[_FORCE_SAFE_LOAD] = "1"
    try:
        with torch.serialization.safe_globals([*allowed, OrderedDict, set]):
            yield
    finally:
        os.environ[_FORCE_SAFE_LOAD] = before


@contextmanager
def refusing_unsafe_pickles(folder: Path | None) -> Iterator[None]:
    try:
        yield
    except pickle.UnpicklingError as error:
        raise refused_pickle(folder, error) from None
