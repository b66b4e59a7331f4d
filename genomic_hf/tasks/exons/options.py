"""The flags and defaults of the exon commands."""

from dataclasses import dataclass

from genomic_hf.common.options import (
    BackboneOptions,
    CacheOptions,
    DataOptions,
    Defaults,
    LoraOptions,
    flag,
)


@dataclass(kw_only=True)
class HeadOptions(CacheOptions):
    cached_test: bool = flag(
        False, "Test on cached positions, without the backbone, the decoder or the report."
    )


LORA_FLAGS = (DataOptions, BackboneOptions, LoraOptions)
HEAD_FLAGS = (DataOptions, BackboneOptions, HeadOptions)
# Those for small models were tuned for `demo` on the example's validation slice.
LORA_DEFAULTS = Defaults(
    small_models={
        "per_device_train_batch_size": 4,
        "per_device_eval_batch_size": 8,
        "learning_rate": 3e-3,
        "adam_beta2": 0.98,
        "eval_steps": 0.25,
        "save_steps": 0.25,
        "max_eval_bases": 400_000,
    }
)
HEAD_DEFAULTS = Defaults(
    every_model={
        "per_device_train_batch_size": 32,
        "per_device_eval_batch_size": 32,
        "num_train_epochs": 10,
        "learning_rate": 3e-4,
        "weight_decay": 0.01,
    },
    small_models={"learning_rate": 5e-3, "max_eval_bases": 800_000},
)
