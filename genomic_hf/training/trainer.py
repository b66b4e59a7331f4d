"""What exon and next-base training share: a global loss, exact resumes, and whole saves."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.state import AcceleratorState
from peft import PeftModel
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import PrinterCallback, ProgressCallback, Trainer
from transformers.trainer_utils import rotate_checkpoints
from transformers.utils import logging

from genomic_hf.data.collator import collate
from genomic_hf.errors import InputError
from genomic_hf.files import share_weights, write_json, write_text
from genomic_hf.genome.labels import UNLABELLED
from genomic_hf.launch.profiles import hidden_launcher_settings
from genomic_hf.models.card import model_card
from genomic_hf.models.hub import open_repository, push_folder
from genomic_hf.models.tokenization import Evo2Tokenizer
from genomic_hf.ranks import gather, is_main, note_once, together
from genomic_hf.training import checkpoints, run_folder
from genomic_hf.training.arguments import ExonTrainingArguments
from genomic_hf.training.callbacks import Progress, SaveOnSigterm
from genomic_hf.training.records import describe_run, resume_identity, run_record
from genomic_hf.training.sampler import GlobalBatchSampler
from genomic_hf.training.usage import Usage
from genomic_hf.training.weights import load_trained_weights, trained_weights

_BEST_WEIGHTS = "best.safetensors"
_CHECKS_SHARE = 4  # A check during training reads a quarter of `max_eval_bases`.


class GenomeTrainer(Trainer):
    """Subclasses give `summed_loss` and `score_batches`."""

    loss_is_scaled_for_ga = True
    control: Any

    def __init__(
        self, model: Any, args: Any = None, data_collator: Any = None, *rest: Any, **kwargs: Any
    ) -> None:
        args = args or ExonTrainingArguments()
        if not isinstance(args, ExonTrainingArguments):
            raise TypeError(f"args must be ExonTrainingArguments, not {type(args).__name__}.")
        if kwargs.get("compute_loss_func"):
            raise TypeError("To change the loss, override `summed_loss`.")
        has_validation = len(rest) > 1 or kwargs.get("eval_dataset") is not None
        if not has_validation and "eval_strategy" not in args.explicit_flags:
            args.eval_strategy = type(args.eval_strategy)("no")
        if not {"activation_checkpointing", "gradient_checkpointing"} & args.explicit_flags:
            args.activation_checkpointing = not getattr(model.config, "is_small", True)
        args.activation_checkpointing &= model.supports_gradient_checkpointing
        use_cache = getattr(model.config, "use_cache", True)
        if args.deepspeed:
            AcceleratorState._reset_state()  # It refuses a second trainer's DeepSpeed config.
        with hidden_launcher_settings():
            super().__init__(model, args, data_collator or collate, *rest, **kwargs)
        model.config.use_cache = use_cache  # The Trainer turns it off, and it would be saved so.
        self.remove_callback(PrinterCallback if args.disable_tqdm else ProgressCallback)
        self.add_callback(Progress())
        self.add_callback(sigterm := SaveOnSigterm())
        self._sigterm, self._usage = sigterm, Usage(args.device)
        self._best_weights: dict[str, Tensor] | None = None
        self._owns_output_dir = False

    def summed_loss(self, model: Any, inputs: dict[str, Tensor]) -> tuple[Tensor, Any]:
        """The loss summed over the labelled bases, and the model's output."""
        raise NotImplementedError

    def score_batches(
        self, batches: Iterator[tuple[Tensor, Tensor]], is_validation: bool
    ) -> dict[str, float]:
        """Metrics beside the loss, from this rank's logits and labels. It must use them up."""
        raise NotImplementedError

    def count_labels(self, inputs: dict[str, Tensor]) -> Tensor:
        return (inputs["labels"] != UNLABELLED).sum()

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        total, outputs = self.summed_loss(model, inputs)
        if num_items_in_batch is None:
            loss = total / self.count_labels(inputs).clamp(min=1)
        else:  # The count is global, and ranks' gradients are averaged.
            loss = total / max(num_items_in_batch, 1) * self.accelerator.num_processes
        return (loss, outputs) if return_outputs else loss

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        """By default it resumes if `args.resume_from_checkpoint` says so."""
        wanted = (
            self.args.resume_from_checkpoint
            if resume_from_checkpoint is None
            else resume_from_checkpoint
        )
        folder = Path(self.args.output_dir)
        with together():
            checkpoint = checkpoints.find_checkpoint(wanted, folder) if wanted else None
            if checkpoint:
                checkpoints.check_resumable(checkpoint, resume_identity(self))
            overwrite = self.args.overwrite_output_dir or self._owns_output_dir
            run_folder.check_output_dir(folder, overwrite, checkpoint)
        self._owns_output_dir = True
        with together():
            if self.args.should_save:
                run_folder.clear_output_dir(folder, checkpoint)
                checkpoints.remove_torn(folder)
                self.write_record(folder, "running")
        has_best = checkpoint and (checkpoint / _BEST_WEIGHTS).is_file()
        self._best_weights = load_file(f"{checkpoint}/{_BEST_WEIGHTS}") if has_best else None
        note_once(describe_run(self), *[f"Resuming from {checkpoint}."] * bool(checkpoint))
        with self._sigterm.listening(), checkpoints.refusing_unsafe_pickles(checkpoint):
            return super().train(checkpoint and str(checkpoint), *args, **kwargs)

    def evaluate(
        self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        """Batches are the same at any world size, and so are the metrics."""
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        if isinstance(dataset, dict):
            return super().evaluate(eval_dataset, ignore_keys, metric_key_prefix)
        dataset = self.eval_dataset[dataset] if isinstance(dataset, str) else dataset
        if dataset is None:
            raise InputError("Evaluation needs an eval_dataset.")
        totals = np.zeros(2)
        with self._usage.paused(), torch.no_grad():
            is_validation = dataset is self.eval_dataset or self.is_in_train
            scores = self.score_batches(self._own_batches(dataset, totals), is_validation)
        loss, count = np.sum(gather(totals), axis=0)
        scores["loss"] = float(loss / max(count, 1))
        metrics = {f"{metric_key_prefix}_{name}": value for name, value in scores.items()}
        if self.compute_metrics is not None:
            theirs = self.evaluation_loop(
                self.get_eval_dataloader(dataset), "", None, ignore_keys, metric_key_prefix
            )
            metrics = theirs.metrics | metrics
        self.log(metrics)
        self.control = self.callback_handler.on_evaluate(
            self.args, self.state, self.control, metrics
        )
        return metrics

    def evaluation_loop(self, *args: Any, **kwargs: Any) -> Any:
        if self.is_deepspeed_enabled and self.deepspeed is None:
            raise InputError("Under DeepSpeed, train() must come first: it builds the engine.")
        return super().evaluation_loop(*args, **kwargs)

    def model_for_inference(self) -> Any:
        if self.deepspeed is None and self.args.zero_stage == 3:
            raise InputError("Under ZeRO-3, train() must come first: it builds the engine.")
        if self.deepspeed is None and self.is_deepspeed_enabled:
            self.model.to(self.args.device)
        model = self.deepspeed or self.model
        model.eval()  # DeepSpeed's returns nothing.
        return model

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            logs |= self._usage.report()
        super().log(logs, start_time)

    def floating_point_ops(self, inputs: Any) -> int:
        return 0  # The stock figure assumes a transformer, and walks the model at every step.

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

    def _own_batches(self, dataset: Any, totals: Any) -> Iterator[tuple[Tensor, Tensor]]:
        model, rows = self.model_for_inference(), np.arange(len(dataset))
        if self.is_in_train and self.args.max_eval_bases:
            most = self.args.max_eval_bases // _CHECKS_SHARE // len(dataset[0]["labels"])
            rows = np.unique(
                np.linspace(0, len(rows) - 1, min(max(most, 1), len(rows))).astype(int)
            )
        size, world = self.args.per_device_eval_batch_size, self.args.world_size
        count = -(-len(rows) // size)
        for index in range(self.args.process_index, count + -count % world, world):
            # A rank with nothing left repeats a batch, since ZeRO-3 needs all in each pass.
            chosen = rows[min(index, count - 1) * size :][:size].tolist()
            inputs = self._prepare_inputs(self.data_collator([dataset[row] for row in chosen]))
            loss, outputs = self.summed_loss(model, inputs)
            if index < count:
                totals += loss.item(), self.count_labels(inputs).item()
                yield outputs.logits, inputs["labels"]

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        args, dataset = self.args, self.train_dataset if train_dataset is None else train_dataset
        if args.train_sampling_strategy not in ("random", "sequential"):
            return super()._get_train_sampler(train_dataset)
        seed = args.seed if args.data_seed is None else args.data_seed
        return GlobalBatchSampler(
            len(dataset),
            args.global_batch_size,
            seed if args.train_sampling_strategy == "random" else None,
            lambda: self.state.global_step,
            args.dataloader_drop_last,
        )

    def _get_num_items_in_batch(self, batch_samples: list, device: torch.device) -> int:
        count = sum(int(self.count_labels(batch)) for batch in batch_samples)
        self._usage.bases += (total := sum(gather(count)))
        return total

    def _prepare_for_training(self, max_steps: int, train_dataloader: Any, checkpoint: Any) -> Any:
        restricted = self.is_deepspeed_enabled and checkpoint
        with checkpoints.restricted_deepspeed_load() if restricted else nullcontext():
            prepared = super()._prepare_for_training(max_steps, train_dataloader, checkpoint)
        self._usage = Usage(self.args.device)
        return prepared

    def _run_epoch(self, **kwargs: Any) -> None:
        # Resumed from its last step, the stock loop would take one more.
        if self.state.global_step < self.state.max_steps:
            super()._run_epoch(**kwargs)

    def _maybe_log_save_evaluate(self, tr_loss: Tensor, *args: Any, **kwargs: Any) -> None:
        if not all(gather(bool(torch.isfinite(tr_loss)))):
            cause = (
                "Evo 2's late activations overflow float16; use --bf16"
                if self.args.fp16
                else "training diverged, or the weights are damaged; lower --learning_rate"
            )
            raise InputError(f"The loss is not finite at step {self.state.global_step}: {cause}.")
        super()._maybe_log_save_evaluate(tr_loss, *args, **kwargs)

    def _determine_best_metric(self, metrics: dict[str, float], trial: Any) -> bool:
        try:
            is_best = super()._determine_best_metric(metrics, trial)
        except KeyError:
            raise InputError(
                f"--metric_for_best_model must be one of {', '.join(metrics)}."
            ) from None
        if is_best and self.args.load_best_model_at_end:
            self.state.best_global_step = self.state.global_step
            self._best_weights = trained_weights(self)
        return is_best

    def _load_best_model(self) -> None:
        if self._best_weights is not None:
            load_trained_weights(self, self._best_weights)

    def _finalize_training(self, *args: Any, **kwargs: Any) -> Any:
        if self.state.best_model_checkpoint is None:  # Otherwise the Trainer calls it.
            self._load_best_model()
        limit, self.args.save_total_limit = self.args.save_total_limit, None
        try:
            return super()._finalize_training(*args, **kwargs)
        finally:
            self.args.save_total_limit = limit

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        run = Path(self._get_output_dir(trial))
        folder = run / f"checkpoint-{self.state.global_step}"
        with self._usage.paused():
            with together():
                if self.args.should_save and folder.exists():
                    (folder / checkpoints.MARKER).unlink(missing_ok=True)
                    shutil.rmtree(folder)
            # Older checkpoints may go only once this one is marked whole.
            limit, self.args.save_total_limit = self.args.save_total_limit, None
            try:
                with together():
                    super()._save_checkpoint(model, trial)
            finally:
                self.args.save_total_limit = limit
            with together():
                if self.args.should_save:
                    if self._best_weights is not None:
                        save_file(self._best_weights, folder / _BEST_WEIGHTS)
                    checkpoints.mark_whole(
                        folder, resume_identity(self), not self.args.save_only_model
                    )
                    rotate_checkpoints(run, limit, self.state.best_model_checkpoint, use_mtime=True)


@contextmanager
def _without_progress_bars() -> Iterator[None]:
    shown = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if shown:
            logging.enable_progress_bar()


def open_hub_repository(args: ExonTrainingArguments, token: str | None = None) -> str | None:
    """The repository's full name, on the main rank."""
    name = None
    with together():
        if is_main():
            name = args.hub_model_id or Path(args.output_dir).resolve().name
            name = open_repository(name, token or args.hub_token, args.hub_private_repo)
    return name
