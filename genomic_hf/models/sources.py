"""From what a user calls a model (`demo`, a release, a Hub id or a folder) to its files."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download

from genomic_hf.errors import InputError
from genomic_hf.files import ASSETS, read_json
from genomic_hf.models.configuration import Evo2Config
from genomic_hf.models.download import HUB_ERRORS, converted_release
from genomic_hf.models.releases import RELEASES, find_release

DEMO = "demo"
DEMO_NOTICE = "`demo` is a small model of Evo 2's architecture for trying things; not Arc's model."
HUB_OPTIONS = ("revision", "token", "cache_dir", "local_files_only", "force_download")


def is_builtin(name: object) -> bool:
    return name == DEMO or find_release(name) is not None


def is_hub_id(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)) and not Path(name).exists()


def builtin_config(name: str) -> Evo2Config:
    release = find_release(name)
    return release.config() if release else Evo2Config.from_pretrained(ASSETS / DEMO)


def canonical_name(name: str | Path) -> str:
    """The name that finds the same model from any working directory."""
    if release := find_release(name):
        return release.repo
    return str(name) if name == DEMO or not Path(name).is_dir() else str(Path(name).resolve())


def model_folder(name: str | Path, weights: bool = True, **hub: Any) -> Path:
    """A local folder for `name`, downloading and converting if need be."""
    if name == DEMO:
        return ASSETS / DEMO
    if release := find_release(name):
        hub.pop("revision", None)  # Releases are pinned.
        return converted_release(release, **hub)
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
    patterns = ["*.json", "*.safetensors"] if weights else ["*.json"]
    try:
        return Path(snapshot_download(str(name), allow_patterns=patterns, **hub))
    except HUB_ERRORS as error:
        raise InputError(
            f"The model {name} is not a folder here, and the Hub did not give it: "
            f"{str(error).strip().splitlines()[0]}"
        ) from None


def is_adapter(folder: Path) -> bool:
    return (folder / "adapter_config.json").is_file()


def stored_config(folder: Path) -> dict[str, Any]:
    if not (folder / "config.json").is_file():
        raise InputError(f"{folder} is not a finished model: it has no config.json.")
    return read_json(folder / "config.json")


def backbone_config(name: str) -> Evo2Config:
    """The architecture of a base model, with no weights downloaded."""
    if is_builtin(name):
        return builtin_config(name)
    folder = model_folder(name, weights=False)
    if is_adapter(folder):
        raise InputError(
            f"{name} is an adapter, and a base model is needed here. Name its base, or save "
            "`merge_and_unload()` of it and name that."
        )
    kind = stored_config(folder).get("model_type")
    if kind != Evo2Config.model_type:
        raise InputError(f"{name} is a model of type {kind!r}, not an Evo 2 backbone.")
    return Evo2Config.from_pretrained(folder)
