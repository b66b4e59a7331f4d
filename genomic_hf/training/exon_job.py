"""The main job, LoRA for exons, and the ending that it shares with `train-head`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Any

from genomic_hf.data.corpus import training_corpus
from genomic_hf.data.exon_dataset import window_datasets
from genomic_hf.data.splits import describe_spans
from genomic_hf.errors import InputError
from genomic_hf.files import write_json
from genomic_hf.flags import take
from genomic_hf.genome.labels import EXAMPLE_FASTA
from genomic_hf.inference.evaluation import evaluate_regions
from genomic_hf.inference.predictor import Predictor
from genomic_hf.inference.report import write_report
from genomic_hf.launch.memory import Workload
from genomic_hf.models import sources
from genomic_hf.models.adapters import Evo2PeftModel
from genomic_hf.models.configuration import Tap
from genomic_hf.models.exon import Evo2ForExonClassification
from genomic_hf.options import LORA_FLAGS, BackboneOptions, DataOptions, LoraOptions
from genomic_hf.ranks import is_main, together
from genomic_hf.score_tables import overall_scores, score_table
from genomic_hf.training.exon_trainer import ExonTrainer
from genomic_hf.training.job import Job, lora_config

# Tuned for `demo` on the example's validation slice.
_SMALL_MODEL_DEFAULTS = {
    "per_device_train_batch_size": 4,
    "per_device_eval_batch_size": 8,
    "learning_rate": 3e-3,
    "adam_beta2": 0.98,
    "eval_steps": 0.25,
    "save_steps": 0.25,
    "max_eval_bases": 400_000,
}


class ExonJob(Job):
    def __init__(self, given: dict[str, Any]) -> None:
        self.data, backbone = take(DataOptions, given), take(BackboneOptions, given)
        super().__init__(backbone, own_data=bool(self.data.fasta or self.data.genomes))
        self.taps = Tap.parse_list(backbone.layer, self.config)
        self.window = self.data.window or self.config.default_window

    def _read_data(self) -> None:
        self.corpus = training_corpus(self.data)
        self.dataset = window_datasets(self.corpus, self.window)

    def _finish(
        self, trainer: ExonTrainer, predictor: Predictor | None, results: dict[str, Any]
    ) -> dict[str, Any]:
        """With a `predictor`, test along the sequences and write the report."""
        folder, config, test = (
            Path(self.args.output_dir),
            trainer.model.config,
            self.corpus.regions("test"),
        )
        trainer.save_model(str(folder), _internal_call=True)  # A failed test must not lose it.
        evaluation = predictor and evaluate_regions(predictor, config.exon_calibration, test)
        results |= evaluation.results() if evaluation else {}
        config.exon_training["splits"]["test"] = test.statistics()
        config.exon_training["metrics"] = overall_scores(results)
        notes = [sources.DEMO_NOTICE] * (self.model_name == sources.DEMO)
        with together():
            if is_main():
                write_json(folder / "test_results.json", results | {"notes": notes})
                if evaluation:
                    write_report(folder, evaluation, folder.name, notes, trainer.state.log_history)
                print(*self._closing_lines(results, notes, bool(evaluation)), sep="\n", flush=True)
        trainer.save_model(str(folder))
        return results

    def _closing_lines(
        self, results: dict[str, Any], notes: list[str], has_report: bool
    ) -> list[str]:
        folder = shlex.quote(self.args.output_dir)
        fasta = (
            "GENOME" if self.data.genomes else shlex.quote(str(self.data.fasta or EXAMPLE_FASTA))
        )
        return [
            f"\nTest on {describe_spans(self.corpus.splits['test'], self.corpus.genomes)}:",
            *score_table(results),
            *notes,
            f"\nSaved in {folder}{'; open its report.html' * has_report}. Next:",
            f"  genomic-hf predict {folder} --fasta {fasta}",
            f"  genomic-hf push {folder} USER/REPO",
        ]


class LoraJob(ExonJob):
    """`genomic-hf train`. It holds `args` and `dataset`; keyword arguments are its flags."""

    name, flag_groups = "lora", LORA_FLAGS

    def __init__(self, **given: Any) -> None:
        lora = take(LoraOptions, given)
        super().__init__(given)
        if len(self.taps) > 1:
            raise InputError("LoRA training reads one --layer; `train-head` compares several.")
        blocks = self.taps[0].block + 1
        self.lora = lora_config(lora, self.config.blocks[:blocks])
        self._read_data()
        defaults = _SMALL_MODEL_DEFAULTS if self.config.is_small else {}
        work = Workload(self.config, blocks, self.window, 1, lora.lora_rank, self.quantize)
        self._set_up(given, defaults, self.corpus, work)

    def load_model(self) -> Evo2PeftModel:
        base = self._load(Evo2ForExonClassification, exon_layer=str(self.taps[0]))
        # DeepSpeed keeps its own float32 copy, and offload fails on mixed dtypes.
        return Evo2PeftModel(base, self.lora, autocast_adapter_dtype=not self.args.deepspeed)

    def finish(self, trainer: ExonTrainer) -> dict[str, Any]:
        """Test once, save the adapter with its report, and push it if asked."""
        return self._finish(trainer, trainer.predictor(), {})

    def run(self) -> dict[str, Any]:
        trainer = ExonTrainer(
            self.load_model(), self.args, None, self.dataset["train"], self.dataset["validation"]
        )
        trainer.train()
        return self.finish(trainer)
