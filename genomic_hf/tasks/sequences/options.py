"""The flags and defaults of `train-sequences`."""

from dataclasses import dataclass

from genomic_hf.common.options import BackboneOptions, Defaults, TableOptions, TuningOptions, flag


@dataclass(kw_only=True)
class SequenceOptions(TableOptions):
    table: str | None = flag(
        None, "CSV, TSV, Parquet, or a dataset's folder or Hub id. Default: an example."
    )
    eval_table: str | None = flag(None, "Validate on this. Default: a tenth of --table.")
    test_table: str | None = flag(None, "Test on this. Default: a tenth of --table.")
    label_column: str | None = flag(None, "The labels' column, or several with commas.")
    problem_type: str | None = flag(
        None,
        "Default: what the labels look like.",
        choices=["single_label_classification", "multi_label_classification", "regression"],
    )

    @property
    def has_own_files(self) -> bool:
        return self.table is not None


FLAGS = (SequenceOptions, BackboneOptions, TuningOptions)
# Those for small models were tuned for `demo` on the example's validation rows.
DEFAULTS = Defaults(
    every_model={
        "per_device_train_batch_size": 8,
        "per_device_eval_batch_size": 8,
        "num_train_epochs": 2,
        "metric_for_best_model": "loss",
        "max_eval_bases": 8_000_000,
    },
    small_models={
        "per_device_train_batch_size": 16,
        "per_device_eval_batch_size": 32,
        "learning_rate": 3e-3,
        "adam_beta2": 0.98,
    },
    small_layer=2,
)
