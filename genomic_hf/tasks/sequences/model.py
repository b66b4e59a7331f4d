"""`Evo2ForSequenceClassification`: one output for a sequence, the same from either strand."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers.modeling_outputs import SequenceClassifierOutput
from transformers.utils import can_return_tuple

from genomic_hf.architecture.configuration import Evo2Config
from genomic_hf.models import losses
from genomic_hf.models.heads import Head
from genomic_hf.models.two_strand import Evo2TwoStrandModel


class PoolingHead(Head):
    """The hidden layer runs on each base before the mean, so that a motif can stand out."""

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        hidden = F.relu(self.in_both_orders(features)).float().mean(0)
        if mask is None:
            return self.output(hidden.mean(1)).float()
        weights = mask.to(hidden)[..., None]
        return self.output((hidden * weights).sum(1) / weights.sum(1).clamp(min=1)).float()


class Evo2ForSequenceClassification(Evo2TwoStrandModel):
    """Classes, several labels or numbers, as `config.problem_type` says.

    Args:
        config: The architecture, with `exon_layer`, `num_labels` (2 by default) and
            `problem_type`. If that is unset, the first labels decide, as in transformers.
    """

    task, peft_task = "sequences", "SEQ_CLS"

    def __init__(self, config: Evo2Config) -> None:
        config.num_labels = config.num_labels or 2
        super().__init__(config)

    def new_head(self) -> PoolingHead:
        return PoolingHead(self.config.hidden_size, self.config.num_labels)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        **kwargs: Any,
    ) -> SequenceClassifierOutput:
        """Logits are (batch, num_labels). Padding may be on either side."""
        features, states = self.head_inputs(input_ids, attention_mask, kwargs)
        logits, loss = self.classifier(features, attention_mask), None
        # Numbers are learnt in standard units, and given in the user's.
        scale = (self.config.task_settings or {}).get("scale", [[0.0], [1.0]])
        mean, spread = torch.tensor(scale).to(logits.device, non_blocking=True)
        if labels is not None:
            problem, labels = self._problem_for(labels), labels.to(logits.device)
            if problem == losses.REGRESSION:
                labels = (labels.reshape(len(labels), -1) - mean) / spread
            total = losses.summed_loss(logits, labels, problem)
            loss = losses.averaged(total, labels, kwargs.get("num_items_in_batch"))
        return SequenceClassifierOutput(
            loss=loss, logits=logits * spread + mean, hidden_states=states
        )

    def _problem_for(self, labels: Tensor) -> str:
        if self.config.problem_type is None:
            several = labels.is_floating_point() or labels.dim() > 1
            problem = losses.TRACKS if several else losses.CLASSES
            self.config.problem_type = losses.REGRESSION if self.config.num_labels == 1 else problem
        return self.config.problem_type


def problem_of(config: Evo2Config) -> str:
    return config.problem_type or (losses.REGRESSION if config.num_labels == 1 else losses.CLASSES)


def predictions_of(logits: Tensor, problem: str) -> Tensor:
    """Probabilities, or the numbers themselves."""
    if problem == losses.REGRESSION:
        return logits.float()
    return logits.float().softmax(-1) if problem == losses.CLASSES else logits.float().sigmoid()
