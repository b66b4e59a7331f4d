"""The heads' losses, in float32 and summed, so that a trainer can divide by its global count."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from genomic_hf.common.errors import InputError
from genomic_hf.genome.labels import UNLABELLED

CLASSES, TRACKS, REGRESSION = (
    "single_label_classification",
    "multi_label_classification",
    "regression",
)


def binary_loss(logits: Tensor, labels: Tensor, pos_weight: float = 1.0) -> Tensor:
    """Class-weighted binary cross-entropy. Labels run from 0 to 1."""
    logits, kept = _shaped_like(logits, labels), labels != UNLABELLED
    # As the library's losses do on a GPU, this fails without making the host wait.
    in_range = (((labels >= 0) & (labels <= 1)) | ~kept).all()
    torch._assert_async(in_range, "Labels must be 0, 1 or -100. For more classes, set num_labels.")
    losses = labels * (pos_weight * F.softplus(-logits)) + (1 - labels) * F.softplus(logits)
    return losses.masked_fill(~kept, 0).sum()


def class_loss(logits: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
    if labels.is_floating_point() or labels.shape != logits.shape[:-1]:
        raise InputError(
            f"For {logits.shape[-1]} classes, labels must be integers of shape "
            f"{tuple(logits.shape[:-1])}, not {labels.dtype} of {tuple(labels.shape)}. For "
            f'independent labels, set problem_type="{TRACKS}".'
        )
    logits, labels = logits.float().flatten(0, -2), labels.long().flatten()
    return F.cross_entropy(logits, labels, weights, reduction="sum")


def summed_loss(logits: Tensor, labels: Tensor, problem_type: str, pos_weight: float = 1) -> Tensor:
    labels = labels.to(logits.device)
    if problem_type == CLASSES:
        return class_loss(logits, labels)
    if problem_type == TRACKS:
        return binary_loss(logits, labels, pos_weight)
    errors = _shaped_like(logits, labels) - labels.float()
    return errors.square().masked_fill(labels == UNLABELLED, 0).sum()


def averaged(total: Tensor, labels: Tensor, count: Tensor | int | None) -> Tensor:
    """`count` is the Trainer's `num_items_in_batch`, which spans accumulation steps and ranks."""
    if count is None:
        count = (labels != UNLABELLED).sum()
    if isinstance(count, Tensor):
        return total / count.to(total.device).clamp(min=1)
    return total / max(count, 1)


def _shaped_like(logits: Tensor, labels: Tensor) -> Tensor:
    if logits.numel() != labels.numel():
        raise InputError(
            f"Labels of shape {tuple(labels.shape)} do not fit logits of {tuple(logits.shape)}."
        )
    return logits.float().reshape(labels.shape)
