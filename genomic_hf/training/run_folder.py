"""A run's output folder: choosing it, guarding what it holds, and `run.json`."""

from __future__ import annotations

import platform
import shutil
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from itertools import count
from pathlib import Path
from typing import Any

from genomic_hf import __version__
from genomic_hf.errors import InputError
from genomic_hf.files import read_json
from genomic_hf.training.checkpoints import MARKER, checkpoints_in

RUN_FILE = "run.json"
_RESULTS = (
    "adapter_model.safetensors",
    "adapter_config.json",
    "model*.safetensors",
    "model.safetensors.index.json",
    "test_results.json",
    "report.html",
)
_LIBRARIES = (
    "torch",
    "transformers",
    "accelerate",
    "peft",
    "datasets",
    "deepspeed",
    "bitsandbytes",
)


def default_output_dir(name: str, resume: str | bool | None) -> Path:
    """The first unused of outputs/NAME, outputs/NAME-2, ...; for a resume, the run's own."""
    if isinstance(resume, str) and Path(resume).is_dir():
        return Path(resume).parent if (Path(resume) / MARKER).is_file() else Path(resume)
    last = Path("outputs", name)
    for number in count(1):
        folder = Path("outputs", name if number == 1 else f"{name}-{number}")
        if not (folder.is_dir() and any(folder.iterdir())):
            break
        last = folder
    return last if resume else folder


def check_output_dir(folder: Path, overwrite: bool, checkpoint: Path | None) -> None:
    if folder.is_file():
        raise InputError(f"--output_dir {folder} is a file.")
    theirs = [name for name in ("README.md", "config.json") if (folder / name).exists()]
    if theirs and not overwrite and not (folder / RUN_FILE).exists() and not _results(folder):
        raise InputError(f"A run would replace {folder / theirs[0]}. Choose another --output_dir.")
    resumes_it = checkpoint is not None and checkpoint.parent.resolve() == folder.resolve()
    if overwrite or (resumes_it and not _results(folder)):
        return
    if _results(folder) and not (resumes_it and _status(folder) != "finished"):
        raise InputError(
            f"{folder} holds a finished run. Choose another --output_dir, or pass "
            "--overwrite_output_dir."
        )
    if checkpoints_in(folder) and not resumes_it:
        raise InputError(
            f"{folder} holds an unfinished run. Pass --resume_from_checkpoint to continue it, or "
            "--overwrite_output_dir to start again."
        )


def clear_output_dir(folder: Path, checkpoint: Path | None) -> None:
    """Remove an earlier run's results, so that none passes for this one's. Other files stay."""
    for path in _results(folder):
        path.unlink()
    if checkpoint is None or checkpoint.parent.resolve() != folder.resolve():
        for path in checkpoints_in(folder):
            shutil.rmtree(path)


def versions() -> dict[str, str]:
    found = {"genomic_hf": __version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def _results(folder: Path) -> list[Path]:
    return [path for pattern in _RESULTS for path in folder.glob(pattern)]


def _status(folder: Path) -> Any:
    return read_json(folder / RUN_FILE).get("status") if (folder / RUN_FILE).is_file() else None
