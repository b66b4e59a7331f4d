"""`Evo2ForExonClassification`: outputs for each base, the same from either strand."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from transformers.modeling_outputs import TokenClassifierOutput
from transformers.utils import can_return_tuple

from genomic_hf.architecture.configuration import Evo2Config
from genomic_hf.models import losses
from genomic_hf.models.two_strand import Evo2TwoStrandModel


class Evo2ForExonClassification(Evo2TwoStrandModel):
    """One logit a base, or `config.num_labels` classes or tracks.

    Logits include the class weight's bias: P(exon) is `sigmoid(logit - log(config.pos_weight))`.

    Args:
        config: The architecture, with `exon_layer`, and `num_labels` and `problem_type` for
            labels other than exon or not.
    """

    task = "exons"

    def __init__(self, config: Evo2Config) -> None:
        config.num_labels = config.num_labels or 1
        super().__init__(config)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        **kwargs: Any,
    ) -> TokenClassifierOutput:
        """Logits are (batch, length, num_labels). A label of -100 carries no loss."""
        features, states = self.head_inputs(input_ids, attention_mask, kwargs)
        logits = self.classifier(features)
        loss = base_loss(logits, labels, self.config, kwargs.get("num_items_in_batch"))
        return TokenClassifierOutput(loss=loss, logits=logits, hidden_states=states)


def problem_of(config: Any) -> str:
    if config.problem_type:
        return config.problem_type
    return losses.CLASSES if outputs_of(config) > 1 else losses.TRACKS


def outputs_of(config: Any) -> int:
    return config.num_labels if isinstance(config, Evo2Config) else 1


def marks_exons(config: Any) -> bool:
    """Whether the model has the one yes-or-no output that the decoder and `predict` need."""
    return outputs_of(config) == 1 and problem_of(config) == losses.TRACKS


def base_loss(logits: Tensor, labels: Tensor | None, config: Any, count: Any) -> Tensor | None:
    if labels is None:
        return None
    total = losses.summed_loss(logits, labels, problem_of(config), config.pos_weight)
    return losses.averaged(total, labels, count)
