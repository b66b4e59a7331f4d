"""What a run says about itself: in one line, in run.json, in its checkpoints and in its config."""

from __future__ import annotations

from typing import Any

from genomic_hf.data.exon_dataset import reader_of, regions_of
from genomic_hf.models.sources import public_name
from genomic_hf.training.run_folder import versions


def describe_run(trainer: Any) -> str:
    args, record = trainer.args, run_record(trainer)
    engine = "DDP" if args.world_size > 1 else "plain PyTorch"
    if args.deepspeed:
        offload = f" with {' and '.join(record['offload'])} offload" * bool(record["offload"])
        engine = f"DeepSpeed ZeRO-{args.zero_stage}{offload}"
    extras = [f"{record['quantize']} weights"] * bool(record["quantize"])
    extras += ["activation checkpointing"] * args.activation_checkpointing
    return (
        f"Running {args.world_size} process{'es' * (args.world_size > 1)} on {args.device.type}: "
        f"{', '.join([engine, record['precision'], *extras])}; batch {args.train_batch_size} x "
        f"{args.gradient_accumulation_steps} x {args.world_size} = {args.global_batch_size}."
    )


def run_record(trainer: Any) -> dict[str, Any]:
    args, config = trainer.args, trainer.model.config
    zero = args.deepspeed["zero_optimization"] if args.deepspeed else {}
    return {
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
        "versions": versions(),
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
        "optimizer": (args.deepspeed or {}).get("optimizer", {}).get("type") or args.optim.value,
        "data_seed": args.data_seed,
        "metric_for_best_model": args.metric_for_best_model,
        **{
            name: record[name]
            for name in (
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
    return {
        "base_model": public_name(base_name(trainer.model)),
        "quantize": quantization_of(trainer),
        "feature": genomes[0].feature if genomes else None,
        "files": list(dict.fromkeys(name for labelled in genomes for name in labelled.file_names)),
        "splits": {name: regions.statistics() for name, regions in splits.items()},
        "content": {
            name: " ".join(":".join(map(str, entry)) for entry in regions.content())
            for name, regions in splits.items()
        },
    }


def base_name(model: Any) -> str | None:
    return getattr(model.config, "base_model_name_or_path", None) or model.name_or_path or None


def quantization_of(trainer: Any) -> str | None:
    if source := getattr(reader_of(trainer.train_dataset), "source", None):
        return source.quantize
    if getattr(trainer.model, "is_loaded_in_8bit", False):
        return "int8"
    return "nf4" if getattr(trainer.model, "is_loaded_in_4bit", False) else None


def _lora(model: Any) -> dict[str, Any] | None:
    if not hasattr(model, "active_peft_config"):
        return None
    config = model.active_peft_config
    targets = config.target_modules
    return {
        "rank": config.r,
        "alpha": config.lora_alpha,
        "dropout": config.lora_dropout,
        "targets": targets if isinstance(targets, str) else sorted(targets),
    }


def _fingerprint(dataset: Any) -> str | None:
    if hasattr(dataset, "_fingerprint"):
        return dataset._fingerprint
    return f"{len(dataset)} rows" if hasattr(dataset, "__len__") else None
