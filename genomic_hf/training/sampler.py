"""An order of examples in which each step sees the same ones at any world size."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torch.utils.data import Sampler


class GlobalBatchSampler(Sampler[int]):
    """An epoch is filled up to whole global batches from its own start.

    The epoch is worked out from the step, since `set_epoch` does not reach a resumed loader.
    """

    def __init__(
        self,
        examples: int,
        global_batch: int,
        seed: int | None,
        step: Callable[[], int],
        drop_last: bool,
    ) -> None:
        self.examples, self.seed, self.step = examples, seed, step
        self.steps = max(examples // global_batch, 1) if drop_last else -(-examples // global_batch)
        self.length = self.steps * global_batch

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[int]:
        order = np.arange(self.examples)
        if self.seed is not None:
            np.random.default_rng([self.seed, self.step() // self.steps]).shuffle(order)
        return iter(np.resize(order, self.length).tolist())


def sampler_for(trainer: Any, dataset: Any) -> GlobalBatchSampler | None:
    """None for the strategies that the Trainer has its own samplers for."""
    args = trainer.args
    if args.train_sampling_strategy not in ("random", "sequential"):
        return None
    seed = args.seed if args.data_seed is None else args.data_seed
    return GlobalBatchSampler(
        len(dataset),
        args.global_batch_size,
        seed if args.train_sampling_strategy == "random" else None,
        lambda: trainer.state.global_step,
        args.dataloader_drop_last,
    )
