"""The Trainer's saving and uploading, made whole-or-nothing and free of pickles."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from peft import PeftModel
from torch import Tensor
from transformers import Trainer
from transformers.utils import logging

from genomic_hf.files import share_weights, write_json, write_text
from genomic_hf.models.card import model_card
from genomic_hf.models.hub import open_repository, push_folder
from genomic_hf.models.tokenization import Evo2Tokenizer
from genomic_hf.ranks import is_main, note_once, together
from genomic_hf.training import run_folder
from genomic_hf.training.arguments import ExonTrainingArguments
from genomic_hf.training.records import run_record
from genomic_hf.training.weights import trained_weights


class SavingTrainer(Trainer):
    hub_model_id: str | None

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Each file appears whole, and the weights last. Nothing is pickled."""
        folder = Path(output_dir or self.args.output_dir)
        state = trained_weights(self) | {k: v.cpu() for k, v in self.model.named_buffers()}
        if not isinstance(self.model, PeftModel):
            frozen = {k: v for k, v in self.model.named_parameters() if not v.requires_grad}
            state |= frozen
        with together():
            if self.args.should_save:
                self._write_model(folder, state)
                if not _internal_call:
                    self.state.save_to_json(folder / "trainer_state.json")
                    self.write_record(folder, "finished")
        if self.args.push_to_hub and not _internal_call:
            self._push(folder)

    def write_record(self, folder: Path, status: str) -> None:
        write_json(folder / run_folder.RUN_FILE, {"status": status, **run_record(self)})

    def init_hf_repo(self, token: str | None = None) -> None:
        self.hub_model_id = open_hub_repository(self.args, token)

    def push_to_hub(
        self,
        commit_message: str | None = None,
        token: str | None = None,
        revision: str | None = None,
    ) -> str | None:
        """Save, and upload weights, configs and the card."""
        self.hub_model_id = self.hub_model_id or open_hub_repository(self.args, token)
        self.save_model(_internal_call=True)
        return self._push(Path(self.args.output_dir), commit_message, token, revision)

    def _push(
        self,
        folder: Path,
        message: str | None = None,
        token: str | None = None,
        revision: str | None = None,
    ) -> str | None:
        address, token, revision = (
            None,
            token or self.args.hub_token,
            revision or self.args.hub_revision,
        )
        with together():
            if is_main() and self.hub_model_id:
                address = push_folder(
                    folder, self.hub_model_id, token, revision=revision, commit_message=message
                )
                note_once(f"Pushed to {address}")
        return address

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        """Checkpoints hold pickles and are not calibrated, so only the result goes to the Hub."""

    def _write_model(self, folder: Path, state: dict[str, Tensor]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".partial.") as name:
            staged = Path(name)
            options = {"save_embedding_layers": False} if isinstance(self.model, PeftModel) else {}
            with _without_progress_bars():
                self.model.save_pretrained(name, state_dict=state, **options)
            if not (staged / "config.json").is_file():
                self.model.config.save_pretrained(name)
            Evo2Tokenizer().save_pretrained(name)
            write_text(staged / "README.md", model_card(staged))
            share_weights(staged)
            for path in sorted(staged.iterdir(), key=lambda path: path.suffix == ".safetensors"):
                path.replace(folder / path.name)


def open_hub_repository(args: ExonTrainingArguments, token: str | None = None) -> str | None:
    """The repository's full name, on the main rank."""
    name = None
    with together():
        if is_main():
            name = args.hub_model_id or Path(args.output_dir).resolve().name
            name = open_repository(name, token or args.hub_token, args.hub_private_repo)
    return name


@contextmanager
def _without_progress_bars() -> Iterator[None]:
    shown = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if shown:
            logging.enable_progress_bar()
