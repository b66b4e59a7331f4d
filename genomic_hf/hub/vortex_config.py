"""Turn a Vortex YAML file into an `Evo2Config`, refusing any variant that we do not compute."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from huggingface_hub.errors import StrictDataclassError

from genomic_hf.architecture.configuration import Evo2Config
from genomic_hf.common.errors import InputError
from genomic_hf.common.settings import read_settings

_KINDS = {"hcs": "short", "hcm": "medium", "hcl": "long", "attn": "attention"}
# The value that every release has, then the value Vortex takes when the key is absent.
_SWITCHES = {
    "interleave": (True, False),
    "column_split": (True, True),
    "column_split_hyena": (False, True),
    "evo2_style_activations": (True, False),
    "mlp_activation": ("gelu", "gelu"),
    "hyena_flip_x1x2": (False, False),
    "tie_embeddings": (True, False),
    "final_norm": (True, True),
    "proj_groups": (1, 1),
    "qkv_proj_bias": (False, True),
    "short_filter_bias": (False, False),
    "mha_out_proj_bias": (True, True),
    "hyena_out_proj_bias": (True, True),
}
_FIRST_FFT_LENGTH = 128  # From this length up, Vortex reads taps the other way round.


def read_vortex_config(path: Path) -> tuple[Evo2Config, bool]:
    """The config, and whether the model wants FP8: the 7Bs ask for it but do not need it."""
    settings = read_settings(path)
    unsupported = [
        f"{key} must be {wanted}"
        for key, (wanted, default) in _SWITCHES.items()
        if settings.get(key, default) != wanted
    ]
    try:
        config = _config(settings)
    except KeyError as error:
        raise InputError(f"{path} is not a whole Vortex config: it lacks {error}.") from None
    except (TypeError, ValueError, StrictDataclassError) as error:
        raise InputError(f"{path} does not describe an Evo 2 model: {error}") from None
    if not config.short_filter_length < _FIRST_FFT_LENGTH <= config.medium_filter_length:
        unsupported.append("hcs_filter_length must be below 128, and hcm_filter_length not")
    if unsupported:
        raise InputError(f"{path} is not Evo 2's architecture: {'; '.join(unsupported)}.")
    is_7b = (config.hidden_size, config.num_hidden_layers) == (4096, 32)
    return config, bool(settings.get("use_fp8_input_projections")) and not is_7b


def _config(settings: dict[str, Any]) -> Evo2Config:
    blocks = sorted(
        (index, kind) for key, kind in _KINDS.items() for index in settings[f"{key}_layer_idxs"]
    )
    if [index for index, _ in blocks] != list(range(settings["num_layers"])):
        raise ValueError("the *_layer_idxs lists must name each layer once")
    scaled = settings.get("use_interpolated_rotary_pos_emb")
    return Evo2Config(
        vocab_size=settings["vocab_size"],
        hidden_size=settings["hidden_size"],
        intermediate_size=settings["inner_mlp_size"],
        num_hidden_layers=settings["num_layers"],
        num_attention_heads=settings["num_attention_heads"],
        block_types=[kind for _, kind in blocks],
        projection_filter_length=settings["short_filter_length"],
        short_filter_length=settings["hcs_filter_length"],
        short_filter_groups=settings["hcs_filter_groups"],
        medium_filter_length=settings["hcm_filter_length"],
        medium_filter_groups=settings["hcm_filter_groups"],
        state_size=settings["state_size"],
        rms_norm_eps=float(settings["eps"]),
        rotary_base=float(settings.get("rotary_emb_base", 1e6)),
        rotary_scaling=float(settings.get("rotary_emb_scaling_factor", 1)) if scaled else 1.0,
        max_position_embeddings=settings.get("max_seqlen", 8192),
        dtype="bfloat16",
    )
