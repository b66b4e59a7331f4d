"""What a model's output must be before anything is made of it."""

from __future__ import annotations

import torch
from torch import Tensor

from genomic_hf.common.errors import InputError


def require_finite(values: Tensor) -> Tensor:
    if not torch.isfinite(values).all():
        raise InputError(
            "The model's output is not finite. float16 overflows in Evo 2, so use bfloat16; "
            "otherwise the weights are damaged, or training diverged."
        )
    return values
