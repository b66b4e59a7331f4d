"""Evaluation batches that are the same at any world size."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from genomic_hf.data.collator import length_of


def evaluation_batches(
    dataset: Any, args: Any, most_bases: int | None
) -> Iterator[tuple[list[Any], bool]]:
    """This rank's batches of rows, evenly spread if `most_bases` limits them.

    A rank with nothing left repeats a batch, since ZeRO-3 needs all in each pass. The second
    value is false for such a repeat.
    """
    if not hasattr(dataset, "__len__"):
        dataset = list(dataset)
    rows = np.arange(len(dataset))
    if most_bases is not None:
        most = max(most_bases // length_of(dataset[0]), 1)
        rows = np.unique(np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int))
    size, world = args.per_device_eval_batch_size, args.world_size
    count = -(-len(rows) // size)
    for index in range(args.process_index, count + -count % world, world):
        chosen = rows[min(index, count - 1) * size :][:size].tolist()
        yield [dataset[row] for row in chosen], index < count
