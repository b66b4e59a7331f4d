"""Starting weights for a model trained from scratch."""

from __future__ import annotations

import math

import torch
from torch import nn
from transformers import initialization as init

from genomic_hf.architecture.configuration import Evo2Config
from genomic_hf.models.heads import Dense, Head
from genomic_hf.models.layers import Evo2Attention, Evo2Hyena, Evo2RMSNorm


def initialize(module: nn.Module, config: Evo2Config) -> None:
    if isinstance(module, nn.Linear | Dense):
        if module.weight.is_floating_point():
            init.normal_(module.weight, std=0.5 * module.in_features**-0.5)
        if module.bias is not None:
            init.zeros_(module.bias)
    elif isinstance(module, nn.Embedding):
        init.normal_(module.weight, std=config.hidden_size**-0.5)
    elif isinstance(module, Evo2RMSNorm):
        init.ones_(module.weight)
    elif isinstance(module, Evo2Attention):
        init.copy_(module.inv_freq, _frequencies(module))
    elif isinstance(module, Head):
        init.copy_(module.origin, module.current_origin())
    elif isinstance(module, Evo2Hyena):
        _initialize_filters(module, config)


def set_rotary_frequencies(model: nn.Module) -> None:
    """From `rotary_base`, in place of those that the checkpoint stores."""
    for module in model.modules():
        if isinstance(module, Evo2Attention):
            module.inv_freq.copy_(_frequencies(module))


def _frequencies(attention: Evo2Attention) -> torch.Tensor:
    exponents = torch.arange(0, attention.head_dim, 2, dtype=torch.float32) / attention.head_dim
    return attention.config.rotary_base**-exponents


def _initialize_filters(hyena: Evo2Hyena, config: Evo2Config) -> None:
    init.normal_(hyena.short_filter, std=config.projection_filter_length**-0.5)
    if hyena.skip is not None:
        init.normal_(hyena.skip, std=0.3)
    if hyena.kind == "short":
        init.normal_(hyena.taps, std=config.short_filter_length**-0.5)
    elif hyena.kind == "medium":
        init.copy_(hyena.taps, _decaying_curves(*hyena.taps.shape))
    else:
        rates = 10 ** (-3 * torch.rand(hyena.log_poles.shape, dtype=torch.float32))
        init.copy_(hyena.log_poles, -rates)
        init.copy_(hyena.residues, torch.randn_like(rates) * rates**0.75 / config.state_size**0.5)


def _decaying_curves(groups: int, length: int) -> torch.Tensor:
    """Unit-norm decays of varied reach; every other one has period 3, as codons do."""
    lag = torch.arange(length, dtype=torch.float32)
    group = torch.arange(groups)[:, None]
    reach = length * 2 ** (-3 * torch.rand(groups, 1))
    wave = torch.cos(2 * math.pi / 3 * (lag + group // 2))
    curves = (-lag / reach).exp() * torch.where(group % 2 == 1, wave, 0.5)
    return curves / curves.norm(dim=1, keepdim=True)
