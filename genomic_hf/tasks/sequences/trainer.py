"""The trainer for models of whole sequences, and running one over rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from genomic_hf.common.ranks import gather, progress_bar
from genomic_hf.data.collator import collate_bases
from genomic_hf.inference.chunks import by_length
from genomic_hf.inference.journal import Journal, Record, resumable
from genomic_hf.inference.transfers import to_device, to_host
from genomic_hf.launch.placement import prediction_batch
from genomic_hf.models.checks import require_finite
from genomic_hf.tasks.sequences.model import predictions_of, problem_of
from genomic_hf.tasks.sequences.scoring import SCORES, scores_of
from genomic_hf.training.trainer import GenomeTrainer


class SequenceTrainer(GenomeTrainer):
    score_names = tuple(dict.fromkeys(name for names in SCORES.values() for name in names))

    def set_up_task(self) -> None:
        is_error = str(self.args.metric_for_best_model).endswith(("rmse", "mae"))
        if is_error and "greater_is_better" not in self.args.explicit_flags:
            self.args.greater_is_better = False

    def count_labels(self, inputs: dict[str, Tensor]) -> Tensor:
        return torch.ones_like(inputs["labels"], dtype=torch.long).sum()  # -100 is a number too.

    def score_batches(
        self, batches: Iterator[tuple[Tensor, Tensor]], is_validation: bool
    ) -> dict[str, float]:
        problem = problem_of(self.model.config)
        own = [(predictions_of(x, problem).cpu().numpy(), y.cpu().numpy()) for x, y in batches]
        every = (pair for pairs in gather(own) for pair in pairs)
        predictions, labels = map(np.concatenate, zip(*every, strict=True))
        return scores_of(predictions, labels, problem)


def predicted_rows(
    model: Any,
    config: Any,
    device: torch.device,
    lengths: list[int],
    bases_of: Callable[[int], np.ndarray],
    batch_size: int | None = None,
    journal: Journal | None = None,
) -> Iterator[np.ndarray]:
    """Each row's probabilities or numbers, in order, on every rank."""

    @torch.no_grad()
    def start(group: list[int]) -> Callable[[], list[Record]]:
        inputs = to_device(collate_bases(list(map(bases_of, group))), device)
        values = to_host(predictions_of(model(**inputs).logits, problem_of(config)))
        return lambda: [{"values": row} for row in require_finite(values()).numpy()]

    window = config.default_window
    groups = by_length(lengths, window * prediction_batch(model, window, device), batch_size)
    with progress_bar("Predicting", len(lengths), "sequence") as bar:
        for _, record in resumable(groups, start, journal):
            yield record["values"]
            bar.update()
