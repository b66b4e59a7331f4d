"""`Evo2Config`, the config of a head on its own, and the name of the layer that a head reads."""

import re
from typing import Any, NamedTuple

from huggingface_hub.dataclasses import strict
from transformers import PreTrainedConfig

from genomic_hf.architecture.releases import DEMO_FOLDER, STRIPE, find_release, is_builtin
from genomic_hf.common import formats
from genomic_hf.common.errors import InputError
from genomic_hf.common.files import read_json
from genomic_hf.ops.fp8 import FP8_MODES

SMALL_BELOW = 1024  # A model narrower than this, as no release is, gets defaults that suit a CPU.
HUB_OPTIONS = ("revision", "token", "cache_dir", "local_files_only", "force_download")
UPLOADED = "uploaded_files"  # A key of config.json on the Hub, and no part of the model.
# What belongs to a trained head, each with its value before training.
TRAINED_FIELDS: dict[str, Any] = {
    "pos_weight": 1.0,
    "exon_calibration": None,
    "exon_training": None,
    "task_settings": None,
}
LABEL_FIELDS = ("id2label", "label2id", "problem_type")
ARCHITECTURE_FIELDS = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "block_types",
    "projection_filter_length",
    "short_filter_length",
    "short_filter_groups",
    "medium_filter_length",
    "medium_filter_groups",
    "state_size",
    "rms_norm_eps",
    "rotary_scaling",
    "fp8_scales",
)


class Tap(NamedTuple):
    """Where features are read: a block's output, or its MLP's output before the residual sum."""

    block: int
    mlp: bool = False

    @classmethod
    def parse(cls, layer: str | int, num_blocks: int) -> "Tap":
        match = re.fullmatch(r"(?:blocks\.)?([0-9]+)(\.mlp\.l3)?", str(layer).strip())
        if not match or int(match[1]) >= num_blocks:
            raise InputError(
                f"Unknown layer {layer!r}. Give a block from 0 to {num_blocks - 1} as N, "
                "blocks.N or blocks.N.mlp.l3."
            )
        return cls(int(match[1]), bool(match[2]))

    @classmethod
    def parse_list(cls, layers: Any, config: "Evo2Config") -> list["Tap"]:
        """From one name, several with commas, or a list; None is the model's default layer."""
        if layers is None:
            return [config.tap]
        names = layers if isinstance(layers, list | tuple) else str(layers).split(",")
        return sorted({cls.parse(name, config.num_hidden_layers) for name in names})

    def __str__(self) -> str:
        return f"blocks.{self.block}" + (".mlp.l3" if self.mlp else "")


@strict
class Evo2Config(PreTrainedConfig):
    """The StripedHyena 2 architecture. The defaults are those of `evo2_7b_base`.

    Args:
        block_types: `short`, `medium`, `long` or `attention` for each block; Arc's stripe if unset.
        rotary_scaling: Positions are divided by it.
        fp8_scales: Input and weight scale by block index, for models that need FP8 projections.
        fp8: How those projections run: `auto`, `native`, `emulated` or `off`.
        release: The name of Arc's release that these weights were converted from.
        base_fingerprint: A hash of the backbone's weights as they were loaded.
        from_demo: Whether the weights descend from `demo`, and so are not Arc's.
        task: What the model is for: the name of a folder in `genomic_hf/tasks`.
        exon_layer: The layer that a head reads; 26 of 32 blocks up, in proportion, if unset.
        pos_weight: The weight of exon bases in the loss.
        exon_calibration: An exon model's window, threshold and decoder, as fitted after training.
        task_settings: What any other task fits or fixes in training.
        exon_training: How the model was trained, for the card and for leak warnings.
    """

    model_type = "evo2"
    keys_to_ignore_at_inference = ["cache"]

    vocab_size: int = 512
    hidden_size: int = 4096
    intermediate_size: int = 11008
    num_hidden_layers: int = 32
    num_attention_heads: int = 32
    block_types: list[str] | None = None
    projection_filter_length: int = 3
    short_filter_length: int = 7
    short_filter_groups: int = 256
    medium_filter_length: int = 128
    medium_filter_groups: int = 256
    state_size: int = 16
    rms_norm_eps: float = 1e-6
    rotary_base: float | int = 10000.0
    rotary_scaling: float | int = 1.0
    max_position_embeddings: int = 32768
    fp8_scales: dict[str, list[float]] | None = None
    fp8: str = "auto"
    release: str | None = None
    base_fingerprint: str | None = None
    from_demo: bool = False
    task: str | None = None
    exon_layer: str | int | None = None
    pos_weight: float | int = 1.0
    exon_calibration: dict[str, Any] | None = None
    exon_training: dict[str, Any] | None = None
    task_settings: dict[str, Any] | None = None
    format_version: int = formats.MODEL.version
    use_cache: bool = True
    pad_token_id: int | None = 1
    bos_token_id: int | None = None
    eos_token_id: int | None = 0
    tie_word_embeddings: bool = True

    def __post_init__(self, **kwargs: Any) -> None:
        formats.MODEL.check(self.format_version, "This model")
        kwargs.pop(UPLOADED, None)
        has_labels = bool(self.num_labels or kwargs.get("num_labels"))
        if self.block_types is None:
            self.block_types = [STRIPE[i % len(STRIPE)] for i in range(self.num_hidden_layers)]
        # The library builds the generation cache from these two.
        self.layer_types = [
            "full_attention" if kind == "attention" else "linear_attention"
            for kind in self.block_types
        ]
        self.number_of_conv_states = 2
        super().__post_init__(**kwargs)
        if not has_labels:  # The library assumes two, and each of our heads has its own default.
            self.update(dict.fromkeys(("id2label", "label2id")))

    def to_diff_dict(self) -> dict[str, Any]:
        """The library leaves out two unnamed labels, which are its default and not ours."""
        settings = super().to_diff_dict()
        if self.id2label:
            settings |= {"id2label": self.id2label, "label2id": self.label2id}
        return settings

    @classmethod
    def from_pretrained(cls, name: Any, *args: Any, **kwargs: Any) -> Any:
        """As in transformers, and also by `demo` or a release's name."""
        if not is_builtin(name):
            return super().from_pretrained(name, *args, **kwargs)
        # The Auto classes pass these on again if they come back as unused.
        for option in (*HUB_OPTIONS, "proxies", "subfolder", "code_revision", "_from_auto"):
            kwargs.pop(option, None)
        kwargs.setdefault("name_or_path", str(name))
        if release := find_release(name):
            return cls.from_dict(release.settings(), **kwargs)
        return cls.from_dict(read_json(DEMO_FOLDER / "config.json") | {"from_demo": True}, **kwargs)

    @property
    def tap(self) -> Tap:
        default = self.num_hidden_layers * 26 // 32
        layer = default if self.exon_layer is None else self.exon_layer
        return Tap.parse(layer, self.num_hidden_layers)

    @property
    def blocks(self) -> list[str]:
        return list(self.block_types or ())

    @property
    def is_small(self) -> bool:
        return self.hidden_size < SMALL_BELOW

    @property
    def needs_fp8(self) -> bool:
        release = find_release(self.release)
        return bool(self.fp8_scales) or (release is not None and release.needs_fp8)

    @property
    def default_window(self) -> int:
        return 1024 if self.is_small else 8192

    def validate_architecture(self) -> None:
        if len(self.blocks) != self.num_hidden_layers or not set(self.blocks) <= set(STRIPE):
            raise ValueError(
                f"block_types must name one of {sorted(set(STRIPE))} for each of "
                f"{self.num_hidden_layers} blocks, not {self.block_types}."
            )
        divisors = (
            2 * self.num_attention_heads,
            self.short_filter_groups,
            self.medium_filter_groups,
        )
        if any(divisor < 1 or self.hidden_size % divisor for divisor in divisors):
            raise ValueError(
                f"hidden_size {self.hidden_size} must be a multiple of twice the heads and of the "
                f"short and medium filter groups: {divisors}."
            )
        if self.fp8 not in FP8_MODES:
            raise ValueError(f"fp8 must be one of {FP8_MODES}, not {self.fp8!r}.")


@strict
class ExonClassifierConfig(PreTrainedConfig):
    """A head that is stored without its backbone. Other arguments are as in `Evo2Config`.

    Args:
        hidden_size: The width of the backbone.
        base_model_name_or_path: The backbone whose embeddings the head reads.
    """

    model_type = "evo2_exon_head"

    hidden_size: int = 4096
    base_model_name_or_path: str | None = None
    base_fingerprint: str | None = None
    from_demo: bool = False
    task: str = "exons"
    exon_layer: str | None = None
    fp8: str = "auto"
    pos_weight: float | int = 1.0
    exon_calibration: dict[str, Any] | None = None
    exon_training: dict[str, Any] | None = None
    format_version: int = formats.HEAD.version

    def __post_init__(self, **kwargs: Any) -> None:
        formats.HEAD.check(self.format_version, "This head")
        kwargs.pop(UPLOADED, None)
        super().__post_init__(**kwargs)
