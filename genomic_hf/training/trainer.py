"""`GenomeTrainer`: the stock loop, the same at any world size and safe against a kill."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import send_to_device
from torch import Tensor, nn
from transformers import (
    EvalPrediction,
    PreTrainedTokenizerBase,
    PrinterCallback,
    ProgressCallback,
    Trainer,
    TrainerCallback,
)

from genomic_hf.common import files, formats, patches
from genomic_hf.common.errors import InputError
from genomic_hf.common.ranks import claimed, gather
from genomic_hf.data.collator import collate
from genomic_hf.genome.labels import UNLABELLED
from genomic_hf.launch.profiles import hidden_launcher_settings
from genomic_hf.models.losses import averaged
from genomic_hf.ops import dispatch
from genomic_hf.training import callbacks as events
from genomic_hf.training import checkpoints, records, saving
from genomic_hf.training.arguments import ExonTrainingArguments
from genomic_hf.training.evaluation import evaluation_batches
from genomic_hf.training.ledger import RUN_FILE
from genomic_hf.training.muon import Muon
from genomic_hf.training.run import Run
from genomic_hf.training.sampler import sampler_for
from genomic_hf.training.usage import Usage

_CHECKS_SHARE = 4  # A check during training reads a quarter of `max_eval_bases`.


class GenomeTrainer(Trainer):
    """A task's trainer adds `score_batches`, and `fit_settings` if it calibrates.

    Args:
        model: An Evo 2 model, or a PEFT model around one.
        args: `ExonTrainingArguments`.
        data_collator: By default, one that pads rows of `input_ids` or `sequence`, and `labels`.
        train_dataset: Any dataset of such rows.
        eval_dataset: For validation, which chooses the weights to keep, and for calibration.
        processing_class: As in `Trainer`; not needed.
        model_init: Refused, as is a search of hyperparameters.
        compute_loss_func: As in `Trainer`: in place of the model's own loss.
        compute_metrics: As in `Trainer`: its scores are added to the task's.
        callbacks: As in `Trainer`.
        optimizers: As in `Trainer`.
        optimizer_cls_and_kwargs: As in `Trainer`.
        preprocess_logits_for_metrics: As in `Trainer`.
    """

    loss_is_scaled_for_ga = True
    score_names: tuple[str, ...] = ()  # what `score_batches` gives
    control: Any
    optimizer: Any
    state: Any
    hub_model_id: str | None

    def __init__(
        self,
        model: nn.Module,
        args: ExonTrainingArguments | None = None,
        data_collator: Callable[[list[Any]], dict[str, Tensor]] | None = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        processing_class: PreTrainedTokenizerBase | None = None,
        model_init: None = None,
        compute_loss_func: Callable[..., Tensor] | None = None,
        compute_metrics: Callable[[EvalPrediction], dict] | None = None,
        callbacks: list[TrainerCallback] | None = None,
        optimizers: tuple[Any, Any] = (None, None),
        optimizer_cls_and_kwargs: tuple[type, dict[str, Any]] | None = None,
        preprocess_logits_for_metrics: Callable[[Tensor, Tensor], Tensor] | None = None,
    ) -> None:
        args = args or ExonTrainingArguments()
        if not isinstance(args, ExonTrainingArguments):
            raise TypeError(f"args must be ExonTrainingArguments, not {type(args).__name__}.")
        if model_init is not None:
            raise InputError("model_init is not supported. Make a trainer for each model.")
        config: Any = model.config
        if eval_dataset is None and "eval_strategy" not in args.explicit_flags:
            args.eval_strategy = type(args.eval_strategy)("no")
        if args.checkpointed_blocks is not None:
            args.activation_checkpointing = args.checkpointed_blocks > 0
        elif not args.checkpointing_was_chosen:
            args.activation_checkpointing = not getattr(config, "is_small", True)
        args.activation_checkpointing &= model.supports_gradient_checkpointing
        if args.deepspeed:
            patches.forget_accelerator()
        self._checkpoints, self._usage = events.Checkpoints(self), Usage(args.device)
        self._stop, self._finite = events.StopOnSignal(), events.FiniteLoss()
        self._run = Run(self)
        use_cache = getattr(config, "use_cache", True)
        with hidden_launcher_settings():
            super().__init__(
                model=model,
                args=args,
                data_collator=data_collator or self.collate,
                train_dataset=train_dataset,
                eval_dataset=eval_dataset,
                processing_class=processing_class,
                compute_loss_func=compute_loss_func,
                compute_metrics=compute_metrics,
                callbacks=[self._checkpoints, *(callbacks or ()), self._stop, self._finite],
                optimizers=optimizers,
                optimizer_cls_and_kwargs=optimizer_cls_and_kwargs,
                preprocess_logits_for_metrics=preprocess_logits_for_metrics,
            )
        config.use_cache = use_cache  # The Trainer turns it off, and it would be saved so.
        self.remove_callback(PrinterCallback)
        self.remove_callback(ProgressCallback)
        self.add_callback(events.Progress())
        self.add_callback(events.PartialCheckpointing())
        patches.set_train_sampler(self, lambda dataset: sampler_for(self, dataset))
        self.set_up_task()

    # What a task's trainer may change

    collate = staticmethod(collate)

    def set_up_task(self) -> None:
        """Runs at the end of the constructor."""

    def describe_training(self) -> dict[str, Any]:
        return records.training_description(self)

    def summed_loss(self, model: Any, inputs: dict[str, Tensor]) -> tuple[Tensor, Any]:
        """The model's own loss, summed over the labels, and its output."""
        outputs = model(**inputs, num_items_in_batch=1)
        return outputs.loss, outputs

    def count_labels(self, inputs: dict[str, Tensor]) -> Tensor:
        return (inputs["labels"] != UNLABELLED).sum()

    def score_batches(
        self, batches: Iterator[tuple[Tensor, Tensor]], is_validation: bool
    ) -> dict[str, float]:
        """Metrics beside the loss, from this rank's logits and labels. It must use them up."""
        deque(batches, maxlen=0)
        return {}

    def fit_settings(self) -> None:
        """Runs once the trained weights are safe on the disk."""

    def choose_best_by(self, name: str) -> None:
        """Where the usual score does not exist. A choice of the user's stands."""
        if "metric_for_best_model" not in self.args.explicit_flags:
            self.args.metric_for_best_model, self.args.greater_is_better = name, name != "loss"

    # Training

    def train(
        self,
        resume_from_checkpoint: Any = None,
        trial: None = None,
        ignore_keys_for_eval: list[str] | None = None,
    ) -> Any:
        """By default it resumes if `args.resume_from_checkpoint` says so."""
        if trial is not None:
            raise InputError("A search of hyperparameters is not supported.")
        if resume_from_checkpoint is None:
            resume_from_checkpoint = self.args.resume_from_checkpoint
        self.model.config.exon_training = self.describe_training()
        dispatch.ran.clear()
        with claimed(self._run.folder.path):
            self._run.begin(resume_from_checkpoint)
            checkpoint, self._usage = self._run.checkpoint, Usage(self.args.device)
            with self._stop.listening():
                with self._checkpoints.in_charge(checkpoint):
                    output = super().train(
                        checkpoint and str(checkpoint), None, ignore_keys_for_eval
                    )
                self._run.end_training()
            self.fit_settings()
            self._run.end_calibration()
        return output

    def create_optimizer(self, *args: Any, **kwargs: Any) -> Any:
        if self.args.muon and self.optimizer is None:
            self.optimizer = Muon(self.model, self.args)
        return super().create_optimizer(*args, **kwargs)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> tuple:
        epochs, *counts, max_steps = super().set_initial_training_values(args, dataloader)
        # Resumed from its last step, the stock loop would take one more.
        return (epochs if self._run.steps_done < max_steps else 0, *counts, max_steps)

    def get_batch_samples(self, epoch_iterator: Iterator, num_batches: int, device: Any) -> tuple:
        batches = list(islice(epoch_iterator, num_batches))
        count = torch.zeros((), dtype=torch.long, device=device)
        for batch in batches:
            count += self.count_labels(batch).to(device)
        return batches, self.accelerator.reduce(count, "sum")

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        shape = inputs[self.model.main_input_name].shape
        self._usage.bases += shape[0] * shape[1] * self.args.world_size
        loss = super().training_step(model, inputs, num_items_in_batch)
        self._finite.watch(loss, self.state.global_step + 1)
        return loss

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if self.compute_loss_func is not None:
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        total, outputs = self.summed_loss(model, inputs)
        if num_items_in_batch is None:
            loss = averaged(total, inputs["labels"], self.count_labels(inputs))
        else:  # The count is global, and ranks' gradients are averaged.
            loss = averaged(total, inputs["labels"], num_items_in_batch) * self.args.world_size
        return (loss, outputs) if return_outputs else loss

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            logs |= self._usage.report()
        super().log(logs, start_time)

    def floating_point_ops(self, inputs: Any) -> int:
        return 0  # The stock figure assumes a transformer, and walks the model at every step.

    # Evaluation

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
            scores = self.score_batches(self._logits_and_labels(dataset, totals), is_validation)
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

    def _logits_and_labels(self, dataset: Any, totals: Any) -> Iterator[tuple[Tensor, Tensor]]:
        model, most_bases = self.model_for_inference(), None
        if self.is_in_train and self.args.max_eval_bases:
            most_bases = self.args.max_eval_bases // _CHECKS_SHARE
        for rows, counts in evaluation_batches(dataset, self.args, most_bases):
            inputs = send_to_device(dict(self.data_collator(rows)), self.args.device)
            labels, count = inputs["labels"], self.count_labels(inputs)
            if self.compute_loss_func is None:
                loss, outputs = self.summed_loss(model, inputs)
            else:
                outputs = model(**{k: v for k, v in inputs.items() if k != "labels"})
                loss = self.compute_loss_func(outputs, labels, num_items_in_batch=count) * count
            if counts:
                totals += loss.item(), count.item()
                yield outputs.logits, labels

    # Saving

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """No mixture of two models is ever left, and nothing is pickled."""
        path = Path(output_dir or self.args.output_dir).expanduser()
        if self.is_in_train and _internal_call and checkpoints.step_of(path) is not None:
            with self._usage.paused():
                self._run.save_checkpoint_model(path)
            return
        self.publish(path)
        if self.args.push_to_hub and self.hub_model_id and not _internal_call:
            saving.push(self.args, path, self.hub_model_id)

    def publish(self, path: Path, add_results: Callable[[Path], None] | None = None) -> None:
        """Put the model, its record and any results into a folder, all or nothing."""
        self._run.publish(path, add_results)

    def write_record(self, folder: Path, status: str) -> None:
        record = {"status": status, **records.run_record(self)}
        files.write_json(folder / RUN_FILE, record, formats.RUN)

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        self.hub_model_id = saving.open_hub_repository(self.args, token, private)

    def push_to_hub(
        self,
        commit_message: str | None = None,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        blocking: bool = True,
        **card: Any,
    ) -> str:
        """Save, and upload weights, configs and the card, whose header takes `card`."""
        if refused := card.keys() - saving.CARD_OPTIONS.keys():
            raise InputError(f"push_to_hub does not support {', '.join(sorted(refused))}.")
        if not blocking:
            raise InputError("push_to_hub does not support blocking=False.")
        if isinstance(card.get("tags"), str):
            card["tags"] = [card["tags"]]
        repo_id = saving.open_hub_repository(self.args, token, private)
        self.hub_model_id, path = repo_id, Path(self.args.output_dir)
        self.publish(path)
        return saving.push(
            self.args,
            path,
            repo_id,
            commit_message=commit_message,
            token=token,
            revision=revision,
            metadata={saving.CARD_OPTIONS[name]: value for name, value in card.items()},
        )
