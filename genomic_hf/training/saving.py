"""A trainer's model as files, with nothing pickled, and those files on the Hub."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from peft import PeftModel
from torch import Tensor

from genomic_hf.architecture.tokenization import Evo2Tokenizer
from genomic_hf.common.files import share_weights
from genomic_hf.common.ranks import note_once, on_main
from genomic_hf.hub.card import write_card
from genomic_hf.hub.upload import open_repository, push_folder
from genomic_hf.models.pretrained import progress_bars
from genomic_hf.models.trained_parts import save_settings

# `Trainer.push_to_hub`'s options for the card, with their keys in its header.
CARD_OPTIONS = {
    "tags": "tags",
    "license": "license",
    "language": "language",
    "dataset_tags": "datasets",
    "model_name": "model_name",
}


def write_model(model: Any, weights: dict[str, Tensor], folder: Path) -> None:
    if isinstance(model, PeftModel):
        model.save_pretrained(str(folder), state_dict=weights, save_embedding_layers=False)
        save_settings(model, folder)
    else:
        with progress_bars(False):
            model.save_pretrained(folder, state_dict=weights)
        Evo2Tokenizer().save_pretrained(folder)
        write_card(folder)
    share_weights(folder)


def open_hub_repository(args: Any, token: str | None = None, private: bool | None = None) -> str:
    """Returns the repository's full name."""
    name = args.hub_model_id or Path(args.output_dir).resolve().name
    private = args.hub_private_repo if private is None else private
    return on_main(lambda: open_repository(name, token or args.hub_token, private))


def push(args: Any, folder: Path, repo_id: str, **options: Any) -> str:
    given = {name: value for name, value in options.items() if value is not None}
    options = {"token": args.hub_token, "revision": args.hub_revision} | given
    commit = on_main(lambda: push_folder(folder, repo_id, **options))
    note_once(f"Pushed to {commit}")
    return commit
