"""Causal convolutions with finite filters.

Signals are (batch, length, channels). Filters are (groups, taps) in lag order: tap 0 weighs the
present position. Adjacent channels share a group's filter.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

_MOST_DIRECT_TAPS = 16
CONVOLVING_DEVICES = {"cpu"}  # cuDNN's grouped convolution is slower than a sum of shifts.


def fir_naive(x: Tensor, taps: Tensor) -> Tensor:
    """A sum of shifted copies: the definition."""
    taps = _per_channel(taps, x)
    length, count = x.shape[1], taps.shape[1]
    padded = F.pad(x, (0, 0, count - 1, 0))
    y = x * taps[:, 0]
    for lag in range(1, count):
        y = y + padded[:, count - 1 - lag : count - 1 - lag + length] * taps[:, lag]
    return y


def fir(x: Tensor, taps: Tensor) -> Tensor:
    """The same values by the quickest route for the filter's length."""
    taps = taps.to(x.dtype)
    if taps.shape[1] > _MOST_DIRECT_TAPS:
        return _fir_toeplitz(x, taps)
    if torch.compiler.is_compiling():
        return fir_naive(x, taps)  # The compiler fuses the shifts with the gates around them.
    return _Depthwise.apply(x, _per_channel(taps, x))


def fir_transposed(gradient: Tensor, taps: Tensor) -> Tensor:
    """The gradient of `fir` for its input: the same filter run backwards in time."""
    taps = taps.to(gradient.dtype)
    if taps.shape[1] > _MOST_DIRECT_TAPS:
        return _fir_toeplitz(gradient.flip(1), taps).flip(1)
    return _correlate(gradient, _per_channel(taps, gradient))[:, taps.shape[1] - 1 :]


def toeplitz(lags: Tensor, size: int) -> Tensor:
    """Matrices (..., rows, size) whose entry [i, j] is `lags[i - j]`, and zero for j > i."""
    return F.pad(lags, (size - 1, 0)).unfold(-1, size, 1).flip(-1)


def _fir_toeplitz(x: Tensor, taps: Tensor) -> Tensor:
    """A chunk of output is two Toeplitz matrices times the present and the previous chunk."""
    batch, length, channels = x.shape
    groups, chunk = taps.shape
    width = channels // groups
    # One empty chunk at the end of each row keeps it from leaking into the next row.
    chunks = -(-length // chunk) + 1
    columns = F.pad(x, (0, 0, 0, chunks * chunk - length))
    columns = columns.view(batch * chunks, chunk, groups, width).permute(2, 1, 0, 3)
    columns = columns.reshape(groups, chunk, -1)
    present, previous = toeplitz(F.pad(taps, (0, chunk)), chunk).split(chunk, dim=1)
    y = present @ columns + F.pad(previous @ columns, (width, -width))
    y = y.view(groups, chunk, batch * chunks, width).permute(2, 1, 0, 3)
    return y.reshape(batch, -1, channels)[:, :length]


def _per_channel(taps: Tensor, x: Tensor) -> Tensor:
    width = x.shape[2] // taps.shape[0]
    return taps if width == 1 else taps[:, None].expand(-1, width, -1).flatten(0, 1)


def _correlate(x: Tensor, kernel: Tensor) -> Tensor:
    """Full depthwise correlation. Seen as a channels-last image, `x` needs no transpose."""
    channels, count = kernel.shape
    if x.device.type not in CONVOLVING_DEVICES:
        y = x.new_zeros(len(x), x.shape[1] + count - 1, channels)
        for lag in range(count):
            y[:, lag : lag + x.shape[1]].addcmul_(x, kernel[:, count - 1 - lag])
        return y
    image = x.contiguous().unsqueeze(1).permute(0, 3, 1, 2)
    y = F.conv2d(image, kernel[:, None, None], padding=(0, count - 1), groups=channels)
    return y.squeeze(2).transpose(1, 2)


class _Depthwise(torch.autograd.Function):
    """The library's backward pass for this convolution is ten times slower on a CPU."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, taps: Tensor) -> Tensor:
        ctx.save_for_backward(x if taps.requires_grad else None, taps)
        return _correlate(x, taps.flip(1))[:, : x.shape[1]]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        x, taps = ctx.saved_tensors
        tap_gradient = None
        if x is not None:
            length = x.shape[1]
            sums = [
                (gradient[:, lag:] * x[:, : max(length - lag, 0)]).sum((0, 1))
                for lag in range(taps.shape[1])
            ]
            tap_gradient = torch.stack(sums, dim=1)
        return fir_transposed(gradient, taps), tap_gradient
