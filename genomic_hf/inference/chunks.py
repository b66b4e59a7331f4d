"""A long record in chunks, through the cache. Only attention's keys and values grow with it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor
from transformers import Cache, DynamicCache

from genomic_hf.common.errors import InputError, some
from genomic_hf.common.ranks import note_once
from genomic_hf.launch import memory


def chunks_of(input_ids: Tensor, config: Any) -> Iterator[tuple[int, Tensor, Cache | None]]:
    """Each chunk with its start and the cache to run it with, which a short record needs not."""
    size = memory.CHUNK
    cache = DynamicCache(config=config) if input_ids.shape[1] > size else None
    for start in range(0, input_ids.shape[1], size):
        yield start, input_ids[:, start : start + size], cache


def by_length(
    lengths: Iterable[int], most_bases: int, most_rows: int | None
) -> Iterator[list[int]]:
    """The indices of consecutive rows, in batches that hold at most `most_bases` when padded."""
    batch: list[int] = []
    longest = 0
    for index, length in enumerate(lengths):
        longest = max(longest, length)
        is_full = len(batch) == most_rows if most_rows else longest * (len(batch) + 1) > most_bases
        if batch and is_full:
            yield batch
            batch, longest = [], length
        batch.append(index)
    if batch:
        yield batch


def warn_beyond_context(names: list[str], lengths: list[int], config: Any) -> None:
    context = config.max_position_embeddings
    if longer := [name for name, length in zip(names, lengths, strict=True) if length > context]:
        note_once(
            f"Warning: this model was trained on {context:,} bases, and may do poorly on longer "
            f"sequences. These are read whole: {some(longer, 3)}."
        )


def require_fit(length: int, longest: float, cure: str) -> None:
    """0 means that the weights are offloaded, and then nothing is known."""
    if longest and length > max(longest, memory.CHUNK):
        raise InputError(
            f"A record has {length:,} bases, and about {longest:,.0f} fit in this memory. {cure}"
        )
