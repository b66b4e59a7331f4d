"""Arc's tensor names, shapes and row orders, and what each becomes here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from genomic_hf.architecture.configuration import Evo2Config


@dataclass(frozen=True)
class ArcTensor:
    shape: tuple[int, ...]
    names: tuple[str, ...]
    rearrange: Callable[[Tensor], Tensor] = lambda tensor: tensor
    dtype: torch.dtype = torch.bfloat16  # what Vortex rounds it to on loading

    def convert(self, tensor: Tensor) -> dict[str, Tensor]:
        pieces = self.rearrange(tensor.to(self.dtype)).chunk(len(self.names))
        return {
            f"model.{name}": piece.clone(memory_format=torch.contiguous_format)
            for name, piece in zip(self.names, pieces, strict=True)
        }


def is_weight(key: str) -> bool:
    return key != "unembed.weight" and not key.endswith(("._extra_state", ".filter.t"))


def arc_layout(config: Evo2Config) -> dict[str, ArcTensor]:
    width, inner = config.hidden_size, config.intermediate_size
    layout = {
        "embedding_layer.weight": ArcTensor((config.vocab_size, width), ("embed_tokens.weight",))
    }
    for index, kind in enumerate(config.blocks):
        block = {
            "pre_norm.scale": ArcTensor((width,), ("pre_norm.weight",)),
            **(_attention(config) if kind == "attention" else _hyena(config, kind)),
            "post_norm.scale": ArcTensor((width,), ("post_norm.weight",)),
            "mlp.l1.weight": ArcTensor((inner, width), ("mlp.gate_proj.weight",)),
            "mlp.l2.weight": ArcTensor((inner, width), ("mlp.up_proj.weight",)),
            "mlp.l3.weight": ArcTensor((width, inner), ("mlp.down_proj.weight",)),
        }
        for key, entry in block.items():
            names = tuple(f"layers.{index}.{name}" for name in entry.names)
            layout[f"blocks.{index}.{key}"] = ArcTensor(
                entry.shape, names, entry.rearrange, entry.dtype
            )
    return layout | {"norm.scale": ArcTensor((width,), ("norm.weight",))}


def _attention(config: Evo2Config) -> dict[str, ArcTensor]:
    width, heads = config.hidden_size, config.num_attention_heads
    return {
        # Rows are stored as (head, q/k/v, head dimension).
        "inner_mha_cls.Wqkv.weight": ArcTensor(
            (3 * width, width),
            tuple(f"mixer.{name}_proj.weight" for name in "qkv"),
            lambda weight: weight.unflatten(0, (heads, 3, -1)).transpose(0, 1).flatten(0, 2),
        ),
        "inner_mha_cls.out_proj.weight": ArcTensor((width, width), ("mixer.out_proj.weight",)),
        "inner_mha_cls.out_proj.bias": ArcTensor((width,), ("mixer.out_proj.bias",)),
        "inner_mha_cls.rotary_emb.inv_freq": ArcTensor(
            (width // heads // 2,), ("mixer.inv_freq",), dtype=torch.float32
        ),
    }


def _hyena(config: Evo2Config, kind: str) -> dict[str, ArcTensor]:
    width = config.hidden_size

    def thirds(rows: Tensor) -> Tensor:  # Channels are stored as interleaved (x2, x1, v).
        return rows.unflatten(0, (width, 3)).transpose(0, 1)

    layout = {
        "projections.weight": ArcTensor(
            (3 * width, width), ("mixer.in_proj.weight",), lambda w: thirds(w).flatten(0, 1)
        ),
        # The present position is the last tap here and in short filters, the first in medium ones.
        "filter.short_filter_weight": ArcTensor(
            (3 * width, 1, config.projection_filter_length),
            ("mixer.short_filter",),
            lambda taps: thirds(taps[:, 0]).flip(-1),
        ),
        "out_filter_dense.weight": ArcTensor((width, width), ("mixer.out_proj.weight",)),
        "out_filter_dense.bias": ArcTensor((width,), ("mixer.out_proj.bias",)),
    }
    if kind == "short":
        shape = (config.short_filter_groups, 1, config.short_filter_length)
        return layout | {"filter.h": ArcTensor(shape, ("mixer.taps",), lambda h: h[:, 0].flip(-1))}
    layout["filter.D"] = ArcTensor((width,), ("mixer.skip",))
    if kind == "medium":
        shape = (config.medium_filter_groups, 1, config.medium_filter_length)
        return layout | {"filter.h": ArcTensor(shape, ("mixer.taps",), lambda h: h[:, 0])}
    modes = (width, config.state_size)
    return layout | {
        "filter.log_poles": ArcTensor(
            (*modes, 1), ("mixer.log_poles",), lambda poles: poles[..., 0], torch.float32
        ),
        "filter.residues": ArcTensor(modes, ("mixer.residues",), dtype=torch.float32),
    }
