"""The next-base task's record."""

from __future__ import annotations

from typing import Any

import numpy as np
from torch import Tensor

from genomic_hf.architecture.configuration import Evo2Config
from genomic_hf.common.options import SplitOptions
from genomic_hf.data.corpus import language_corpus
from genomic_hf.data.window_dataset import window_datasets
from genomic_hf.genome.genome import N
from genomic_hf.genome.labels import UNLABELLED, LabelledGenome
from genomic_hf.inference.report import Outcome
from genomic_hf.tasks.next_base.model import Evo2ForCausalLM
from genomic_hf.training.task import Task, TaskData
from genomic_hf.training.trainer import GenomeTrainer


class NextBaseTrainer(GenomeTrainer):
    def summed_loss(self, model: Any, inputs: dict[str, Tensor]) -> tuple[Tensor, Any]:
        # Padding is on the right, where causality hides it, so no mask need be built.
        return super().summed_loss(model, {name: inputs[name] for name in ("input_ids", "labels")})

    def count_labels(self, inputs: dict[str, Tensor]) -> Tensor:
        return super().count_labels({"labels": inputs["labels"][:, 1:]})


def own_bases(labelled: LabelledGenome, start: int, end: int, bases: np.ndarray) -> np.ndarray:
    return np.where(bases == N, UNLABELLED, bases.astype(np.int64))


def read_data(options: SplitOptions, config: Evo2Config) -> TaskData:
    corpus, window = language_corpus(options), options.window or config.default_window
    dataset = window_datasets(corpus, window, own_bases, both_strands=True)
    return TaskData(dataset, window, corpus.summary(), corpus=corpus)


def test(trainer: NextBaseTrainer, data: TaskData) -> Outcome:
    loss = trainer.evaluate(data.dataset["test"], metric_key_prefix="test")["test_loss"]
    return Outcome({"test_loss": loss}, [f"Test loss: {loss:.4f} nats a base (chance: 1.3863)."])


TASK = Task(Evo2ForCausalLM, read_data, NextBaseTrainer, test)
