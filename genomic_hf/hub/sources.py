"""From what a user calls a model (`demo`, a release, a Hub id or a folder) to its files."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download

from genomic_hf.architecture.releases import (
    BY_SIZE,
    DEMO,
    DEMO_FOLDER,
    RELEASES,
    find_release,
    is_builtin,
    pinned,
)
from genomic_hf.common.errors import InputError, one_line
from genomic_hf.common.files import read_json
from genomic_hf.common.options import ModelChoice
from genomic_hf.hub.download import HUB_ERRORS, converted_release, retrying


def is_hub_id(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)) and not Path(name).exists()


def canonical_name(name: str | Path) -> str:
    """The name that finds the same model from any working directory."""
    if is_builtin(name):
        release = find_release(name)
        return release.repo if release else str(DEMO)
    path = Path(name).expanduser()
    return str(path.resolve()) if path.is_dir() else str(name)


def model_folder(name: str | Path, weights: bool = True, **hub: Any) -> Path:
    """A local folder for `name`, downloading and converting if need be."""
    if is_builtin(name):
        hub.pop("revision", None)  # Releases are pinned.
        release = find_release(name)
        return converted_release(release, **hub) if release else DEMO_FOLDER
    path = Path(name).expanduser()
    if path.is_dir():
        return path
    if path.is_file():
        raise InputError(f"{name} is a file. Make a model folder of it with `genomic-hf convert`.")
    if not is_hub_id(str(name)):
        raise InputError(
            f"Unknown model {str(name)!r}. Give a folder, a Hub id (user/repo), `demo`, or one of "
            f"{', '.join(RELEASES)}."
        )
    patterns = ["*.json", "*.safetensors" if weights else "adapter_model.safetensors"]
    try:
        return Path(retrying(partial(snapshot_download, str(name), allow_patterns=patterns, **hub)))
    except HUB_ERRORS as error:
        raise InputError(
            f"The model {name} is not a folder here, and the Hub did not give it: {one_line(error)}"
        ) from None


def public_name(name: str | None, release: str | None = None) -> str | None:
    """What finds this base model on another machine; None for a folder of the user's own."""
    if name and (is_builtin(pinned(name)) or is_hub_id(name)):
        return str(name)
    if name and release is None and (Path(name) / "config.json").is_file():
        release = read_json(Path(name) / "config.json").get("release")
    found = find_release(release)
    return found.repo if found else None


def chosen_model(options: ModelChoice, own_data: bool) -> str:
    if options.model and options.model_size:
        raise InputError("Give either --model or --model_size.")
    if options.model:
        return options.model
    if options.model_size or own_data:
        return pinned(BY_SIZE[options.model_size or "7b"])
    return DEMO
