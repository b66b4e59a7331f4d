"""Next-base training."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from genomic_hf.training.trainer import GenomeTrainer


class NextBaseTrainer(GenomeTrainer):
    def summed_loss(self, model: Any, inputs: dict[str, Tensor]) -> tuple[Tensor, Any]:
        outputs = model(input_ids=inputs["input_ids"])  # Padding is on the right, and unseen.
        logits, labels = outputs.logits[:, :-1].float(), inputs["labels"][:, 1:]
        return F.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="sum"), outputs

    def count_labels(self, inputs: dict[str, Tensor]) -> Tensor:
        return super().count_labels({"labels": inputs["labels"][:, 1:]})

    def score_batches(
        self, batches: Iterator[tuple[Tensor, Tensor]], is_validation: bool
    ) -> dict[str, float]:
        deque(batches, maxlen=0)  # The loss is the only score.
        return {}
