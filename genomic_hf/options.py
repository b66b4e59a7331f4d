"""The flags that several commands share. Nothing here imports torch, so that help is quick."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from genomic_hf.errors import InputError


def flag(default: Any, help: str, **argparse_options: Any) -> Any:
    return field(default=default, metadata={"help": help, **argparse_options})


def require_at_least(options: object, **lowest: float) -> None:
    for name, bound in lowest.items():
        value = getattr(options, name)
        if value is not None and not value >= bound:
            raise InputError(f"--{name} must be at least {bound}, not {value}.")


@dataclass(kw_only=True)
class FastaOptions:
    fasta: str | None = flag(None, "The genome, plain or gzip. Default: the example data.")
    aliases: str | None = flag(None, "Other names of the sequences, or NCBI's assembly report.")


@dataclass(kw_only=True)
class LabelOptions(FastaOptions):
    feature: str = flag("exon", "What counts as positive.", choices=["exon", "cds"])
    skip_assembly_check: bool = flag(False, "Go on even if few introns are GT..AG.")


@dataclass(kw_only=True)
class AnnotatedGenomeOptions(LabelOptions):
    annotation: str | None = flag(None, "Its genes, as GTF, GFF3, GFF2 or BED.")
    genomes: str | None = flag(None, "A CSV or TSV of name, fasta, annotation and optional split.")


@dataclass(kw_only=True)
class OutputOptions:
    output_dir: str | None = flag(None, "Default: predictions, or evaluation.")
    overwrite_output_dir: bool = flag(False, "Replace earlier results there.")

    def folder(self, default: str, outputs: tuple[str, ...]) -> Path:
        folder = Path(self.output_dir or default).expanduser()
        if folder.is_file():
            raise InputError(f"--output_dir {folder} is a file.")
        taken = [name for name in outputs if (folder / name).exists()]
        if taken and not self.overwrite_output_dir:
            raise InputError(
                f"{folder / taken[0]} exists. Choose another --output_dir, or pass "
                "--overwrite_output_dir."
            )
        return folder


@dataclass(kw_only=True)
class SplitOptions(FastaOptions):
    chromosomes: str | None = flag(None, "Train on these: names or name:start-end, with commas.")
    eval_chromosomes: str | None = flag(None, "Validate on these. Default: drawn by a fixed rule.")
    test_chromosomes: str | None = flag(None, "Test on these. Default: drawn by a fixed rule.")
    window: int | None = flag(None, "Bases in a window. Default: 8192, or 1024 for small models.")

    def __post_init__(self) -> None:
        require_at_least(self, window=8)


@dataclass(kw_only=True)
class DataOptions(SplitOptions, AnnotatedGenomeOptions):
    pass


@dataclass(kw_only=True)
class ArithmeticOptions:
    quantize: str | None = flag(None, "Quantise the backbone.", choices=["int8", "nf4", "none"])
    fp8: str | None = flag(
        None,
        "How FP8 projections run (1B, 20B, 40B). With off, they predict near chance.",
        choices=["auto", "native", "emulated", "off"],
    )


@dataclass(kw_only=True)
class ModelChoice:
    model: str | None = flag(
        None, "A release, Hub id, folder or demo. Default: evo2_7b on your data, else demo."
    )
    model_size: str | None = flag(None, "A release by size.", choices=["1b", "7b", "20b", "40b"])


@dataclass(kw_only=True)
class ModelOptions(ArithmeticOptions, ModelChoice):
    pass


@dataclass(kw_only=True)
class BackboneOptions(ModelOptions):
    layer: str | None = flag(
        None,
        "The layer that the head reads: N, blocks.N or blocks.N.mlp.l3 (7B: 26). embed and "
        "train-head take several, with commas.",
    )


@dataclass(kw_only=True)
class LoraOptions:
    lora_rank: int = flag(16, "The rank of each update.")
    lora_alpha: int = flag(32, "Updates are scaled by alpha / rank.")
    lora_dropout: float = flag(0.1, "Dropout on each adapter's input.")
    target_modules: str | None = flag(None, "Projections to adapt, with commas. Default: all.")

    def __post_init__(self) -> None:
        require_at_least(self, lora_rank=1, lora_alpha=1, lora_dropout=0)
        if self.lora_dropout >= 1:
            raise InputError(f"--lora_dropout must be below 1, not {self.lora_dropout}.")


@dataclass(kw_only=True)
class CacheOptions:
    positions_per_window: int | None = flag(
        None, "Positions kept from each window. Default: 64, or 256 for small models."
    )
    dense: bool = flag(False, "Keep every position: 16 KB a base for the 7B.")
    embedding_cache: str | None = flag(None, "The cache's folder. Default: in GENOMIC_HF_CACHE.")

    def __post_init__(self) -> None:
        require_at_least(self, positions_per_window=1)
        if self.dense and self.positions_per_window:
            raise InputError("Give either --dense or --positions_per_window.")


@dataclass(kw_only=True)
class HeadOptions(CacheOptions):
    cached_test: bool = flag(
        False, "Test on cached positions, without the backbone, the decoder or the report."
    )


@dataclass(kw_only=True)
class LanguageModelOptions(LoraOptions):
    full: bool = flag(False, "Train all weights, not LoRA.")
    from_scratch: bool = flag(False, "Take only the model's architecture; implies --full.")


@dataclass(kw_only=True)
class RunOptions:
    """What `ExonTrainingArguments` adds to `TrainingArguments`."""

    pos_weight: float | None = flag(None, "Weight of exon bases. Default: negatives / positives.")
    max_eval_bases: int = flag(2_000_000, "Most validation bases used at a time; 0 for all.")
    profile: str | None = flag(None, "An Accelerate profile, by name or path.")
    use_deepspeed: bool = flag(False, "Use DeepSpeed; alone, it picks the stage that fits.")
    deepspeed_config: str | None = flag(None, "The same as --deepspeed: a JSON file or its name.")
    overwrite_output_dir: bool = flag(False, "Replace an earlier run in --output_dir.")
    skip_memory_check: bool = flag(False, "Start even if the plan says that it will not fit.")


@dataclass(kw_only=True)
class DeviceOptions(ArithmeticOptions):
    """For commands that run a model without training it."""

    dtype: str | None = flag(
        None,
        "Default: bfloat16, but float32 for a small model off CUDA.",
        choices=["bfloat16", "float32", "float16"],
    )
    base_model: str | None = flag(None, "Where an adapter's or a head's base model now is.")
    use_cpu: bool = flag(False, "Use the CPU even if there is a GPU.")
    batch_size: int | None = flag(None, "Windows at a time. Default: about 8192 bases' worth.")

    def __post_init__(self) -> None:
        require_at_least(self, batch_size=1)


TRAINED_MODEL = {"model": "An adapter, a head or a merged model: a folder or a Hub id."}
LORA_FLAGS = (DataOptions, BackboneOptions, LoraOptions)
HEAD_FLAGS = (DataOptions, BackboneOptions, HeadOptions)
LANGUAGE_MODEL_FLAGS = (SplitOptions, ModelOptions, LanguageModelOptions)
