"""The Hyena operator between its two projections: `x2 * conv(x1 * v)` after a short filter."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from genomic_hf.ops.fir import fir, fir_naive, fir_transposed
from genomic_hf.ops.modal import modal, modal_naive

# Values in one tile of channels: cache-sized on a CPU, and few kernel launches on a GPU.
CPU_TILE = 1 << 19
DEVICE_TILE = 1 << 26
_NARROWEST_TILE = 32


class Filters(NamedTuple):
    """One operator's filters. The inner one is `taps`, or else `log_poles` and `residues`."""

    short: Tensor  # (3, channels, taps), for x2, x1 and v
    taps: Tensor | None = None  # (groups, taps)
    log_poles: Tensor | None = None  # (channels, modes)
    residues: Tensor | None = None
    skip: Tensor | None = None  # (channels,), Arc's D

    @property
    def group_width(self) -> int:
        return 1 if self.taps is None else self.short.shape[1] // self.taps.shape[0]

    def select(self, channels: slice) -> Filters:
        groups = slice(channels.start // self.group_width, channels.stop // self.group_width)
        return Filters(
            self.short[:, channels],
            None if self.taps is None else self.taps[groups],
            *(None if tensor is None else tensor[channels] for tensor in self[2:]),
        )

    def convolve(self, z: Tensor, naive: bool = False) -> Tensor:
        if self.taps is not None:
            return self.add_skip((fir_naive if naive else fir)(z, self.taps), z)
        assert self.log_poles is not None and self.residues is not None
        long = modal_naive if naive else modal
        return self.add_skip(long(z, self.log_poles, self.residues), z)

    def convolve_transposed(self, gradient: Tensor) -> Tensor:
        if self.taps is not None:
            return self.add_skip(fir_transposed(gradient, self.taps), gradient)
        return self.convolve(gradient.flip(1)).flip(1)

    def add_skip(self, y: Tensor, z: Tensor) -> Tensor:
        return y if self.skip is None else torch.addcmul(y, z, self.skip.to(z.dtype))


def hyena_naive(projected: Tensor, filters: Filters) -> Tensor:
    """(batch, length, 3 * channels) in thirds (x2, x1, v) to (batch, length, channels)."""
    x2, x1, v = fir_naive(projected, filters.short.flatten(0, 1)).chunk(3, dim=2)
    return x2 * filters.convolve(x1 * v, naive=True)


def hyena(projected: Tensor, filters: Filters) -> Tensor:
    """The same values from the fast convolutions."""
    trainable = torch.is_grad_enabled() and any(
        tensor is not None and tensor.requires_grad for tensor in filters
    )
    with torch.autocast(projected.device.type, enabled=False):
        if trainable or torch.compiler.is_compiling():
            x2, x1, v = fir(projected, filters.short.flatten(0, 1)).chunk(3, dim=2)
            return x2 * filters.convolve(x1 * v)
        keep = torch.is_grad_enabled() and projected.requires_grad
        return _FrozenHyena.apply(projected, filters, keep)


def _tiles(projected: Tensor, filters: Filters) -> Iterator[tuple[slice, Filters, list[Tensor]]]:
    """Tiles of channels, each with its filters and its filtered x2, x1 and v."""
    channels = filters.short.shape[1]
    budget = CPU_TILE if projected.device.type == "cpu" else DEVICE_TILE
    width = max(budget // (projected.shape[0] * projected.shape[1]), _NARROWEST_TILE)
    width = -(-width // filters.group_width) * filters.group_width
    thirds = projected.chunk(3, dim=2)
    for start in range(0, channels, width):
        tile = slice(start, min(start + width, channels))
        part = filters.select(tile)
        yield tile, part, [fir(x[..., tile], h) for x, h in zip(thirds, part.short, strict=True)]


class _FrozenHyena(torch.autograd.Function):
    """Saves its input and the inner convolution, and nothing else the size of an activation."""

    @staticmethod
    def forward(ctx: Any, projected: Tensor, filters: Filters, keep: bool) -> Tensor:
        output = projected.new_empty(*projected.shape[:2], filters.short.shape[1])
        kept = []
        for tile, part, (x2, x1, v) in _tiles(projected, filters):
            convolved = part.convolve(x1 * v)
            torch.mul(x2, convolved, out=output[..., tile])
            if keep:
                kept.append(convolved)
        ctx.save_for_backward(projected, *kept)
        ctx.filters = filters
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        projected, *kept = ctx.saved_tensors
        result = torch.empty_like(projected)
        tiles = zip(_tiles(projected, ctx.filters), kept, strict=True)
        with torch.autocast(projected.device.type, enabled=False):
            for (tile, part, (x2, x1, v)), convolved in tiles:
                outer = gradient[..., tile]
                inner = part.convolve_transposed(outer * x2)
                products = (outer * convolved, inner * v, inner * x1)
                for third, x, taps in zip(result.chunk(3, 2), products, part.short, strict=True):
                    third[..., tile] = fir_transposed(x, taps)
        return result, None, None
