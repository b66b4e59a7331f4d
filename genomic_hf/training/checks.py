"""Find the mistakes in training arguments that the Trainer would meet only with weights loaded."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

import torch
from torch.utils.data import DataLoader, TensorDataset
from transformers import Trainer, get_scheduler
from transformers.integrations import get_reporting_integration_callbacks

from genomic_hf.common.errors import InputError, one_line
from genomic_hf.common.options import LARGEST_COUNT, REFUSED_TRAINING_FLAGS, check_value

_COUNT, _SEED = (1, LARGEST_COUNT), (0, 2**32 - 1)
# Any other number runs from 0 up.
_RANGES = {
    "per_device_train_batch_size": _COUNT,
    "per_device_eval_batch_size": _COUNT,
    "gradient_accumulation_steps": _COUNT,
    "dataloader_prefetch_factor": _COUNT,
    "dataloader_num_workers": (0, 1024),
    "eval_accumulation_steps": _COUNT,
    "ddp_timeout": _COUNT,
    "max_steps": (-LARGEST_COUNT, LARGEST_COUNT),
    "max_eval_bases": (0, 2**62),
    "max_grad_norm": (-1, 1e38),
    "local_rank": (-1, LARGEST_COUNT),
    "save_total_limit": (-1, LARGEST_COUNT),
    "seed": _SEED,
    "data_seed": _SEED,
    "adam_beta1": (0, 0.999999),
    "adam_beta2": (0, 0.999999),
    **dict.fromkeys(
        ("num_train_epochs", "warmup_steps", "logging_steps", "eval_steps", "save_steps"),
        (0, LARGEST_COUNT),
    ),
}


def check_values(args: Any) -> None:
    if refused := [f"--{name}" for name in REFUSED_TRAINING_FLAGS if getattr(args, name)]:
        raise InputError(f"genomic_hf does not support {', '.join(refused)}.")
    for field in fields(args):
        if field.init and getattr(args, field.name) != field.default:
            check_value(field.name, getattr(args, field.name), _RANGES.get(field.name))
    if args.pos_weight == 0:
        raise InputError("--pos_weight must be above 0.")
    if args.max_steps == 0 or (args.max_steps < 0 and args.num_train_epochs == 0):
        raise InputError("--max_steps or --num_train_epochs must be above 0.")
    if args.dataloader_persistent_workers and not args.dataloader_num_workers:
        raise InputError("--dataloader_persistent_workers needs --dataloader_num_workers.")


def check_parts(args: Any) -> None:
    """Build the optimizer, the schedule and the loggers for a model of one weight."""
    if args.save_only_model and args.deepspeed and args.load_best_model_at_end:
        raise InputError("Under DeepSpeed, --save_only_model needs --load_best_model_at_end false.")
    layer = torch.nn.Linear(1, 1, device="meta").to_empty(device="cpu")
    with _blaming(f"--lr_scheduler_type {args.lr_scheduler_type.value}"):
        get_scheduler(
            args.lr_scheduler_type,
            torch.optim.SGD(layer.parameters(), lr=args.learning_rate or 1),
            num_warmup_steps=0,
            num_training_steps=LARGEST_COUNT,
            scheduler_specific_kwargs=dict(args.lr_scheduler_kwargs or {}),
        )
    if not args.optim_target_modules:  # Those optimizers look for the modules in the model.
        with _blaming(f"--optim {args.optim.value}"):
            Trainer.get_optimizer_cls_and_kwargs(args, layer)
    with _blaming(f"--report_to {' '.join(args.report_to)}"):
        for callback in get_reporting_integration_callbacks(args.report_to):
            callback()
    if args.torch_compile:
        with _blaming("--torch_compile_backend or --torch_compile_mode"):
            backend = args.torch_compile_backend.lower()
            torch.compile(layer, backend=backend, mode=args.torch_compile_mode)
    if args.dataloader_multiprocessing_context:
        with _blaming("--dataloader_multiprocessing_context"):
            context = args.dataloader_multiprocessing_context
            workers = args.dataloader_num_workers
            DataLoader(TensorDataset(), num_workers=workers, multiprocessing_context=context)


@contextmanager
def _blaming(flag: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:  # Each library refuses in its own way.
        raise InputError(f"{flag} cannot be used: {one_line(error)}") from None
