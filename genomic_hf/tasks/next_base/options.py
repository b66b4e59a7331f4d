"""The flags and defaults of `train-lm` and `score`."""

from dataclasses import dataclass

from genomic_hf.common.options import (
    Defaults,
    ModelChoice,
    ModelOptions,
    OutputFileOptions,
    SplitOptions,
    TuningOptions,
    flag,
    window_flag,
)


@dataclass(kw_only=True)
class LanguageModelOptions(TuningOptions):
    from_scratch: bool = flag(False, "Take only the model's architecture; implies --full.")


@dataclass(kw_only=True)
class ScoreOptions(OutputFileOptions, ModelChoice):
    fasta: str | None = flag(None, "The records to score.")
    both_strands: bool = flag(False, "Average each record with its reverse complement.")
    window: int | None = window_flag(
        "Most bases of context. Default: all, if the model's context holds the record."
    )
    output: str | None = flag(None, "Write to this file, not to standard output.")


FLAGS = (SplitOptions, ModelOptions, LanguageModelOptions)
DEFAULTS = Defaults(
    every_model={"metric_for_best_model": "loss"},
    small_models={
        "per_device_train_batch_size": 4,
        "per_device_eval_batch_size": 8,
        "learning_rate": 1e-3,
    },
)
