"""Tell whole checkpoints from torn ones, and refuse a resume that would not continue the run."""

from __future__ import annotations

import os
import pickle
import re
import shutil
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from genomic_hf.errors import InputError, refused_pickle
from genomic_hf.files import read_json, write_json
from genomic_hf.flags import LAST_CHECKPOINT
from genomic_hf.ranks import note_once

MARKER = "checkpoint.json"
_FORCE_SAFE_LOAD = "TORCH_FORCE_WEIGHTS_ONLY_LOAD"


def checkpoints_in(output_dir: Path) -> list[Path]:
    """Whole or not, oldest first."""
    found = [
        p for p in output_dir.glob("checkpoint-*") if re.fullmatch("checkpoint-[0-9]+", p.name)
    ]
    return sorted(found, key=lambda path: int(path.name.rpartition("-")[2]))


def mark_whole(folder: Path, identity: dict[str, Any], has_optimizer: bool) -> None:
    """Written last, so a checkpoint without it was cut off."""
    files = {str(p.relative_to(folder)): p.stat().st_size for p in folder.rglob("*") if p.is_file()}
    write_json(folder / MARKER, {"identity": identity, "optimizer": has_optimizer, "files": files})


def damage(folder: Path) -> str | None:
    if not folder.is_dir():
        return "it does not exist"
    try:
        files = read_json(folder / MARKER)["files"]
    except InputError as error:
        return str(error) if (folder / MARKER).is_file() else "it was not written to the end"
    for name, size in files.items():
        if not (folder / name).is_file() or (folder / name).stat().st_size != size:
            return f"{name} is missing or cut short"
    return None


def find_checkpoint(wanted: str | bool, output_dir: Path, quiet: bool = False) -> Path:
    """`wanted` is a checkpoint, a run's folder, or true for the last whole one in `output_dir`."""
    if str(wanted).lower() not in ("true", LAST_CHECKPOINT, "latest"):
        output_dir = Path(str(wanted)).expanduser()
        if not checkpoints_in(output_dir):
            if problem := damage(output_dir):
                raise InputError(f"Cannot resume from {wanted}: {problem}.")
            return output_dir
    for folder in reversed(checkpoints_in(output_dir)):
        if not (problem := damage(folder)):
            return folder
        if not quiet:
            note_once(f"Passing over {folder}: {problem}.")
    raise InputError(f"There is no whole checkpoint to resume from in {output_dir}.")


def check_resumable(folder: Path, identity: dict[str, Any]) -> None:
    marker = read_json(folder / MARKER)
    if not marker["optimizer"]:
        raise InputError(f"{folder} has no optimizer state: it was saved with --save_only_model.")
    changes = [
        f"\n  {name}: was {marker['identity'][name]}, is now {value}"
        for name, value in identity.items()
        if marker["identity"].get(name, value) != value
    ]
    if changes:
        raise InputError(
            f"Resuming from {folder} would not continue the same run. Undo these changes, or "
            f"start a new run:{''.join(changes)}"
        )


def remove_torn(output_dir: Path) -> None:
    for folder in checkpoints_in(output_dir):
        if not (folder / MARKER).is_file():
            shutil.rmtree(folder)


@contextmanager
def restricted_deepspeed_load() -> Iterator[None]:
    """DeepSpeed unpickles its checkpoints without restriction; this allows its own classes only."""
    from deepspeed.runtime.fp16.loss_scaler import DynamicLossScaler, LossScaler
    from deepspeed.runtime.zero.config import ZeroStageEnum
    from deepspeed.utils.tensor_fragment import fragment_address

    allowed: list[Any] = [
        DynamicLossScaler,
        LossScaler,
        ZeroStageEnum,
        fragment_address,
        OrderedDict,
        set,
    ]
    before = os.environ.get(_FORCE_SAFE_LOAD, "0")
    os.environ[_FORCE_SAFE_LOAD] = "1"
    try:
        with torch.serialization.safe_globals(allowed):
            yield
    finally:
        os.environ[_FORCE_SAFE_LOAD] = before


@contextmanager
def refusing_unsafe_pickles(folder: Path | None) -> Iterator[None]:
    try:
        yield
    except pickle.UnpicklingError as error:
        raise refused_pickle(folder, error) from None
