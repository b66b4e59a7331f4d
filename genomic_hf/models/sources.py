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
from genomic_hf.models.head import ExonClassifierConfig
from genomic_hf.models.releases import BY_SIZE, RELEASES, find_release
from genomic_hf.options import ModelChoice

DEMO = "demo"
DEMO_NOTICE = "The demo model is not Arc's: it is a small one of the same architecture."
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


def is_head(folder: Path) -> bool:
    return stored_config(folder).get("model_type") == ExonClassifierConfig.model_type


def is_exon_model(folder: Path) -> bool:
    if is_adapter(folder):
        return read_json(base_file(folder)).get("task_type") == "TOKEN_CLS"
    whole = "Evo2ForExonClassification" in (stored_config(folder).get("architectures") or ())
    return whole or is_head(folder)


def base_file(folder: Path) -> Path:
    """The file in which an adapter or a head names its base model."""
    return folder / ("adapter_config.json" if is_adapter(folder) else "config.json")


def base_of(folder: Path) -> str:
    base = read_json(base_file(folder)).get("base_model_name_or_path")
    if not base:
        raise InputError(f"{folder} does not name its base model. Give it with --base_model.")
    return base


def check_same_base(fingerprint: str | None, base: Any, folder: Path) -> None:
    if fingerprint and base.config.base_fingerprint not in (None, fingerprint):
        raise InputError(
            f"{folder} was trained on a different base model: the weights of "
            f"{base.name_or_path} are not the ones it saw."
        )


def public_name(name: str | None, release: str | None = None) -> str | None:
    """What finds this base model on another machine; None for a folder of the user's own."""
    if name and (is_builtin(name) or is_hub_id(name)):
        return name
    if name and release is None and (Path(name) / "config.json").is_file():
        release = stored_config(Path(name)).get("release")
    found = find_release(release)
    return found.repo if found else None


def chosen_model(options: ModelChoice, own_data: bool) -> str:
    if options.model and options.model_size:
        raise InputError("Give either --model or --model_size.")
    if options.model_size:
        return BY_SIZE[options.model_size]
    return options.model or (BY_SIZE["7b"] if own_data else DEMO)


def stored_config(folder: Path) -> dict[str, Any]:
    if not (folder / "config.json").is_file():
        raise InputError(f"{folder} is not a finished model: it has no config.json.")
    return read_json(folder / "config.json")


def described(name: str) -> dict[str, Any]:
    """The config of a model of any kind, with no weights downloaded."""
    if is_builtin(name):
        return builtin_config(name).to_dict()
    return stored_config(model_folder(name, weights=False))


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
