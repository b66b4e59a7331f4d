"""Adapters and heads, which are stored apart from their base model: find it, and put them on it."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file

from genomic_hf.architecture.configuration import LABEL_FIELDS, TRAINED_FIELDS, Tap
from genomic_hf.architecture.tokenization import Evo2Tokenizer
from genomic_hf.common import formats, patches
from genomic_hf.common.errors import InputError, one_line, some
from genomic_hf.hub.card import write_card
from genomic_hf.hub.stored import ADAPTER_CONFIG, StoredModel
from genomic_hf.models.heads import HEAD
from genomic_hf.models.lora import speed_up_adapters

PEFT_PREFIX = "base_model.model."
_FOR_THE_HEAD = (*LABEL_FIELDS, "task_settings")
_FOR_THE_BASE = ("exon_layer", "fp8", "rotary_base", "rotary_scaling", "rms_norm_eps")


def load_base(model_class: Any, stored: StoredModel, **options: Any) -> Any:
    if stored.task not in (None, model_class.task):
        raise InputError(
            f"{stored.name} is a trained {stored.format.name} for the task {stored.task}, which "
            f"{model_class.__name__} cannot use. To build on it, pass it as --model to a "
            "training command, or run `genomic-hf merge` on it."
        )
    given = {name: value for name, value in options.items() if value is not None}
    base = stored.base(given.pop("base_model", None))
    settings = settings_from_weights(stored) | stored.settings
    needed = base_settings(stored) | {name: settings.get(name) for name in _FOR_THE_HEAD}
    if needed["id2label"]:
        needed["id2label"] = {int(index): name for index, name in needed["id2label"].items()}
    try:
        with patches.without_logs("genomic_hf.models", "train the new one"):
            return model_class.from_pretrained(base, **needed | given)
    except InputError as error:
        raise InputError(f"Cannot load the base model of {stored.name}. {error}") from None


def base_settings(stored: StoredModel) -> dict[str, Any]:
    """What the base must be loaded with again, since the part was trained under it."""
    settings = settings_from_weights(stored) | stored.settings
    return {name: settings.get(name) for name in _FOR_THE_BASE}


def put_on(base: Any, stored: StoredModel) -> Any:
    """Returns `base`, with the adapter or the head inside it."""
    if stored.format == formats.ADAPTER:
        wrap(base, stored)
        patches.mark_adapter_loaded(base)
        return base
    stored.check_base(base)
    (path,) = stored.weight_files()
    expected = {f"{HEAD}.{name}": tuple(p.shape) for name, p in base.classifier.named_parameters()}
    if stored.shapes() != expected:
        raise InputError(f"The weights in {stored.name} are not those of a head for this base.")
    base.classifier.float()
    base.load_state_dict(load_file(path), strict=False)
    base.classifier.is_new = False
    _adopt_settings(base, stored)
    return base


def wrap(base: Any, stored: StoredModel, **options: Any) -> Any:
    """`base` inside the `PeftModel` that `stored` holds. `options` are PEFT's."""
    patches.import_bitsandbytes()
    from peft import PeftModel

    stored.check_base(base)
    shapes = stored.shapes()
    _check_fit(base, stored, shapes)
    if hasattr(base, HEAD):
        if base.classifier.is_new and f"{PEFT_PREFIX}{HEAD}.origin" not in shapes:
            raise InputError(
                f"{stored.name} was saved without its head, and its base has none. Train it "
                'again with task_type="TOKEN_CLS" or "SEQ_CLS".'
            )
        base.classifier.float()
    options = {"torch_device": "cpu", "strict_adapter_check": "error"} | options
    try:
        with torch.random.fork_rng(devices=[]), patches.adapters_beside_hooks(base):
            wrapped = PeftModel.from_pretrained(base, str(stored.path), **options)
    except InputError:
        raise
    except (RuntimeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"The weights of {stored.name} do not fit its {ADAPTER_CONFIG} or config.json: "
            f"{one_line(error)}"
        ) from None
    speed_up_adapters(wrapped)
    _adopt_settings(base, stored)
    return wrapped


def save_settings(model: Any, folder: Path) -> None:
    """What goes beside PEFT's two files: our config, the tokenizer and the card."""
    config = copy.deepcopy(model.config)
    vars(config).pop("quantization_config", None)
    config.format_version = formats.ADAPTER.version
    config.save_pretrained(folder)
    Evo2Tokenizer().save_pretrained(folder)
    write_card(folder)


def _adopt_settings(base: Any, stored: StoredModel) -> None:
    base.config.update({k: stored.settings.get(k, unset) for k, unset in TRAINED_FIELDS.items()})
    base.config.from_demo |= stored.from_demo
    if hasattr(base, HEAD):
        base.config.exon_layer = str(base.classifier.tap)


def settings_from_weights(stored: StoredModel) -> dict[str, Any]:
    """What stock PEFT's files show of the settings that they do not store."""
    shapes, head = stored.shapes(), PEFT_PREFIX + HEAD
    if f"{head}.origin" not in shapes:
        return {}
    with safe_open(stored.weight_files()[0], "pt") as file:
        block, mlp, _ = file.get_tensor(f"{head}.origin").tolist()
    outputs = shapes.get(f"{head}.output.bias", (1,))[0]
    return {
        "exon_layer": str(Tap(block, bool(mlp))),
        "id2label": {index: f"LABEL_{index}" for index in range(outputs)},
    }


def _check_fit(base: Any, stored: StoredModel, shapes: dict[str, tuple[int, ...]]) -> None:
    """Tell a wrong base from a wrong config, which PEFT reports alike."""
    assert stored.adapter is not None
    modules, ranks, strangers = dict(base.named_modules()), set(), []
    for key, shape in shapes.items():
        if key.endswith(".lora_A.weight"):
            name = key.removeprefix(PEFT_PREFIX).removesuffix(".lora_A.weight")
            ranks.add(shape[0])
            if name in modules and getattr(modules[name], "in_features", None) != shape[1]:
                strangers.append(name)
    if strangers:
        raise InputError(
            f"{stored.name} was trained on a different base model: {base.name_or_path} has other "
            f"shapes at {some(strangers, 3)}."
        )
    if not stored.adapter.get("rank_pattern") and ranks - {stored.adapter.get("r")}:
        raise InputError(
            f"The weights of {stored.name} do not fit its {ADAPTER_CONFIG}: they have rank "
            f"{some(ranks)}, and it says {stored.adapter.get('r')}."
        )
