"""`genomic-hf train-head` and `embed`: a head on the cached features of a frozen backbone."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from datasets import DatasetDict
from transformers import set_seed

from genomic_hf.architecture.configuration import Tap
from genomic_hf.common.errors import InputError
from genomic_hf.common.flags import passed_arguments
from genomic_hf.common.options import Names
from genomic_hf.common.ranks import gather, note_once
from genomic_hf.common.scores import overall_scores, score_table
from genomic_hf.data.embedding_cache import embed_dataset, load_backbone
from genomic_hf.data.readers import reader_of
from genomic_hf.inference.report import Outcome
from genomic_hf.launch.devices import launched_devices
from genomic_hf.launch.memory import Workload
from genomic_hf.launch.plan import check_backbone_fits
from genomic_hf.tasks.exons.classifier import ExonClassifier
from genomic_hf.tasks.exons.evaluation import SCORES, evaluate_regions
from genomic_hf.tasks.exons.model import Evo2ForExonClassification
from genomic_hf.tasks.exons.options import HEAD_DEFAULTS, HEAD_FLAGS
from genomic_hf.tasks.exons.task import TASK
from genomic_hf.tasks.exons.trainer import ExonTrainer
from genomic_hf.training.arguments import ExonTrainingArguments
from genomic_hf.training.job import Job
from genomic_hf.training.weights import trained_weights


class HeadJob(Job):
    """`genomic-hf train-head`. It holds `args` and `dataset`.

    Args:
        fasta: The genome. It, and the arguments down to `ops_implementation`, are as in `LoraJob`.
        layer: One layer, or several with commas: one head is trained for each.
        positions_per_window: Positions cached of each window; by default 64, or 256 if small.
        dense: Cache every position.
        embedding_cache: The cache's folder.
        cached_test: Test on cached positions, without the backbone, the decoder or the report.
        training_arguments: Those of `ExonTrainingArguments`.
    """

    task, name, flag_groups, defaults = TASK, "head", HEAD_FLAGS, HEAD_DEFAULTS

    def __init__(
        self,
        *,
        fasta: str | Path | None = None,
        annotation: str | Path | None = None,
        genomes: str | Path | None = None,
        aliases: str | Path | None = None,
        feature: str = "exon",
        skip_assembly_check: bool = False,
        chromosomes: Names = None,
        eval_chromosomes: Names = None,
        test_chromosomes: Names = None,
        window: int | None = None,
        model: str | None = None,
        model_size: str | None = None,
        quantize: str | None = None,
        fp8: str | None = None,
        ops_implementation: str = "auto",
        layer: str | int | Sequence[str | int] | None = None,
        positions_per_window: int | None = None,
        dense: bool = False,
        embedding_cache: str | None = None,
        cached_test: bool = False,
        **training_arguments: Any,
    ) -> None:
        super().__init__(**passed_arguments(locals(), HEAD_FLAGS), **training_arguments)

    def embed(self) -> dict[str, DatasetDict]:
        """The splits for each layer, computing only what the cache lacks."""
        wanted = {k: v for k, v in self.dataset.items() if k != "test" or self._caches_test}
        cache = {k: v for k, v in vars(self.options).items() if k != "cached_test"}
        if self.args.data_seed is not None:
            cache["seed"] = self.args.data_seed
        self.embedded = embed_dataset(
            wanted,
            self.model_name,
            [str(tap) for tap in self.taps],
            quantize=self.quantize,
            fp8=self.fp8,
            ops_implementation=self.ops,
            dtype=self.args.dtype,
            device=self.args.device,
            **cache,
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
        args.output_dir = str(Path(args.output_dir, layer))
        args.overwrite_output_dir, args.is_for_a_job = True, False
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
            note_once(f"Validation at {layer}: {shown}{' (kept)' if layer == best else ''}")
        if self.options.cached_test:
            results = trainer.evaluate(self.embedded[best]["test"], metric_key_prefix="test")
            table = score_table({"all": overall_scores(results)}, SCORES)
            outcome = Outcome(results, ["Test on cached positions:", *table])
        else:
            outcome = self._test_along_sequences(trainer, Tap.parse(best, len(self.config.blocks)))
        outcome.results |= {"layer": best, "validation_by_layer": layers}
        return self._publish(trainer, outcome)

    def run(self) -> dict[str, Any]:
        trainers = []
        for layer, splits in self.embed().items():
            head, args = self.new_head(layer), self.args_for(layer)
            trainers.append(ExonTrainer(head, args, None, splits["train"], splits["validation"]))
            trainers[-1].train()
        return self.finish(trainers)

    def _test_along_sequences(self, trainer: ExonTrainer, tap: Tap) -> Outcome:
        source, args = reader_of(trainer.train_dataset).source, self.args
        model = load_backbone(
            Evo2ForExonClassification, source, tap, args.dtype, args.device, self.ops
        )
        model.classifier.float()
        model.load_state_dict(gather(trained_weights(trainer))[0], strict=False)
        trainer.calibrate(predictor := trainer.predictor(model))
        calibration = trainer.model.config.exon_calibration
        return evaluate_regions(predictor, calibration, self.prepared.regions("test"))

    @property
    def _caches_test(self) -> bool:
        return self.options.cached_test

    def _taps(self, layer: Any) -> list[Tap]:
        return Tap.parse_list(layer, self.config)

    def _lora_config(self, blocks: list[str]) -> None:
        self.start.require_whole()

    def _check_strategy(self) -> None:
        if len(self.taps) > 1 and self.args.resume_from_checkpoint:
            raise InputError("Several layers cannot be resumed. Run again: the cache is kept.")
        if self.args.zero_stage == 3:
            note_once("ZeRO-3 shards only the head: each rank embeds with a whole backbone.")

    def _plan_memory(self, work: Workload) -> None:
        is_spread = self.args.device.type == "cuda"  # if it does not fit
        if not (is_spread or self.args.skip_memory_check):
            check_backbone_fits(replace(work, batch=1), launched_devices(self.args.device.type))


class EmbedJob(HeadJob):
    """`genomic-hf embed`: the same flags, so that `train-head` finds what this leaves."""

    _caches_test = True

    def _claim_output_dir(self) -> None:
        if "output_dir" in self.args.explicit_flags:
            raise InputError("`embed` writes only to the cache; name it with --embedding_cache.")
