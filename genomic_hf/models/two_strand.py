"""The base of every model with a head: both strands through the blocks up to one layer."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from genomic_hf.architecture.configuration import Evo2Config, Tap
from genomic_hf.common.errors import InputError
from genomic_hf.models.backbone import Evo2Model
from genomic_hf.models.heads import Head
from genomic_hf.models.pretrained import Evo2PreTrainedModel, logger
from genomic_hf.ops.norm import normalize

_COMPLEMENTS = {"A": "T", "C": "G", "G": "C", "T": "A", "U": "A"}
_LOWER_CASE_BIT = 32


class Evo2TwoStrandModel(Evo2PreTrainedModel):
    """Blocks above `config.exon_layer` are neither built nor loaded.

    A task's model gives `new_head` and `forward`.
    """

    peft_task = "TOKEN_CLS"

    def __init__(self, config: Evo2Config) -> None:
        super().__init__(config)
        tap = config.tap
        config.exon_layer = str(tap)
        self.model = Evo2Model(config, num_blocks=tap.block + 1)
        self.classifier = self._attached_head()
        above = range(tap.block + 1, config.num_hidden_layers)
        self._keys_to_ignore_on_load_unexpected = [
            r"^lm_head\.",
            r"^(model\.)?norm\.",
            *(rf"layers\.{index}\." for index in above),
        ]
        self.post_init()

    def new_head(self) -> Head:
        return Head(self.config.hidden_size, self.config.num_labels or 1)

    def embed(self, input_ids: Tensor, mask: Tensor | None, taps: Sequence[Tap]) -> list[Tensor]:
        """Normalised features, (batch, length, 2, width), for each tap: this strand, the other."""
        batch, length = input_ids.shape
        real = torch.ones_like(input_ids) if mask is None else mask.long()
        # Where each base goes on each strand. Padding goes last, where causality hides it.
        count, seen = real.sum(1, keepdim=True), real.cumsum(1)
        padding = count + torch.arange(length, device=input_ids.device) - seen
        slots = torch.where(real.bool(), torch.stack([seen - 1, count - seen]), padding)
        bases = _both_strands(input_ids)
        strands = torch.empty_like(bases).scatter_(2, slots, bases).flatten(0, 1)
        rows = torch.arange(2 * batch, device=input_ids.device).view(2, batch, 1)
        source = (rows * length + slots).permute(1, 2, 0).flatten()
        return [
            normalize(x)
            .flatten(0, 1)
            .index_select(0, source.to(x.device))
            .view(batch, length, 2, -1)
            for x in self.model.features(strands, taps)
        ]

    def head_inputs(
        self, input_ids: Tensor | None, mask: Tensor | None, options: dict[str, Any]
    ) -> tuple[Tensor, tuple[Tensor, ...] | None]:
        """The features at the head's layer, and each block's if `options` ask for hidden states."""
        if input_ids is None or options.get("inputs_embeds") is not None:
            raise InputError(
                f"{type(self).__name__} needs input_ids, since it takes their reverse complement. "
                "It cannot use inputs_embeds, or PEFT's prompt methods."
            )
        if options.get("output_attentions"):
            warnings.warn("Evo 2 returns no attention weights.", stacklevel=3)
        taps = [self.classifier.tap]
        if options.get("output_hidden_states") or self.config.output_hidden_states:
            taps += [Tap(block) for block in range(taps[0].block + 1)]
        features, *states = self.embed(input_ids, mask, taps)
        return features, tuple(states) or None

    def _attached_head(self) -> Head:
        head = self.new_head()
        head.attach(self.config.tap, self.config.base_fingerprint)
        return head

    def _finish_head(self, was_stored: bool, name: str) -> None:
        head = self.classifier
        if was_stored:
            block, mlp, _ = head.origin.tolist()
            if Tap(block, mlp) != head.tap:
                raise InputError(f"The head in {name} reads {Tap(block, mlp)}, not {head.tap}.")
            head.attach(head.tap, self.config.base_fingerprint)
            return
        # Built here, a new head starts the same under ZeRO-3, quantised or neither.
        self.classifier = self._attached_head().to(head.origin.device, self.dtype).eval()
        self.classifier.is_new = True
        self.config.exon_calibration = None
        logger.warning(f"{name} has no head for {type(self).__name__}: train the new one first.")


def _both_strands(input_ids: Tensor) -> Tensor:
    """Each base and its complement, in upper case as in training; any other letter is N."""
    same = other = torch.full_like(input_ids, ord("N"))
    for base, complement in _COMPLEMENTS.items():
        found = (input_ids | _LOWER_CASE_BIT) == ord(base.lower())
        same = same.masked_fill(found, ord(_COMPLEMENTS[complement]))
        other = other.masked_fill(found, ord(complement))
    return torch.stack([same, other])
