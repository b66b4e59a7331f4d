"""`Evo2ForGenePrediction`: the parts of genes, base by base, on each strand."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.modeling_outputs import TokenClassifierOutput
from transformers.utils import can_return_tuple

from genomic_hf.architecture.configuration import Evo2Config
from genomic_hf.common.errors import InputError
from genomic_hf.models import losses
from genomic_hf.models.heads import Dense, Head
from genomic_hf.models.two_strand import Evo2TwoStrandModel
from genomic_hf.tasks.genes.labels import NAMES, WEIGHTS

_REACHES = (1, 3, 9, 27, 81)
_USUAL_LOGITS = (0.0,) + (-1.7,) * 3 + (-2.3,) * 3 + (-5.0,) * 8


class _Mixer(nn.Module):
    """Each base with the two at a distance of `reach`, which a causal backbone never joins."""

    def __init__(self, width: int, reach: int) -> None:
        super().__init__()
        self.reach, self.hidden, self.output = reach, Dense(3 * width, width), Dense(width, width)

    def forward(self, x: Tensor, is_real: Tensor | None) -> Tensor:
        here = F.layer_norm(x, x.shape[-1:]).to(x.dtype)
        if is_real is not None:
            here = here * is_real
        before, after = (F.pad(here, (0, 0, side, -side)) for side in (self.reach, -self.reach))
        return x + self.output(F.relu(self.hidden(torch.cat([before, here, after], -1))))


class GeneHead(Head):
    """One head reads each strand from 5' to 3', so a flipped assembly gives the mirror image."""

    def __init__(self, width: int) -> None:
        inner = min(width, 256)
        super().__init__(width, len(NAMES), inner)
        self.mixers = nn.ModuleList(_Mixer(inner, reach) for reach in _REACHES)
        # Empty while ZeRO-3 builds the model; loading then fills this head, or makes a new one.
        if self.output.bias.numel():
            self.output.bias.data.copy_(torch.tensor(_USUAL_LOGITS))

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        plus, minus = self.in_both_orders(features)
        x, is_real = torch.cat([plus, minus.flip(1)]), None
        if mask is not None:
            is_real = torch.cat([mask, mask.flip(1)])[..., None].to(x)
        for mixer in self.mixers:
            x = mixer(x, is_real)
        plus, minus = self.output(F.relu(x)).float().chunk(2)
        return torch.stack([plus, minus.flip(1)], dim=2)


class Evo2ForGenePrediction(Evo2TwoStrandModel):
    """Logits for 15 labels a base and strand; `config.id2label` names them.

    Sites weigh 10 in the loss, and logits include that bias: `probabilities` takes it out.

    Args:
        config: The architecture, with `exon_layer`.
    """

    task = "genes"

    def __init__(self, config: Evo2Config) -> None:
        if config.id2label and len(config.id2label) != len(NAMES):
            raise InputError(f"A gene finder has its own {len(NAMES)} labels; drop num_labels.")
        config.id2label = dict(enumerate(NAMES))
        config.label2id = {name: index for index, name in enumerate(NAMES)}
        super().__init__(config)

    def new_head(self) -> GeneHead:
        return GeneHead(self.config.hidden_size)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        **kwargs: Any,
    ) -> TokenClassifierOutput:
        """Logits are (batch, length, 2, 15), plus strand first; labels are (batch, length, 2)."""
        features, states = self.head_inputs(input_ids, attention_mask, kwargs)
        logits, loss = self.classifier(features, attention_mask), None
        if labels is not None:
            total = losses.class_loss(logits, labels.to(logits.device), _weights(logits))
            loss = losses.averaged(total, labels, kwargs.get("num_items_in_batch"))
        return TokenClassifierOutput(loss=loss, logits=logits, hidden_states=states)

    @staticmethod
    def probabilities(logits: Tensor) -> Tensor:
        return (logits.float() - _weights(logits).log()).softmax(-1)


def _weights(like: Tensor) -> Tensor:
    return torch.tensor(WEIGHTS).to(like.device, non_blocking=True)
