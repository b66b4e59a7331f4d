"""What exon and next-base training share: a loss and metrics that ignore the world size."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from accelerate.state import AcceleratorState
from torch import Tensor
from transformers import PrinterCallback, ProgressCallback

from genomic_hf.data.collator import collate
from genomic_hf.errors import InputError
from genomic_hf.genome.labels import UNLABELLED
from genomic_hf.launch.profiles import hidden_launcher_settings
from genomic_hf.ranks import gather
from genomic_hf.training.arguments import ExonTrainingArguments
from genomic_hf.training.callbacks import Progress
from genomic_hf.training.resumable import ResumableTrainer
from genomic_hf.training.sampler import GlobalBatchSampler

_CHECKS_SHARE = 4  # A check during training reads a quarter of `max_eval_bases`.


class GenomeTrainer(ResumableTrainer):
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
        if not args.checkpointing_was_chosen:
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

    def _maybe_log_save_evaluate(self, tr_loss: Tensor, *args: Any, **kwargs: Any) -> None:
        if not all(gather(bool(torch.isfinite(tr_loss)))):
            cause = (
                "Evo 2's late activations overflow float16; use --bf16"
                if self.args.fp16
                else "training diverged, or the weights are damaged; lower --learning_rate"
            )
            raise InputError(f"The loss is not finite at step {self.state.global_step}: {cause}.")
        super()._maybe_log_save_evaluate(tr_loss, *args, **kwargs)
