"""What a run says about itself: in one line, in run.json, in its checkpoints and in its config."""

from __future__ import annotations

import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from datasets import Dataset

from genomic_hf import __version__
from genomic_hf.common import patches
from genomic_hf.data.readers import reader_of, regions_of
from genomic_hf.hub.sources import public_name
from genomic_hf.models import quantization
from genomic_hf.ops import dispatch

_LIBRARIES = (
    "torch",
    "transformers",
    "accelerate",
    "peft",
    "datasets",
    "deepspeed",
    "bitsandbytes",
    "triton",
)


def describe_run(trainer: Any) -> str:
    args, record = trainer.args, run_record(trainer)
    engine = "DDP" if args.world_size > 1 else "plain PyTorch"
    if args.deepspeed:
        engine = f"DeepSpeed ZeRO-{args.zero_stage}"
    if record["offload"]:
        engine += f" with {' and '.join(record['offload'])} offload"
    parts = [engine, record["precision"]]
    if record["quantize"]:
        parts.append(f"{record['quantize']} weights")
    if args.activation_checkpointing:
        parts.append(f"activation checkpointing of {args.checkpointed_blocks or 'all'} blocks")
    processes = "1 process" if args.world_size == 1 else f"{args.world_size} processes"
    return (
        f"Running {processes} on {args.device.type}: {', '.join(parts)}; batch "
        f"{args.train_batch_size} x {args.gradient_accumulation_steps} x {args.world_size} = "
        f"{args.global_batch_size}."
    )


def run_record(trainer: Any) -> dict[str, Any]:
    args, config = trainer.args, trainer.model.config
    zero = args.deepspeed["zero_optimization"] if args.deepspeed else {}
    return {
        "task": config.task,
        "world_size": args.world_size,
        "device": args.device.type,
        "zero_stage": args.zero_stage,
        "offload": [
            name
            for name in ("optimizer", "param")
            if (zero.get(f"offload_{name}") or {}).get("device", "none") != "none"
        ],
        "deepspeed_config": args.deepspeed_origin,
        "precision": str(args.dtype).removeprefix("torch."),
        "quantize": quantization_of(trainer),
        "activation_checkpointing": args.activation_checkpointing,
        "checkpointed_blocks": args.checkpointed_blocks,
        "ops_implementation": getattr(trainer.model, "ops_implementation", None),
        "kernels": dispatch.what_ran(),
        "model": base_name(trainer.model),
        "base_fingerprint": config.base_fingerprint,
        "layer": config.exon_layer,
        "lora": _lora(trainer.model),
        "pos_weight": config.pos_weight,
        "micro_batch_size": args.train_batch_size,
        "gradient_accumulation_steps": args.gradient_accumulation_steps,
        "global_batch_size": args.global_batch_size,
        "learning_rate": args.learning_rate,
        "seed": args.seed,
        "steps": trainer.state.global_step,
        "best_step": trainer.state.best_global_step,
        "data": (config.exon_training or {}).get("splits"),
        "versions": _versions(),
    }


def resume_identity(trainer: Any) -> dict[str, Any]:
    """What must not change between a checkpoint and its resume. Keys are shown to the user."""
    args, record = trainer.args, run_record(trainer)
    sharding = "none"
    if args.deepspeed:
        sharding = f"ZeRO-{args.zero_stage} on {args.world_size} processes"
    return {
        "training data": _fingerprint(trainer.train_dataset),
        "validation data": _fingerprint(trainer.eval_dataset),
        "optimizer state sharding": sharding,
        "optimizer": _optimizer(args),
        "data_seed": args.data_seed,
        "start": (trainer.model.config.exon_training or {}).get("started_from"),
        "metric_for_best_model": args.metric_for_best_model,
        **{
            name: record[name]
            for name in (
                "task",
                "base_fingerprint",
                "layer",
                "lora",
                "quantize",
                "precision",
                "pos_weight",
                "global_batch_size",
                "learning_rate",
                "seed",
            )
        },
    }


def training_description(trainer: Any) -> dict[str, Any]:
    """A config's `exon_training`. It goes to the Hub, so it holds no paths."""
    datasets = {"train": trainer.train_dataset, "validation": trainer.eval_dataset}
    splits = {name: found for name, data in datasets.items() if (found := regions_of(data))}
    genomes = [labelled for regions in splits.values() for labelled in regions.genomes]
    earlier = trainer.model.config.exon_training or {}
    # What the weights saw in an earlier run leaks just as well.
    content = {name: text.split() for name, text in earlier.get("content", {}).items()}
    for name, regions in splits.items():
        if regions.genomes[0].feature:
            entries = (":".join(map(str, entry)) for entry in regions.content())
            content.setdefault(name, []).extend(entries)
    return {
        "base_model": public_name(base_name(trainer.model)),
        "started_from": earlier.get("started_from"),
        "quantize": quantization_of(trainer),
        "feature": genomes[0].feature if genomes else None,
        "files": list(dict.fromkeys(name for labelled in genomes for name in labelled.file_names)),
        "splits": {name: regions.statistics() for name, regions in splits.items()},
        "content": {name: " ".join(dict.fromkeys(entries)) for name, entries in content.items()},
        "hyperparameters": _hyperparameters(trainer),
    }


def _hyperparameters(trainer: Any) -> dict[str, Any]:
    args, record, reader = trainer.args, run_record(trainer), reader_of(trainer.train_dataset)
    lora = {f"lora_{name}": value for name, value in (record["lora"] or {}).items()}
    if isinstance(lora.get("lora_targets"), list):
        lora["lora_targets"] = ", ".join(lora["lora_targets"])
    shown = ("learning_rate", "global_batch_size", "precision", "quantize", "seed")
    return {
        **{name: record[name] for name in shown},
        **lora,
        "layer": record["layer"] if hasattr(trainer.model, "classifier") else None,
        "pos_weight": None if record["pos_weight"] == 1 else round(record["pos_weight"], 4),
        "window": reader and reader.window,
        "optimizer": _optimizer(args),
        "lr_scheduler_type": args.lr_scheduler_type.value,
        "warmup_steps": args.warmup_steps,
        "weight_decay": args.weight_decay,
        "max_steps": args.max_steps if args.max_steps > 0 else None,
        "num_train_epochs": None if args.max_steps > 0 else args.num_train_epochs,
    }


def base_name(model: Any) -> str | None:
    return getattr(model.config, "base_model_name_or_path", None) or model.name_or_path or None


def quantization_of(trainer: Any) -> str | None:
    if source := getattr(reader_of(trainer.train_dataset), "source", None):
        return source.quantize
    return quantization.kind_of(trainer.model)


def _optimizer(args: Any) -> str:
    if args.muon:
        return "muon"
    return (args.deepspeed or {}).get("optimizer", {}).get("type") or args.optim.value


def _lora(model: Any) -> dict[str, Any] | None:
    if not hasattr(model, "active_peft_config"):
        return None
    config = model.active_peft_config
    targets = config.target_modules
    return {
        "rank": getattr(config, "r", None),
        "alpha": getattr(config, "lora_alpha", None),
        "dropout": getattr(config, "lora_dropout", None),
        "targets": targets if isinstance(targets, str) else sorted(targets),
    }


def _fingerprint(dataset: Any) -> str | None:
    if isinstance(dataset, Dataset):
        return patches.fingerprint_of(dataset)
    return f"{len(dataset)} rows" if hasattr(dataset, "__len__") else None


def _versions() -> dict[str, str]:
    found = {"genomic_hf": __version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found
