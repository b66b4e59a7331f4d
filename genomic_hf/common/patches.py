"""Every change that we make to another library, and every private part of one that we use.

Each says why it is needed, and fails at once if a release has removed what it relies on.
Libraries are imported on use, so that this file costs nothing to import.
"""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial, wraps
from importlib import import_module
from importlib.util import find_spec
from types import MethodType
from typing import Any


def require(owner: Any, name: str) -> Any:
    if not hasattr(owner, name):
        what = getattr(owner, "__name__", type(owner).__name__)
        raise RuntimeError(
            f"genomic_hf relies on {what}.{name}, which the installed release of that library "
            "no longer has. Upgrade genomic_hf, or install an earlier release of the library."
        )
    return getattr(owner, name)


def route_names(auto: Any, is_ours: Callable[[Any], bool], ours: Any) -> None:
    """Arc's repositories hold no transformers config, and `demo` is not on the Hub at all.

    Stock PEFT finds an adapter's base through the Auto classes, so they must know these names.
    """
    original = require(auto, "from_pretrained").__func__

    @wraps(original)
    def from_pretrained(cls: Any, pretrained_model_name_or_path: Any, *args: Any, **kw: Any) -> Any:
        if is_ours(pretrained_model_name_or_path):
            return ours.from_pretrained(pretrained_model_name_or_path, *args, **kw)
        return original(cls, pretrained_model_name_or_path, *args, **kw)

    auto.from_pretrained = classmethod(from_pretrained)


def keep_pipeline_off_the_hub(is_ours: Callable[[Any], bool]) -> None:
    """`pipeline` asks the Hub about a name before it gives it to the Auto classes."""
    pipelines = import_module("transformers.pipelines")

    def unless_ours(original: Callable[..., Any]) -> Callable[..., Any]:
        def ask(name: Any, *args: Any, **kwargs: Any) -> Any:
            return None if is_ours(name) else original(name, *args, **kwargs)

        return ask

    for name in ("resolve_revision", "find_adapter_config_file"):
        setattr(pipelines, name, unless_ours(require(pipelines, name)))


def check_token_pipelines_model(check: Callable[[Any], None]) -> None:
    """That pipeline takes the softmax over the logits, whatever they mean, and asks no model."""
    from transformers.pipelines import TokenClassificationPipeline

    original = require(TokenClassificationPipeline, "check_model_type")

    def check_model_type(self: Any, supported_models: Any) -> None:
        check(self.model)
        original(self, supported_models)

    TokenClassificationPipeline.check_model_type = check_model_type


def set_train_sampler(trainer: Any, sampler_for: Callable[[Any], Any]) -> None:
    """The Trainer has no option for a sampler, and its own depends on the world size.

    `sampler_for` takes the dataset, and returns None to leave the choice to the Trainer.
    """
    from transformers import Trainer

    if require(Trainer, "_get_train_sampler") is not type(trainer)._get_train_sampler:
        return  # The user's subclass has its own.
    stock = trainer._get_train_sampler

    def get_train_sampler(train_dataset: Any = None) -> Any:
        ours = sampler_for(trainer.train_dataset if train_dataset is None else train_dataset)
        return stock(train_dataset) if ours is None else ours

    trainer._get_train_sampler = get_train_sampler


def use_one_gpu(args: Any) -> None:
    """One process with several GPUs would get DataParallel, which copies the model each step."""
    require(args, "_n_gpu")
    args._n_gpu = 1


def forget_accelerator() -> None:
    """Accelerate refuses a second trainer's DeepSpeed config in one process."""
    from accelerate.state import AcceleratorState

    require(AcceleratorState, "_reset_state")()


@contextmanager
def without_zero3() -> Iterator[None]:
    """While a ZeRO-3 config is alive, transformers shards every model that it loads."""
    from transformers.integrations import deepspeed

    config = require(deepspeed, "_hf_deepspeed_config_weak_ref")
    deepspeed._hf_deepspeed_config_weak_ref = None
    try:
        yield
    finally:
        deepspeed._hf_deepspeed_config_weak_ref = config


def skip_shared_memory_build(deepspeed: Any) -> None:
    """Building this takes a minute, and a killed build leaves a lock that hangs the next run."""
    require(deepspeed.ops, "__compatible_ops__")["deepspeed_shm_comm"] = False


def replace_forward(module: Any, forward: Callable[..., Any]) -> None:
    """Give one module another `forward`, under any hook that `device_map` has put on it."""
    name = "forward"
    if has_device_hook(module):
        require(module, name := "_old_forward")
    setattr(module, name, MethodType(forward, module))


def has_device_hook(module: Any) -> bool:
    """Such a module's weights may be elsewhere until it is called."""
    return hasattr(module, "_hf_hook")


def is_watched(module: Any) -> bool:
    """Whether a hook of the user's, of ZeRO-3's or of `device_map`'s needs the module called."""
    hooks = module._forward_hooks, module._forward_pre_hooks, module._backward_hooks
    return any(len(each) > 0 for each in hooks) or has_device_hook(module)


def teach_peft(model_type: str, targets: Sequence[str], prepare: Callable[..., None]) -> None:
    """PEFT knows default targets by model type, and decides alone what to save with an adapter.

    `prepare(model, config)` runs before each adapter is added.
    """
    from peft import LoraModel
    from peft.tuners.tuners_utils import BaseTuner

    require(LoraModel, "target_module_mapping")[model_type] = list(targets)
    original = require(BaseTuner, "inject_adapter")

    @wraps(original)
    def inject_adapter(self: Any, model: Any, adapter_name: str, *args: Any, **kw: Any) -> None:
        prepare(model, self.peft_config[adapter_name])
        original(self, model, adapter_name, *args, **kw)

    BaseTuner.inject_adapter = inject_adapter


def mark_adapter_loaded(model: Any) -> None:
    """So that transformers saves, enables and disables an adapter that PEFT has put in."""
    require(model, "_hf_peft_config_loaded")
    model._hf_peft_config_loaded = True


@contextmanager
def adapters_beside_hooks(model: Any) -> Iterator[None]:
    """Let PEFT add an adapter to a model with offloaded layers, and leave those as they are.

    It would make the adapter on the meta device, or drop the hooks and place the model anew.
    """
    offloaded = [m for m in model.modules() if has_device_hook(m) and _is_on_meta(m)]
    device_map = vars(model).pop("hf_device_map", None)
    weights = {}
    for module in offloaded:  # A view of one value shows PEFT the device, and takes no memory.
        weights[module], device = module.weight, require(module._hf_hook, "execution_device")
        stand_in = module.weight.new_zeros((), device=device).expand(module.weight.shape)
        module.weight = type(module.weight)(stand_in, requires_grad=False)
    try:
        yield
    finally:
        for module, weight in weights.items():
            module.weight = weight.requires_grad_(False)
        if device_map is not None:
            model.hf_device_map = device_map


def _is_on_meta(module: Any) -> bool:
    return getattr(getattr(module, "weight", None), "is_meta", False)


def import_bitsandbytes() -> None:
    """PEFT imports it if present, and on some CPUs it then asks the Hub for a kernel.

    That kernel has no gradient and is never used here, so this import goes first, without it.
    """
    if "bitsandbytes" in sys.modules or find_spec("bitsandbytes") is None:
        return
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    modules: dict[str, Any] = sys.modules
    kernels, modules["kernels"] = modules.get("kernels"), None
    try:
        import_module("bitsandbytes")
    finally:
        del modules["kernels"]
        if kernels:
            modules["kernels"] = kernels


def keep_nf4_trainable(layer: Any) -> None:
    """On some CPUs, one evaluation pass repacks the weight for a kernel with no gradient."""
    require(layer, "support_avx512bf16_for_cpu")
    layer.support_avx512bf16_for_cpu = False


def fingerprint_of(dataset: Any) -> str:
    """`datasets` tracks every change to a dataset in a fingerprint that it does not export."""
    return require(dataset, "_fingerprint")


def set_transform(dataset: Any, transform: Callable[..., Any], fingerprint: str) -> None:
    """The library's own fingerprint would hash the transform, with its paths on this machine."""
    dataset.set_transform(transform)
    fingerprint_of(dataset)
    dataset._fingerprint = fingerprint


@cache
def drop_logs(logger: str, *texts: str) -> None:
    """For good, where `without_logs` is for a block."""
    logging.getLogger(logger).addFilter(partial(_lacks, texts))


@contextmanager
def without_logs(logger: str, *texts: str) -> Iterator[None]:
    """Drop a library's messages that hold any of `texts`; it has no switch for them."""
    logging.getLogger(logger).addFilter(keep := partial(_lacks, texts))
    try:
        yield
    finally:
        logging.getLogger(logger).removeFilter(keep)


def _lacks(texts: Sequence[str], record: logging.LogRecord) -> bool:
    return not any(text in record.getMessage() for text in texts)
