"""The flags and defaults of `train-genes`."""

from dataclasses import dataclass

from genomic_hf.common.options import BackboneOptions, DataOptions, Defaults, TuningOptions, flag


@dataclass(kw_only=True)
class GeneDataOptions(DataOptions):
    feature: str = flag("cds", "Genes are their coding sequence.", choices=["cds"])


FLAGS = (GeneDataOptions, BackboneOptions, TuningOptions)
# Those for small models were tuned for `demo` on the example's validation slice.
DEFAULTS = Defaults(
    every_model={"metric_for_best_model": "loss"},
    small_models={
        "per_device_train_batch_size": 4,
        "per_device_eval_batch_size": 8,
        "num_train_epochs": 2,
        "learning_rate": 6e-3,
        "adam_beta2": 0.98,
        "muon": True,
        "eval_steps": 0.5,
        "save_steps": 0.25,
        "max_eval_bases": 1_000_000,
    },
    small_layer=2,
    small_lora={"r": 32, "lora_alpha": 32, "lora_dropout": 0.0},
)
