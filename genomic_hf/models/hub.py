"""Upload a model to the Hub: an allow-list of files, with no local path in them."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, HfApi, get_token

from genomic_hf.errors import InputError, note
from genomic_hf.files import read_json
from genomic_hf.models import sources
from genomic_hf.models.card import model_card
from genomic_hf.models.download import HUB_ERRORS
from genomic_hf.models.tokenization import Evo2Tokenizer

_WEIGHTS = ("adapter_model.safetensors", "model.safetensors", "model-*-of-*.safetensors")
_CONFIGS = (
    "config.json",
    "adapter_config.json",
    "generation_config.json",
    "model.safetensors.index.json",
    "tokenizer_config.json",
)
_BASE_KEY = "base_model_name_or_path"


def open_repository(repo_id: str, token: str | None, private: bool | None) -> str:
    """Create the repository if need be, which proves the token; returns its full name."""
    if not (token or get_token()):
        raise InputError("Pushing to the Hub needs a token. Run `hf auth login`, or set HF_TOKEN.")
    with _hub_errors(f"Cannot create {repo_id} on the Hub"):
        return HfApi(token=token).create_repo(repo_id, private=private, exist_ok=True).repo_id


def push_folder(
    folder: Path,
    repo_id: str,
    token: str | None = None,
    private: bool | None = None,
    revision: str | None = None,
    base_model: str | None = None,
    commit_message: str | None = None,
) -> str:
    """Upload in one commit, and return its address. `folder` is only read."""
    sources.stored_config(folder)
    weights = [path for pattern in _WEIGHTS for path in sorted(folder.glob(pattern))]
    if not weights:
        raise InputError(f"{folder} holds no weights to push.")
    if base_model and not sources.public_name(base_model):
        raise InputError(f"--base_model must be a release or a Hub id, not {base_model}.")
    repo_id = open_repository(repo_id, token, private)
    with tempfile.TemporaryDirectory() as temporary:
        staged = Path(temporary)
        _stage_configs(folder, staged, base_model)
        (staged / "README.md").write_text(model_card(staged, repo_id), encoding="utf-8")
        files = [CommitOperationAdd(path.name, path) for path in (*weights, *staged.iterdir())]
        api = HfApi(token=token)
        with _hub_errors(
            f"The upload failed; nothing is lost, so try `genomic-hf push {folder} {repo_id}`"
        ):
            if revision:
                api.create_branch(repo_id, branch=revision, exist_ok=True)
            message = commit_message or "Upload with genomic_hf"
            commit = api.create_commit(repo_id, files, commit_message=message, revision=revision)
    return commit.commit_url


def push_model(model: Any, repo_id: str, **options: Any) -> str:
    with tempfile.TemporaryDirectory() as temporary:
        model.save_pretrained(temporary)
        return push_folder(Path(temporary), repo_id, **options)


def _stage_configs(folder: Path, staged: Path, base_model: str | None) -> None:
    Evo2Tokenizer().save_pretrained(staged)
    release = sources.stored_config(folder).get("release")
    for name in _CONFIGS:
        if not (folder / name).is_file():
            continue
        config = {k: v for k, v in read_json(folder / name).items() if not k.startswith("_name_or")}
        config.pop("name_or_path", None)
        if _BASE_KEY in config:
            config[_BASE_KEY] = sources.public_name(base_model or config[_BASE_KEY], release)
            if config[_BASE_KEY] is None:
                note(
                    "Warning: the base model is a local folder, so the upload cannot name it and "
                    "others must pass --base_model. To mend that, push the base, then push this "
                    "again with --base_model."
                )
        (staged / name).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


@contextmanager
def _hub_errors(what: str) -> Iterator[None]:
    try:
        yield
    except (*HUB_ERRORS, ValueError, RuntimeError) as error:
        raise InputError(f"{what}: {' '.join(str(error).split())[:300]}") from None
