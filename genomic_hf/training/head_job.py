"""`genomic-hf train-head` and `embed`: a head on the cached features of a frozen backbone."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Any

from datasets import DatasetDict
from transformers import set_seed

from genomic_hf.data.embedding_cache import embed_dataset, load_backbone
from genomic_hf.data.exon_dataset import reader_of
from genomic_hf.errors import InputError
from genomic_hf.flags import take
from genomic_hf.launch.devices import launched_devices
from genomic_hf.launch.memory import Workload
from genomic_hf.launch.plan import check_backbone_fits
from genomic_hf.models.configuration import Tap
from genomic_hf.models.head import ExonClassifier
from genomic_hf.options import HEAD_FLAGS, HeadOptions
from genomic_hf.ranks import note_once
from genomic_hf.training.arguments import ExonTrainingArguments
from genomic_hf.training.exon_job import ExonJob
from genomic_hf.training.exon_trainer import ExonTrainer
from genomic_hf.training.run_folder import clear_output_dir
from genomic_hf.training.weights import trained_weights

_DEFAULTS = {
    "per_device_train_batch_size": 32,
    "per_device_eval_batch_size": 32,
    "num_train_epochs": 10,
    "learning_rate": 3e-4,
    "weight_decay": 0.01,
}
_SMALL_MODEL_DEFAULTS = {"learning_rate": 5e-3, "max_eval_bases": 800_000}


class HeadJob(ExonJob):
    """`genomic-hf train-head`. Keyword arguments are its flags."""

    name, flag_groups = "head", HEAD_FLAGS

    def __init__(self, **given: Any) -> None:
        self.options = take(HeadOptions, given)
        super().__init__(given)
        self._read_data()
        defaults = _DEFAULTS | (_SMALL_MODEL_DEFAULTS if self.config.is_small else {})
        work = Workload(self.config, self.taps[-1].block + 1, self.window, 1, 0, self.quantize)
        self._set_up(given, defaults, self.corpus, work)

    def embed(self) -> dict[str, DatasetDict]:
        """The splits for each layer, computing only what the cache lacks."""
        wanted = {k: v for k, v in self.dataset.items() if k != "test" or self._caches_test}
        cache = {k: v for k, v in vars(self.options).items() if k != "cached_test"}
        self.embedded = embed_dataset(
            wanted,
            self.model_name,
            [str(tap) for tap in self.taps],
            quantize=self.quantize,
            fp8=self.fp8,
            dtype=self.args.dtype,
            device=self.args.device,
            **cache | ({} if self.args.data_seed is None else {"seed": self.args.data_seed}),
        )
        return self.embedded

    def new_head(self, layer: str) -> ExonClassifier:
        set_seed(self.args.seed)
        return ExonClassifier.for_dataset(self.embedded[layer]["train"])

    def args_for(self, layer: str) -> ExonTrainingArguments:
        """With several layers, each head's checkpoints get a folder of their own."""
        if len(self.taps) == 1:
            return self.args
        args = copy.copy(self.args)
        args.output_dir, args.overwrite_output_dir = str(Path(args.output_dir, layer)), True
        return args

    def finish(self, trainers: list[ExonTrainer]) -> dict[str, Any]:
        """Keep the head that validates best, test it once, save it, and push it if asked."""
        layers = {trainer.model.config.exon_layer: trainer.evaluate() for trainer in trainers}
        key = "eval_" + str(self.args.metric_for_best_model).removeprefix("eval_")
        choose = max if self.args.greater_is_better else min
        trainer = choose(trainers, key=lambda each: layers[each.model.config.exon_layer][key])
        best = trainer.model.config.exon_layer
        for layer, scores in layers.items() if len(layers) > 1 else ():
            shown = f"AUROC {scores['eval_auroc']:.3f}, MCC {scores['eval_mcc']:.3f}"
            note_once(f"Validation at {layer}: {shown}{' (kept)' * (layer == best)}")
        results: dict[str, Any] = {"layer": best, "validation_by_layer": layers}
        if self.options.cached_test:
            results |= trainer.evaluate(self.embedded[best]["test"], metric_key_prefix="test")
            return self._finish(trainer, None, results)
        source, tap = (
            reader_of(trainer.train_dataset).source,
            Tap.parse(best, len(self.config.blocks)),
        )
        model = load_backbone(source, tap, self.args.dtype, self.args.device)
        weights = {k.removeprefix("classifier."): v for k, v in trained_weights(trainer).items()}
        model.classifier.float().load_state_dict(weights, strict=False)
        trainer.calibrate(predictor := trainer.predictor(model))
        return self._finish(trainer, predictor, results)

    def run(self) -> dict[str, Any]:
        trainers = []
        for layer, splits in self.embed().items():
            head, args = self.new_head(layer), self.args_for(layer)
            trainers.append(ExonTrainer(head, args, None, splits["train"], splits["validation"]))
            trainers[-1].train()
        return self.finish(trainers)

    @property
    def _caches_test(self) -> bool:
        return self.options.cached_test

    def _check_output_dir(self) -> None:
        if len(self.taps) > 1 and self.args.resume_from_checkpoint:
            raise InputError("Several layers cannot be resumed. Run again: the cache is kept.")
        super()._check_output_dir()
        if len(self.taps) > 1 and self.args.should_save:
            clear_output_dir(Path(self.args.output_dir), None)

    def _check_strategy(self) -> None:
        if self.args.zero_stage == 3:
            note_once("ZeRO-3 shards only the head: each rank embeds with a whole backbone.")

    def _check_memory(self, work: Workload) -> None:
        check_backbone_fits(work, self.args.dtype.itemsize, launched_devices(self.args.device.type))


class EmbedJob(HeadJob):
    """`genomic-hf embed`: the same flags, so that `train-head` finds what this leaves."""

    _caches_test = True

    def run(self) -> dict[str, Any]:
        return self.embed()

    def _check_output_dir(self) -> None:
        if "output_dir" in self.args.explicit_flags:
            raise InputError("`embed` writes only to the cache; name it with --embedding_cache.")
