"""`Evo2Model`."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Cache, DynamicCache
from transformers.masking_utils import create_causal_mask
from transformers.modeling_outputs import BaseModelOutputWithPast
from transformers.utils import can_return_tuple

from genomic_hf.architecture.configuration import Evo2Config, Tap
from genomic_hf.models.layers import Evo2Block, Evo2Hyena, Evo2RMSNorm
from genomic_hf.models.pretrained import Evo2PreTrainedModel


class Evo2Model(Evo2PreTrainedModel):
    """The backbone.

    Args:
        config: The architecture.
        num_blocks: Stop after this many blocks, with no final norm.
    """

    def __init__(self, config: Evo2Config, num_blocks: int | None = None) -> None:
        super().__init__(config)
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(
            Evo2Block(config, index) for index in range(num_blocks or config.num_hidden_layers)
        )
        self.norm = nn.Identity() if num_blocks else Evo2RMSNorm(config)
        self.gradient_checkpointing = False
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: Cache | None = None,
        inputs_embeds: Tensor | None = None,
        use_cache: bool | None = None,
        output_hidden_states: bool | None = None,
        **kwargs: Any,
    ) -> BaseModelOutputWithPast:
        """Padding may be on either side. A cache is built only if `use_cache` is passed."""
        if (input_ids is None) == (inputs_embeds is None):
            raise ValueError("Pass exactly one of input_ids and inputs_embeds.")
        if kwargs.get("past_key_values") is not None:
            raise ValueError("Pass the generation state as `cache`, not `past_key_values`.")
        if kwargs.get("output_attentions"):
            warnings.warn("Evo 2 returns no attention weights.", stacklevel=2)
        x = self.embed_tokens(input_ids) if inputs_embeds is None else inputs_embeds
        if use_cache and cache is None:
            cache = DynamicCache(config=self.config)
        keep = output_hidden_states or self.config.output_hidden_states
        states = []
        context = self._context(x, attention_mask, position_ids, cache)
        for block in self.layers:
            if keep:
                states.append(x)
            x = block(x, **context)[0]
        x = self.norm(x)
        return BaseModelOutputWithPast(
            last_hidden_state=x, cache=cache, hidden_states=(*states, x) if keep else None
        )

    def features(
        self, input_ids: Tensor, taps: Sequence[Tap], cache: Cache | None = None
    ) -> list[Tensor]:
        """The activations at each tap, for unpadded or right-padded rows."""
        x = self.embed_tokens(input_ids)
        context = self._context(x, None, None, cache)
        found: dict[Tap, Tensor] = {}
        for index in range(max(taps).block + 1):
            x, update = self.layers[index](x, **context)
            found |= {tap: update if tap.mlp else x for tap in taps if tap.block == index}
            del update
        return [found[tap] for tap in taps]

    def checkpoint_only(self, count: int) -> None:
        """With checkpointing on, leave it to the first blocks, whose activations wait longest."""
        block: Any
        for index, block in enumerate(self.layers):
            block.gradient_checkpointing = index < count

    def train_modal_filters(self) -> None:
        """Make the long filters' poles and residues parameters, for training all weights."""
        for module in self.modules():
            if isinstance(module, Evo2Hyena) and module.kind == "long":
                for name in ("log_poles", "residues"):
                    setattr(module, name, nn.Parameter(getattr(module, name)))

    def _positions_in(self, cache: Cache) -> int:
        """Only attention needs them, and a model that stops early may not reach it."""
        kinds = self.config.blocks
        return cache.get_seq_length(kinds.index("attention")) if "attention" in kinds else 0

    def _context(
        self, x: Tensor, mask: Tensor | None, position_ids: Tensor | None, cache: Cache | None
    ) -> dict[str, Any]:
        length = x.shape[1]
        if position_ids is None and mask is not None:
            position_ids = (mask.long().cumsum(1) - 1).clamp(min=0)[:, -length:]
        elif position_ids is None:
            seen = 0 if cache is None else self._positions_in(cache)
            position_ids = torch.arange(length, device=x.device)[None] + seen
        causal_mask, is_dynamic = None, cache is None or isinstance(cache, DynamicCache)
        # Without padding, sdpa is causal by itself; a built mask would be length by length.
        plain = mask is None and is_dynamic and self.config._attn_implementation == "sdpa"
        if "attention" in self.config.blocks and not plain:
            causal_mask = create_causal_mask(
                config=self.config, inputs_embeds=x, attention_mask=mask, cache=cache
            )
        return {
            "padding_mask": None if mask is None else mask[:, -length:],
            "causal_mask": causal_mask,
            "position_ids": position_ids,
            "cache": cache,
        }
