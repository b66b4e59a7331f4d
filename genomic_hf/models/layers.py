"""The parts of a block: norm, MLP, rotary attention and the Hyena operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention.bias import causal_lower_right
from transformers import Cache, DynamicCache
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from genomic_hf.architecture.configuration import Evo2Config
from genomic_hf.common import patches
from genomic_hf.models.projections import project
from genomic_hf.ops import fused
from genomic_hf.ops.fir import fir
from genomic_hf.ops.fp8 import choose_fp8_backend, fp8_linear
from genomic_hf.ops.hyena import Filters
from genomic_hf.ops.modal import modal, modal_state, modal_steps
from genomic_hf.ops.pointwise import Source


class Evo2RMSNorm(nn.Module):
    ops_implementation = "auto"

    def __init__(self, config: Evo2Config) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(config.hidden_size))
        self.eps = config.rms_norm_eps

    def forward(self, x: Tensor) -> Tensor:
        return fused.add_norm(x, None, self.weight, self.eps, self.ops_implementation)[1]

    def of_sum(self, x: Tensor, update: Tensor | None) -> tuple[Tensor, Tensor, Source | None]:
        """`x + update`, its norm, and how to make that again."""
        if patches.is_watched(self):
            total = x if update is None else x + update
            return total, self(total), None
        total, normed = fused.add_norm(x, update, self.weight, self.eps, self.ops_implementation)
        is_uniform = total.dtype == normed.dtype
        return total, normed, Source(total, self.weight, self.eps) if is_uniform else None


class Evo2MLP(nn.Module):
    ops_implementation = "auto"

    def __init__(self, config: Evo2Config, layer_idx: int) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.up_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.down_proj = nn.Linear(config.intermediate_size, config.hidden_size, bias=False)
        self.has_gelu = layer_idx == 0

    def forward(self, x: Tensor, source: Source | None = None) -> Tensor:
        ops = self.ops_implementation
        gate, up = project([self.gate_proj, self.up_proj], x, ops, source)
        product = fused.gate_product(gate, up, self.has_gelu, ops)
        return project([self.down_proj], product, ops, Source(gate, up, None, self.has_gelu))[0]


class Float32Buffers(nn.Module):
    """Its buffers follow the model's device but not its dtype.

    Poles, residues and rotary frequencies are buffers because DeepSpeed casts every parameter.
    """

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        before = dict(self.named_buffers(recurse=False))
        super()._apply(fn, recurse)
        for name, moved in list(self.named_buffers(recurse=False)):
            if moved.element_size() < before[name].element_size():
                setattr(self, name, before[name].to(moved.device, torch.float32))
        return self


class Evo2Attention(Float32Buffers):
    inv_freq: Tensor
    ops_implementation = "auto"

    def __init__(self, config: Evo2Config, layer_idx: int) -> None:
        super().__init__()
        self.config, self.layer_idx, self.is_causal = config, layer_idx, True
        width = config.hidden_size
        self.head_dim = width // config.num_attention_heads
        self.q_proj = nn.Linear(width, width, bias=False)
        self.k_proj = nn.Linear(width, width, bias=False)
        self.v_proj = nn.Linear(width, width, bias=False)
        self.out_proj = nn.Linear(width, width)
        # Stored, not derived: some releases were trained with rounded frequencies.
        self.register_buffer("inv_freq", torch.empty(self.head_dim // 2, dtype=torch.float32))

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None,
        position_ids: Tensor,
        cache: Cache | None,
        source: Source | None = None,
    ) -> Tensor:
        heads = (*x.shape[:2], -1, self.head_dim)
        positions, ops = position_ids.float() / self.config.rotary_scaling, self.ops_implementation
        angles = positions[..., None, None] * self.inv_freq
        cos, sin = angles.cos(), angles.sin()
        query, key, value = project([self.q_proj, self.k_proj, self.v_proj], x, ops, source)
        query = fused.rotate(query.view(heads), cos, sin, ops).transpose(1, 2)
        key = fused.rotate(key.view(heads), cos, sin, ops).transpose(1, 2)
        value = value.view(heads).transpose(1, 2)
        if cache is not None:
            key, value = cache.update(key, value, self.layer_idx)
        attend = ALL_ATTENTION_FUNCTIONS.get_interface(
            self.config._attn_implementation, _eager_attention
        )
        if mask is None and isinstance(cache, DynamicCache) and 1 < query.shape[2] < key.shape[2]:
            attend = _attention_after_cache
        y, _ = attend(self, query, key, value, mask, scaling=self.head_dim**-0.5)
        return project([self.out_proj], y.reshape(*x.shape), ops)[0]


def _attention_after_cache(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: None, scaling: float
) -> tuple[Tensor, None]:
    """The queries are the last of the keys' positions. No mask of their product's size is built."""
    count, total = query.shape[2], key.shape[2]
    if query.is_cuda:
        y = F.scaled_dot_product_attention(query, key, value, causal_lower_right(count, total))
        return y.transpose(1, 2), None
    # With the queries reversed, the mask depends on row plus column, so one line holds it all.
    line = F.pad(query.new_zeros(total), (0, count - 1), value=-torch.inf)
    y = F.scaled_dot_product_attention(
        query.flip(2), key, value, line.as_strided((count, total), (1, 1))
    )
    return y.flip(2).transpose(1, 2), None


def _eager_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scaling: float
) -> tuple[Tensor, Tensor]:
    weights = F.softmax(query @ key.mT * scaling + mask, dim=-1, dtype=torch.float32)
    return (weights.to(value.dtype) @ value).transpose(1, 2), weights


class Fp8Linear(nn.Linear):
    """A projection that was trained in FP8 and is only right in FP8."""

    ops_implementation = "auto"

    def __init__(self, config: Evo2Config, scales: list[float]) -> None:
        super().__init__(config.hidden_size, 3 * config.hidden_size, bias=False)
        self.mode, self.scales = config.fp8, (scales[0], scales[1])

    def forward(self, input: Tensor) -> Tensor:
        backend = choose_fp8_backend(self.mode, input.device)
        cast = fused.fp8_cast(input, self.ops_implementation)
        return fp8_linear(input, self.weight, self.scales, backend, cast)


class Evo2Hyena(Float32Buffers):
    """Filters are in lag order, and `in_proj` gives x2, x1 and v as thirds."""

    log_poles: Tensor
    residues: Tensor
    ops_implementation = "auto"

    def __init__(self, config: Evo2Config, layer_idx: int) -> None:
        super().__init__()
        self.layer_idx, self.kind = layer_idx, config.blocks[layer_idx]
        width = config.hidden_size
        self.in_proj = (
            Fp8Linear(config, config.fp8_scales[str(layer_idx)])
            if config.fp8_scales and config.fp8 != "off"
            else nn.Linear(width, 3 * width, bias=False)
        )
        self.out_proj = nn.Linear(width, width)
        self.short_filter = nn.Parameter(torch.empty(3, width, config.projection_filter_length))
        if self.kind == "long":
            for name in ("log_poles", "residues"):
                self.register_buffer(
                    name, torch.empty(width, config.state_size, dtype=torch.float32)
                )
        else:
            groups = getattr(config, f"{self.kind}_filter_groups")
            length = getattr(config, f"{self.kind}_filter_length")
            self.taps = nn.Parameter(torch.empty(groups, length))
        self.skip = None if self.kind == "short" else nn.Parameter(torch.empty(width))

    def forward(
        self,
        x: Tensor,
        padding_mask: Tensor | None,
        cache: Cache | None,
        source: Source | None = None,
    ) -> Tensor:
        ops = self.ops_implementation
        if padding_mask is not None:
            x, source = x * padding_mask[..., None].to(x.dtype), None
        if self.kind == "long":
            # Training can push a pole above 1, and its filter would then grow without bound.
            poles = self.log_poles.clamp(max=0)
            filters = Filters(self.short_filter, None, poles, self.residues, self.skip)
        else:
            filters = Filters(self.short_filter, self.taps, skip=self.skip)
        (projected,) = project([self.in_proj], x, ops, source)
        if cache is None:
            mixed = fused.hyena(projected, filters, ops)
        else:
            with torch.autocast(x.device.type, enabled=False):
                mixed = self._continue(projected, filters, cache)
        return project([self.out_proj], mixed, ops)[0]

    def _continue(self, projected: Tensor, filters: Filters, cache: Cache) -> Tensor:
        started = cache.has_previous_state(self.layer_idx, 0)
        short = filters.short.flatten(0, 1)
        x2, x1, v = self._fir_with_history(projected, short, cache, 0).chunk(3, dim=2)
        z = x1 * v
        if filters.taps is not None:
            return x2 * filters.add_skip(self._fir_with_history(z, filters.taps, cache, 1), z)
        assert filters.log_poles is not None
        poles, state = filters.log_poles, None
        if started:
            state = cache.layers[self.layer_idx].recurrent_states[0]
        if state is not None and z.shape[1] == 1:
            y, state = modal_steps(z, poles, self.residues, state)
        else:
            y, state = modal(z, poles, self.residues, state), modal_state(z, poles, state)
        cache.update_recurrent_state(state, self.layer_idx)
        return x2 * filters.add_skip(y, z)

    def _fir_with_history(self, x: Tensor, taps: Tensor, cache: Cache, slot: int) -> Tensor:
        groups, count = taps.shape
        # The cache has positions last, so it gets only the end that it keeps: a transpose is slow.
        end = x[:, -count:].mT
        history = cache.update_conv_state(end, self.layer_idx, slot, conv_kernel_size=count)
        if x.shape[1] > 1:
            if slot == 0:  # `generate` goes on from this count of positions.
                cache.layers[self.layer_idx].cumulative_length_linear += x.shape[1] - end.shape[2]
            earlier = history[..., : -end.shape[2]].mT.contiguous()
            return fir(torch.cat([earlier, x], 1), taps)[:, -x.shape[1] :]
        recent = history[..., -count:].unflatten(1, (groups, -1))
        return (recent @ taps.flip(1)[..., None].to(x.dtype)).view(x.shape)


class Evo2Block(GradientCheckpointingLayer):
    def __init__(self, config: Evo2Config, layer_idx: int) -> None:
        super().__init__()
        self.is_attention = config.blocks[layer_idx] == "attention"
        self.pre_norm = Evo2RMSNorm(config)
        self.mixer = (Evo2Attention if self.is_attention else Evo2Hyena)(config, layer_idx)
        self.post_norm = Evo2RMSNorm(config)
        self.mlp = Evo2MLP(config, layer_idx)

    def forward(
        self,
        x: Tensor,
        padding_mask: Tensor | None = None,
        causal_mask: Any = None,
        position_ids: Tensor | None = None,
        cache: Cache | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The block's output, and the MLP's output that went into it."""
        context = (causal_mask, position_ids) if self.is_attention else (padding_mask,)
        x, normed, source = self.pre_norm.of_sum(x, None)
        x, normed, source = self.post_norm.of_sum(x, self.mixer(normed, *context, cache, source))
        update = self.mlp(normed, source)
        return x + update, update
