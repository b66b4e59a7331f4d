"""The head that reads both strands' features, and its record of the backbone under it."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from genomic_hf.architecture.configuration import Tap
from genomic_hf.common.errors import InputError

HEAD = "classifier"  # PEFT trains and saves a module of this name whole.


def head_hidden_size(width: int) -> int:
    return min(2 * width, 1024)


class Dense(nn.Module):
    """`nn.Linear` under another class, so that neither `all-linear` nor a quantiser takes it."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        layer = nn.Linear(in_features, out_features)
        self.in_features, self.weight, self.bias = in_features, layer.weight, layer.bias

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x.to(self.weight), self.weight, self.bias)


class Head(nn.Module):
    """Features of both strands, (..., 2, width), to (..., outputs).

    Stock PEFT loads an adapter onto whatever base it is given. A head that is attached stores
    which layer of which backbone it reads, and so makes that safe.
    """

    origin: Tensor
    tap: Tap
    is_new = False  # set for a head that was not in the files it was loaded from

    def __init__(self, width: int, outputs: int = 1, hidden_size: int | None = None) -> None:
        super().__init__()
        hidden_size = hidden_size or head_hidden_size(width)
        self.hidden = Dense(2 * width, hidden_size)
        self.output = Dense(hidden_size, outputs)

    def forward(self, features: Tensor) -> Tensor:
        # The mean over both orders makes the result the same for either strand of an assembly.
        return self.output(F.relu(self.in_both_orders(features))).float().mean(0)

    def in_both_orders(self, features: Tensor) -> Tensor:
        """The hidden layer's input from each strand's point of view, as a new first axis."""
        return self.hidden(torch.stack([features, features.flip(-2)]).flatten(-2))

    def attach(self, tap: Tap, fingerprint: str | None) -> None:
        self.tap, self.last_block = tap, tap.block
        self.backbone = int(fingerprint[:15], 16) if fingerprint else 0
        device = self.origin.device if hasattr(self, "origin") else None
        self.register_buffer("origin", self.current_origin().to(device=device))

    def current_origin(self) -> Tensor:
        return torch.tensor([self.tap.block, self.tap.mlp, self.backbone])

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any) -> None:
        if f"{prefix}origin" in state_dict and hasattr(self, "origin"):
            block, mlp, backbone = state_dict[f"{prefix}origin"].tolist()
            tap = Tap(block, bool(mlp))
            if backbone and self.backbone and backbone != self.backbone:
                raise InputError("This adapter was trained on a different base model.")
            if block > self.last_block:
                raise InputError(
                    f"This adapter reads {tap}, above the blocks that were loaded. Load the base "
                    f'with exon_layer="{tap}", or use Evo2PeftModel.from_pretrained.'
                )
            self.tap, self.is_new = tap, False
        super()._load_from_state_dict(state_dict, prefix, *args)
