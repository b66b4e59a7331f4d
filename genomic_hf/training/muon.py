"""Muon for the hidden matrices and Adam for the rest, as the one optimizer that a Trainer holds.

torch's Muon takes matrices only, and works in bfloat16, which most CPUs emulate slowly.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.95
_NEWTON_SCHULZ, _ROUNDS = (3.4445, -4.775, 2.0315), 5
_ADAM_RMS = 0.2  # Updates are scaled to Adam's usual size, so one learning rate serves both.


class Muon(torch.optim.AdamW):
    def __init__(self, model: nn.Module, args: Any) -> None:
        trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
        hidden = [p for name, p in trained.items() if _is_hidden_matrix(name, p)]
        rest = [p for name, p in trained.items() if not _is_hidden_matrix(name, p)]
        groups = [{"params": hidden, "weight_decay": args.weight_decay}, {"params": rest}]
        betas = args.adam_beta1, args.adam_beta2
        super().__init__(groups, args.learning_rate, betas, args.adam_epsilon, weight_decay=0)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group, by_shape = self.param_groups[0], defaultdict(list)
        for parameter in group["params"]:
            if parameter.grad is not None:
                state = self.state[parameter]
                if not state:
                    state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(parameter))
                state["exp_avg"].lerp_(parameter.grad, 1 - _MOMENTUM)
                ahead = parameter.grad.lerp(state["exp_avg"], _MOMENTUM)
                by_shape[parameter.shape].append((parameter, ahead))
                parameter.grad = None  # so that Adam passes over it
        for shape, pairs in by_shape.items():
            updates = orthogonalized(torch.stack([ahead for _, ahead in pairs]))
            for (parameter, _), update in zip(pairs, updates, strict=True):
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.add_(update, alpha=-group["lr"] * _ADAM_RMS * max(shape) ** 0.5)
        super().step()


def orthogonalized(matrices: Tensor) -> Tensor:
    """With the same singular vectors, and every singular value near 1."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-7)
    a, b, c = _NEWTON_SCHULZ
    for _ in range(_ROUNDS):
        square = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(square, square, square, beta=b, alpha=c), x, beta=a)
    return x.mT if is_tall else x


def _is_hidden_matrix(name: str, parameter: Tensor) -> bool:
    is_outer = "embed_tokens" in name or (name.endswith("output.weight") and "mixers" not in name)
    return parameter.dim() == 2 and name.endswith("weight") and not is_outer
