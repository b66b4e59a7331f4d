"""Dropout from raw random bits. On a CPU, torch's own costs more than a small model's matmuls."""

from __future__ import annotations

import torch
from torch import Tensor, nn

_LEVELS = 1 << 15


class BitDropout(nn.Dropout):
    """`nn.Dropout` with `p` rounded to a multiple of 1/32768."""

    def forward(self, input: Tensor) -> Tensor:
        if input.device.type != "cpu" or not self.training or torch.compiler.is_compiling():
            return super().forward(input)
        dropped = min(round(self.p * _LEVELS), _LEVELS - 1)
        words = torch.empty(-(-input.numel() // 4), dtype=torch.int64).random_()
        draws = words.view(torch.int16)[: input.numel()].view(input.shape)
        keep = draws.bitwise_and_(_LEVELS - 1).sub_(dropped - 1).clamp_(0, 1)
        return input * keep.to(input.dtype).mul_(_LEVELS / (_LEVELS - dropped))
