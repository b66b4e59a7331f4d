"""The base class of the Evo 2 models: loading by name, strictly."""

from __future__ import annotations

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, ClassVar

import torch
from huggingface_hub.errors import StrictDataclassError
from torch import nn
from transformers import PreTrainedModel
from transformers.utils import logging as transformers_logging

from genomic_hf.architecture.configuration import (
    HUB_OPTIONS,
    LABEL_FIELDS,
    TRAINED_FIELDS,
    Evo2Config,
)
from genomic_hf.common import formats, patches
from genomic_hf.common.errors import InputError, one_line, some
from genomic_hf.common.task_names import require_task
from genomic_hf.hub.fingerprint import weights_fingerprint
from genomic_hf.hub.sources import canonical_name
from genomic_hf.hub.stored import ADAPTER_CONFIG, StoredModel
from genomic_hf.hub.upload import PushMixin
from genomic_hf.models import quantization, trained_parts
from genomic_hf.models.heads import HEAD
from genomic_hf.models.initialization import initialize, set_rotary_frequencies
from genomic_hf.ops.dispatch import check_implementation
from genomic_hf.ops.fp8 import choose_fp8_backend

logger = logging.getLogger("genomic_hf.models")
_CLASSES: dict[str, type[Evo2PreTrainedModel]] = {}


class Evo2PreTrainedModel(PushMixin, PreTrainedModel):
    """A task's model names the task, and PEFT's type for it."""

    task: ClassVar[str | None] = None
    peft_task: ClassVar[str | None] = None

    ops_implementation = "auto"
    config_class = Evo2Config
    base_model_prefix = "model"
    supports_gradient_checkpointing = True
    _no_split_modules = ["Evo2Block"]
    _supports_sdpa = True
    _is_stateful = True
    _keep_in_fp32_modules_strict = ["log_poles", "residues", "inv_freq"]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if vars(cls).get("task"):
            _CLASSES[vars(cls)["task"]] = cls

    def __init__(self, config: Evo2Config) -> None:
        super().__init__(config)
        config.task = self.task or config.task

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        initialize(module, self.config)

    @classmethod
    def from_pretrained(
        cls,
        pretrained_model_name_or_path: Any,
        *args: Any,
        quantize: str | None = None,
        ops_implementation: str = "auto",
        **kw: Any,
    ) -> Any:
        """As in transformers, and also by `demo` or a release's name, or from an adapter or head.

        Args:
            pretrained_model_name_or_path: A folder, a Hub id, `demo` or a release.
            quantize: `int8` or `nf4`.
            ops_implementation: `auto` takes each Triton kernel that proves right and quicker on
                this GPU; `triton` insists on them; `plain` uses none.
            kw: The library's options; fields of `Evo2Config`, such as `fp8`, `exon_layer` and
                `num_labels`; and `base_model`, where an adapter's or a head's base now is.
        """
        name = pretrained_model_name_or_path
        check_implementation(ops_implementation)
        hub = {option: kw.pop(option) for option in HUB_OPTIONS if option in kw}
        kw.pop("code_revision", None)  # `pipeline` passes it on, and it is for remote code.
        # The Auto classes swap an adapter's name for its base's, and would then load the adapter
        # without its layer, class weight and calibration.
        swapped = kw.pop("adapter_kwargs", None) or {}
        if "_adapter_model_path" in swapped:
            name, hub["revision"] = swapped["_adapter_model_path"], swapped.get("revision")
        stored = StoredModel.open(name, kw.pop("subfolder", None), **hub)
        if (
            kw.get("_from_auto")
            and stored.task
            and class_of(stored.task).peft_task == cls.peft_task
        ):
            cls = class_of(stored.task)
        if stored.format == formats.MODEL:
            if kw.pop("base_model", None):
                raise InputError(f"{name} is a whole model, so it takes no base model.")
            return cls._load_whole(stored, args, quantize, ops_implementation, kw)
        kw["ops_implementation"] = ops_implementation
        kw = _changes(kw.pop("config", None), hub) | kw
        hub.pop("revision", None)  # It names a commit of this part, not of its base.
        wants_report = kw.pop("output_loading_info", False)
        base = trained_parts.load_base(cls, stored, quantize=quantize, **hub, **kw)
        model = trained_parts.put_on(base, stored)
        return (model, _empty_report()) if wants_report else model

    def set_ops_implementation(self, implementation: str) -> None:
        """As `ops_implementation` in `from_pretrained`. It is not saved with the model."""
        check_implementation(implementation)
        for module in self.modules():
            module.ops_implementation = implementation

    def save_pretrained(self, save_directory: str | Path, *args: Any, **kwargs: Any) -> None:
        """With an adapter in it, the library saves the adapter alone; its settings go too."""
        with progress_bars(not self.config.is_small):
            super().save_pretrained(save_directory, *args, **kwargs)
        if hasattr(self, "peft_config") and Path(save_directory, ADAPTER_CONFIG).is_file():
            trained_parts.save_settings(self, Path(save_directory))

    @classmethod
    def _load_whole(
        cls, stored: StoredModel, args: tuple, quantize: str | None, ops: str, kw: dict[str, Any]
    ) -> Any:
        original, fingerprint = stored.config(), weights_fingerprint(stored.path)
        config = cls._config_for(stored, original, kw)
        _check_arithmetic(config, kw.get("dtype"))
        quantization.add_settings(kw, quantize, config)
        wants_report = kw.pop("output_loading_info", False)
        may_differ = kw.pop("ignore_mismatched_sizes", False)
        kw |= {"config": config, "output_loading_info": True, "ignore_mismatched_sizes": True}
        # What the library's report would list is either an error below, or a new head.
        with (
            patches.without_logs("transformers.modeling_utils", "LOAD REPORT"),
            progress_bars(not config.is_small),
        ):
            model, report = super().from_pretrained(stored.path, *args, **kw)
        missing, misshapen = set(report["missing_keys"]), {k for k, *_ in report["mismatched_keys"]}
        if lacking := sorted(key for key in missing if not key.startswith(HEAD)):
            raise InputError(f"{stored.name} lacks weights that this model needs: {some(lacking)}")
        wrong = sorted(key for key in misshapen if not key.startswith(HEAD))
        if stored.task == cls.task and config.num_labels == original.num_labels:
            wrong += sorted(key for key in missing | misshapen if key.startswith(HEAD))
        if wrong and not may_differ:
            raise InputError(f"The config does not fit {stored.name}'s weights: {some(wrong)}")
        model.name_or_path = model.config.name_or_path = canonical_name(stored.name)
        model.config.base_fingerprint = fingerprint
        if config.rotary_base != original.rotary_base:
            set_rotary_frequencies(model)
        lacks_head = any(key.startswith(HEAD) for key in missing | misshapen)
        model._finish_head(stored.task == cls.task and not lacks_head, stored.name)
        quantization.adapt_layers(model)
        model.set_ops_implementation(ops)
        return (model, report) if wants_report else model

    @classmethod
    def _config_for(cls, stored: StoredModel, original: Evo2Config, kw: dict[str, Any]) -> Any:
        """The stored config with the caller's changes, which are taken out of `kw`."""
        config = copy.deepcopy(kw.pop("config", None) or original)
        if cls.task not in (None, stored.task):  # Another task's labels and calibration go.
            for field, unset in (TRAINED_FIELDS | dict.fromkeys(LABEL_FIELDS)).items():
                if getattr(config, field) == getattr(original, field):
                    setattr(config, field, unset)
        fields = {*config.to_dict(), "num_labels"} - {"dtype"}
        changes = {name: kw.pop(name) for name in list(kw) if name in fields}
        try:
            config.update({name: value for name, value in changes.items() if value is not None})
            config.validate()
        except StrictDataclassError as error:
            raise InputError(one_line(error)) from None
        if config.fp8_scales not in (None, original.fp8_scales):
            raise InputError("fp8_scales belong to the weights, and cannot be changed.")
        config.fp8_scales, config.from_demo = original.fp8_scales, original.from_demo
        config.base_fingerprint = None  # until a stored head has loaded: it was made on another
        return config

    def _finish_head(self, was_stored: bool, name: str) -> None:
        """For models that have one."""


def class_of(task: str) -> type[Evo2PreTrainedModel]:
    return _CLASSES[require_task(task)]


def expecting_new_head() -> AbstractContextManager:
    return patches.without_logs(logger.name, "train the new one")


def _changes(config: Any, hub: dict[str, Any]) -> dict[str, Any]:
    """The Auto classes move a caller's options into the config; this gets them out again."""
    if not isinstance(config, Evo2Config) or not config.name_or_path:
        return {}
    own, loaded = config.to_dict(), Evo2Config.from_pretrained(config.name_or_path, **hub).to_dict()
    changes = {k: v for k, v in own.items() if k in loaded and v != loaded[k] and k[0] != "_"}
    changes.pop("dtype", None)
    if config._attn_implementation:
        changes["attn_implementation"] = config._attn_implementation
    return changes


def _empty_report() -> dict[str, Any]:
    return {key: [] for key in ("missing_keys", "unexpected_keys", "mismatched_keys", "error_msgs")}


def _check_arithmetic(config: Evo2Config, dtype: Any) -> None:
    if dtype in (torch.float16, "float16"):
        warnings.warn("Evo 2's late activations overflow float16; prefer bfloat16.", stacklevel=4)
    if config.fp8_scales and config.fp8 == "off":
        warnings.warn("FP8 is off for a model that needs it: expect chance results.", stacklevel=4)
    elif config.fp8_scales:
        choose_fp8_backend(config.fp8, torch.device("cuda" if torch.cuda.is_available() else "cpu"))


@contextmanager
def progress_bars(wanted: bool) -> Iterator[None]:
    hiding = not wanted and transformers_logging.is_progress_bar_enabled()
    if hiding:
        transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        if hiding:
            transformers_logging.enable_progress_bar()
