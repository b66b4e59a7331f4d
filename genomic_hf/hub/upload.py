"""Upload a model to the Hub: an allow-list of files, with no local path in them."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, ModelCard, get_token

from genomic_hf.architecture.configuration import UPLOADED
from genomic_hf.architecture.tokenization import Evo2Tokenizer
from genomic_hf.common.errors import InputError, note, one_line
from genomic_hf.common.files import read_json
from genomic_hf.hub.card import write_card
from genomic_hf.hub.download import HUB_ERRORS
from genomic_hf.hub.sources import public_name
from genomic_hf.hub.stored import ADAPTER_CONFIG, ADAPTER_WEIGHTS, BASE_KEY, StoredModel

_INDEX, _GENERATION = "model.safetensors.index.json", "generation_config.json"
_CONFIGS = ("config.json", ADAPTER_CONFIG, _GENERATION, _INDEX, "tokenizer_config.json")
Token = str | bool | None


class PushMixin:
    """`push_to_hub` with our card, for anything that has `save_pretrained`."""

    def push_to_hub(
        self: Any,
        repo_id: str,
        *,
        commit_message: str | None = None,
        commit_description: str | None = None,
        private: bool | None = None,
        token: Token = None,
        revision: str | None = None,
        create_pr: bool = False,
        max_shard_size: int | str | None = "50GB",
        tags: list[str] | None = None,
        base_model: str | None = None,
    ) -> str:
        """As in transformers. `base_model` is the Hub id of a base that was a local folder."""
        with tempfile.TemporaryDirectory() as temporary:
            self.save_pretrained(temporary, max_shard_size=max_shard_size or "50GB")
            return push_folder(
                Path(temporary),
                repo_id,
                commit_message=commit_message,
                commit_description=commit_description,
                private=private,
                token=token,
                revision=revision,
                create_pr=create_pr,
                base_model=base_model,
                metadata={"tags": [*(tags or ()), *(getattr(self, "model_tags", None) or ())]},
            )


def open_repository(repo_id: str, token: Token, private: bool | None) -> str:
    """Create the repository if need be, which proves the token; returns its full name."""
    if not (token or get_token()):
        raise InputError("Pushing to the Hub needs a token. Run `hf auth login`, or set HF_TOKEN.")
    api = HfApi(token=token)
    with _hub_errors(f"Cannot create {repo_id} on the Hub"):
        repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
        is_exposed = private and api.repo_info(repo_id).private is False
    if is_exposed:
        raise InputError(
            f"{repo_id} is already public, so nothing was uploaded. Make it private in its "
            "settings on the Hub, or choose another name."
        )
    return repo_id


def push_folder(
    folder: Path,
    repo_id: str,
    *,
    commit_message: str | None = None,
    commit_description: str | None = None,
    private: bool | None = None,
    token: Token = None,
    revision: str | None = None,
    create_pr: bool = False,
    base_model: str | None = None,
    metadata: dict[str, Any] | None = None,
) -> str:
    """Upload in one commit, and return its address. `metadata` goes into the card's header."""
    stored = StoredModel.open(folder)
    stored.shapes()
    weights = stored.weight_files()
    if base_model:
        _check_base(stored, base_model)
    repo_id = open_repository(repo_id, token, private)
    api = HfApi(token=token)
    with tempfile.TemporaryDirectory() as temporary:
        staged = Path(temporary, "upload")
        _stage(stored, staged, repo_id, base_model, metadata or {})
        new = {path.name: path for path in (*weights, *staged.iterdir())}
        cure = f"The upload failed; nothing is lost, so try `genomic-hf push {folder} {repo_id}`"
        with _hub_errors(cure):
            if revision and not revision.startswith("refs/pr/"):
                api.create_branch(repo_id, branch=revision, exist_ok=True)
            present = set(api.list_repo_files(repo_id, revision=revision))
            fetch = partial(api.hf_hub_download, repo_id, revision=revision, cache_dir=temporary)
            stale = _earlier_upload(present, fetch) - new.keys()
            if ADAPTER_CONFIG in present - stale - new.keys():
                note(f"Warning: {repo_id} holds an adapter of yours, which loads in place of this.")
            operations: list[Any] = [
                *(CommitOperationAdd(name, path) for name, path in new.items()),
                *map(CommitOperationDelete, sorted(stale)),
            ]
            commit = api.create_commit(
                repo_id,
                operations,
                commit_message=commit_message or "Upload with genomic_hf",
                commit_description=commit_description,
                revision=revision,
                create_pr=create_pr,
            )
    return commit


def _check_base(stored: StoredModel, base_model: str) -> None:
    """Its shape is compared here, and its weights when the upload is loaded."""
    if not public_name(base_model):
        raise InputError(f"--base_model must be a release or a Hub id, not {base_model}.")
    width = stored.settings.get("hidden_size")
    if width not in (None, theirs := StoredModel.describe(base_model).config().hidden_size):
        raise InputError(
            f"{stored.name} was trained on a different base model: one {width} wide, where "
            f"{base_model} is {theirs}."
        )


def _stage(
    stored: StoredModel, staged: Path, repo_id: str, base_model: str | None, metadata: dict
) -> None:
    Evo2Tokenizer().save_pretrained(staged)
    configs = {n: read_json(stored.path / n) for n in _CONFIGS if (stored.path / n).is_file()}
    weights = [path.name for path in stored.weight_files()]
    if "config.json" in configs:
        uploaded = {*configs, *weights, "tokenizer_config.json", "README.md"}
        configs["config.json"][UPLOADED] = sorted(uploaded)
    for name, config in configs.items():
        for key in ("_name_or_path", "name_or_path"):
            config.pop(key, None)
        if BASE_KEY in config:
            base = base_model or config[BASE_KEY]
            config[BASE_KEY] = public_name(base, stored.settings.get("release"))
            if config[BASE_KEY] is None:
                note(
                    "Warning: the base model is a local folder, so the upload cannot name it and "
                    "others must pass --base_model. To mend that, push the base, then push this "
                    "again with --base_model."
                )
        (staged / name).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    write_card(staged, repo_id)
    if any(metadata.values()):
        card = ModelCard.load(staged / "README.md")
        tags = list(dict.fromkeys([*card.data["tags"], *(metadata.get("tags") or ())]))
        for key, value in (metadata | {"tags": tags}).items():
            card.data[key] = value or card.data.get(key)
        card.save(staged / "README.md")


def _earlier_upload(present: set[str], download: Callable[[str], Any]) -> set[str]:
    """Those of a repository's files that we put there."""

    def fetch(name: str) -> dict[str, Any]:
        with suppress(InputError):
            return read_json(Path(download(name))) if name in present else {}
        return {}

    config = fetch("config.json")
    if UPLOADED in config:
        return present & set(config[UPLOADED])
    # An upload without the list is ours if it has our tokenizer, and then holds one model's files.
    if fetch("tokenizer_config.json").get("tokenizer_class") != Evo2Tokenizer.__name__:
        return set()
    shards = fetch(_INDEX).get("weight_map", {}).values()
    return present & {*_CONFIGS, ADAPTER_WEIGHTS, "model.safetensors", *shards}


@contextmanager
def _hub_errors(what: str) -> Iterator[None]:
    try:
        yield
    except (*HUB_ERRORS, ValueError) as error:
        raise InputError(f"{what}: {one_line(error)}") from None
