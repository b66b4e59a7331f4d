"""The flags that several commands share. Nothing here imports torch, so that help is quick."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from genomic_hf.common.errors import InputError

LARGEST_COUNT = 2**31 - 1
LONGEST_WINDOW = 1 << 24
Names = str | Sequence[str] | None  # of sequences, as Python takes them


def flag(default: Any, help: str, **options: Any) -> Any:
    """`options` are `choices`, `aliases`, and `within`: a number's lowest and highest value."""
    return field(default=default, metadata={"help": help, **options})


def window_flag(help: str) -> Any:
    return flag(None, help, within=(8, LONGEST_WINDOW))


def check_value(name: str, value: Any, within: tuple[float, float] | None = None) -> None:
    """Text is not empty, and a number is finite and in its range, by default from 0 up."""
    if isinstance(value, str) and not value.strip():
        raise InputError(f"--{name} is empty. Is a shell variable not set?")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"--{name} must be a finite number, not {value}.")
    lowest, highest = within or (0, LARGEST_COUNT if isinstance(value, int) else math.inf)
    if value < lowest:
        raise InputError(f"--{name} must be at least {lowest}, not {value}.")
    if value > highest:
        raise InputError(f"--{name} must be at most {highest}, not {value}.")


def matching_choice(value: Any, choices: Iterable[Any]) -> Any:
    """The choice that differs from `value` only in letter case, or else `value`."""
    return next((choice for choice in choices if str(choice).lower() == str(value).lower()), value)


@dataclass(kw_only=True)
class Flags:
    """A group of flags. Its values get the same checks from Python as from a command line."""

    def __post_init__(self) -> None:
        for each in fields(self):
            value, choices = getattr(self, each.name), each.metadata.get("choices")
            check_value(each.name, value, each.metadata.get("within"))
            if choices and value is not None:
                setattr(self, each.name, matching_choice(value, choices))
                if getattr(self, each.name) not in choices:
                    raise InputError(
                        f"--{each.name} must be {' or '.join(choices)}, not {value!r}."
                    )


@dataclass(kw_only=True)
class FastaOptions(Flags):
    fasta: str | None = flag(None, "The genome, plain or compressed. Default: the example data.")
    aliases: str | None = flag(None, "Other names of the sequences, or NCBI's assembly report.")

    @property
    def has_own_files(self) -> bool:
        return bool(self.fasta)


@dataclass(kw_only=True)
class LabelOptions(FastaOptions):
    feature: str = flag("exon", "What counts as positive.", choices=["exon", "cds"])
    skip_assembly_check: bool = flag(False, "Go on even if few introns are GT..AG.")


@dataclass(kw_only=True)
class AnnotatedGenomeOptions(LabelOptions):
    annotation: str | None = flag(None, "Its genes, as GTF, GFF3, GFF2 or BED.")
    genomes: str | None = flag(None, "A CSV or TSV of name, fasta, annotation and optional split.")

    @property
    def has_own_files(self) -> bool:
        return bool(self.fasta or self.genomes)


@dataclass(kw_only=True)
class OutputOptions(Flags):
    output_dir: str | None = flag(None, "Default: predictions, or evaluation.")
    overwrite_output_dir: bool = flag(False, "Replace earlier results there.")


@dataclass(kw_only=True)
class OutputFileOptions(Flags):
    output: str | None = flag(None, "The file to write.")
    overwrite_output: bool = flag(False, "Replace that file if it exists.")


@dataclass(kw_only=True)
class SplitOptions(FastaOptions):
    chromosomes: str | None = flag(None, "Train on these: names or name:start-end, with commas.")
    eval_chromosomes: str | None = flag(None, "Validate on these. Default: drawn by a fixed rule.")
    test_chromosomes: str | None = flag(None, "Test on these. Default: drawn by a fixed rule.")
    window: int | None = window_flag("Bases in a window. Default: 8192, or 1024 for small models.")


@dataclass(kw_only=True)
class DataOptions(SplitOptions, AnnotatedGenomeOptions):
    pass


@dataclass(kw_only=True)
class ArithmeticOptions(Flags):
    quantize: str | None = flag(None, "Quantise the backbone.", choices=["int8", "nf4", "none"])
    fp8: str | None = flag(
        None,
        "How FP8 projections run (1B, 20B, 40B). With off, they predict near chance. "
        "Default: auto.",
        choices=["auto", "native", "emulated", "off"],
    )
    ops_implementation: str = flag(
        "auto",
        "On a GPU, auto takes each Triton kernel that proves right and quicker; triton insists.",
        choices=["auto", "triton", "plain"],
    )


@dataclass(kw_only=True)
class ModelChoice(Flags):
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
        "The layer that the head reads: N, blocks.N or blocks.N.mlp.l3. embed and train-head "
        "take several, with commas. Default: 26 of the 7B's 32, and that share elsewhere.",
    )


@dataclass(kw_only=True)
class LoraOptions(Flags):
    """What is left out comes from the adapter that a run starts from, or else is the default."""

    lora_rank: int | None = flag(None, "The rank of each update. Default: 16.", within=(1, 65_536))
    lora_alpha: int | None = flag(
        None, "Updates are scaled by alpha / rank. Default: 32.", within=(1, LARGEST_COUNT)
    )
    lora_dropout: float | None = flag(
        None, "Dropout on each adapter's input. Default: 0.1.", within=(0, 0.999)
    )
    target_modules: str | None = flag(None, "Projections to adapt, with commas. Default: all.")


@dataclass(kw_only=True)
class TuningOptions(LoraOptions):
    full: bool = flag(False, "Train all weights, not LoRA.")


@dataclass(kw_only=True)
class CacheOptions(Flags):
    positions_per_window: int | None = flag(
        None,
        "Positions kept from each window. Default: 64, or 256 for small models.",
        within=(1, LONGEST_WINDOW),
    )
    dense: bool = flag(False, "Keep every position: 16 KB a base for the 7B.")
    embedding_cache: str | None = flag(None, "The cache's folder. Default: in GENOMIC_HF_CACHE.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dense and self.positions_per_window:
            raise InputError("Give either --dense or --positions_per_window.")


@dataclass(kw_only=True)
class RunOptions:
    """What `ExonTrainingArguments` adds to `TrainingArguments`."""

    pos_weight: float | None = flag(None, "Weight of exon bases. Default: negatives / positives.")
    max_eval_bases: int = flag(2_000_000, "Most validation bases used at a time; 0 for all.")
    checkpointed_blocks: int | None = flag(
        None, "Blocks to run twice, to save memory. Default: the fewest that fit."
    )
    muon: bool = flag(
        False, "Train matrices with Muon, and the rest with Adam. Not with DeepSpeed."
    )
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
    batch_size: int | None = flag(
        None, "Windows at a time. Default: what suits the device.", within=(1, 1 << 20)
    )
    max_memory: float | None = flag(
        None,
        "Most GB of weights on each device; the rest is offloaded. Default: what fits.",
        within=(1e-6, 1e6),
    )


@dataclass(kw_only=True)
class TableOptions(Flags):
    table: str | None = flag(
        None, "For a model of whole sequences: CSV, TSV, Parquet or a dataset."
    )
    sequence_column: str | None = flag(None, "Its column of DNA, where that is not clear.")


@dataclass(kw_only=True)
class PredictOptions(TableOptions, OutputOptions, FastaOptions):
    regions: str | None = flag(None, "A BED file, or names and name:start-end with commas.")
    chromosomes: str | None = flag(None, "The same as --regions.")
    no_bigwig: bool = flag(False, "Leave out the bigWig, which is the largest output.")
    bigwig_decimals: int | None = flag(
        None, "Round its values. Default: 2 for genes, and no rounding for exons.", within=(1, 7)
    )


@dataclass(kw_only=True)
class EvaluateOptions(TableOptions, OutputOptions, AnnotatedGenomeOptions):
    label_column: str | None = flag(None, "Its labels. Default: the column that training read.")
    feature: str = flag(None, "Default: what the model was trained on.", choices=["exon", "cds"])
    chromosomes: str | None = flag(
        None, "Names or name:start-end. Default: all that are annotated."
    )


@dataclass(frozen=True)
class Defaults:
    """A command's own defaults for `TrainingArguments`, and for a small model's layer and LoRA."""

    every_model: dict[str, Any] = field(default_factory=dict)
    small_models: dict[str, Any] = field(default_factory=dict)
    small_layer: int | None = None
    small_lora: dict[str, Any] = field(default_factory=dict)

    def of(self, is_small: bool) -> dict[str, Any]:
        return self.every_model | (self.small_models if is_small else {})


TRAINED_MODEL = {"model": "An adapter, a head or a whole model: a folder or a Hub id."}
USUAL_TRAINING = {"per_device_train_batch_size": 1, "num_train_epochs": 1.0, "learning_rate": 2e-4}
# Each would be accepted by the Trainer and then change nothing, or change the job unseen.
REFUSED_TRAINING_FLAGS = (
    "fsdp",
    "parallelism_config",
    "label_smoothing_factor",
    "auto_find_batch_size",
    "bf16_full_eval",
    "fp16_full_eval",
    "enable_jit_checkpoint",
    "use_liger_kernel",
)
