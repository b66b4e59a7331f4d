"""Causal convolution with the long filter `h[t] = sum_k residues[k] * exp(log_poles[k] * t)`.

Signals are (batch, length, channels); poles and residues are (channels, modes). The arithmetic is
in the poles' dtype, float32, because the modes of a filter can nearly cancel.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from genomic_hf.ops.fir import fir_naive, toeplitz

CHUNK = 64
# Smaller factors change nothing in float32, and their products are slow denormals on a CPU.
_LOWEST_EXPONENT = -35.0


def modal_naive(x: Tensor, log_poles: Tensor, residues: Tensor) -> Tensor:
    """Write the filter out to the signal's length: the definition, for small sizes."""
    time = torch.arange(x.shape[1], device=x.device)
    return fir_naive(x, (residues[..., None] * (log_poles[..., None] * time).exp()).sum(1))


def modal(x: Tensor, log_poles: Tensor, residues: Tensor, state: Tensor | None = None) -> Tensor:
    """A Toeplitz matmul inside each chunk, plus the state that earlier chunks leave.

    `state`, (batch, channels, modes), is what the positions before `x` left.
    """
    batch, length, channels = x.shape
    powers = _powers(log_poles)
    chunks = _to_chunks(F.pad(x, (0, 0, 0, -length % CHUNK)), powers.dtype)
    weighted = residues[..., None] * powers
    y = chunks @ toeplitz(weighted[..., :CHUNK].sum(1), CHUNK).mT
    if length > CHUNK or state is not None:
        entering = F.pad(_states(chunks, powers, log_poles, batch), (0, 0, 1, -1))
        if state is not None:
            elapsed = CHUNK * torch.arange(entering.shape[2], device=x.device)[:, None]
            entering += state.transpose(0, 1)[:, :, None] * _decay(
                log_poles[:, None, None] * elapsed
            )
        y = torch.baddbmm(y, entering.flatten(1, 2), weighted[..., 1:])
    # Two small transposes stay in cache, where one from (channels, length) does not.
    y = y.transpose(0, 1).to(x.dtype, memory_format=torch.contiguous_format, copy=True)
    return y.mT.reshape(batch, -1, channels)[:, :length]


def modal_state(x: Tensor, log_poles: Tensor, state: Tensor | None = None) -> Tensor:
    """Each mode's value after the last position, as (batch, channels, modes)."""
    powers = _powers(log_poles)
    chunks = _to_chunks(F.pad(x, (0, 0, -x.shape[1] % CHUNK, 0)), powers.dtype)
    sums = (chunks @ powers[..., :CHUNK].flip(-1).mT).unflatten(1, (len(x), -1))
    remaining = CHUNK * torch.arange(sums.shape[2] - 1, -1, -1, device=x.device)[:, None]
    own = (sums * _decay(log_poles[:, None, None] * remaining)).sum(2).transpose(0, 1)
    return own if state is None else own + state * _decay(log_poles * x.shape[1])


def modal_steps(
    x: Tensor, log_poles: Tensor, residues: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    """Continue from a state by the recurrence; returns the output and the new state."""
    poles, outputs = log_poles.exp(), []
    for position in x.unbind(1):
        state = poles * state + position[..., None]
        outputs.append((state * residues).sum(-1))
    return torch.stack(outputs, dim=1).to(x.dtype), state


def _decay(exponent: Tensor) -> Tensor:
    return exponent.clamp(min=_LOWEST_EXPONENT).exp()


def _powers(log_poles: Tensor) -> Tensor:
    return _decay(log_poles[..., None] * torch.arange(CHUNK + 1, device=log_poles.device))


def _to_chunks(x: Tensor, dtype: torch.dtype) -> Tensor:
    """(batch, length, channels) to (channels, batch * chunks, CHUNK)."""
    blocks = x.reshape(-1, CHUNK, x.shape[2]).mT.contiguous()
    return blocks.transpose(0, 1).to(dtype, memory_format=torch.contiguous_format, copy=True)


def _states(chunks: Tensor, powers: Tensor, log_poles: Tensor, batch: int) -> Tensor:
    """The state after each chunk, (channels, batch, chunks, modes), by a doubling scan."""
    states = (chunks @ powers[..., :CHUNK].flip(-1).mT).unflatten(1, (batch, -1))
    step = 1
    while step < states.shape[2]:
        decay = _decay(log_poles * (CHUNK * step))[:, None, None]
        states = torch.addcmul(states, F.pad(states, (0, 0, step, -step)), decay)
        step *= 2
    return states
