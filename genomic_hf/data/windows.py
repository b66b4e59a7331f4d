"""Cutting sequence into windows, for training and for prediction."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from genomic_hf.genome import intervals as iv
from genomic_hf.genome.genome import Genome, Span

Item = TypeVar("Item")


class Tile(NamedTuple):
    """The model reads [first, last) to label the part [start, end) of `span`."""

    span: Span
    start: int
    end: int
    first: int
    last: int


def training_windows(genome: Genome, spans: list[Span], window: int) -> NDArray[np.int64]:
    """Rows of (sequence, start, end) that cover each base outside the gaps once."""
    segments = [(span.sequence, *pair) for span in spans for pair in genome.segments(span).tolist()]
    sequence, start, end = np.array(segments, dtype=np.int64).reshape(-1, 3).T
    counts = -(-(end - start) // window)
    owner = np.repeat(np.arange(len(counts)), counts)
    starts = start[owner] + window * (np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner])
    return np.stack([sequence[owner], starts, np.minimum(starts + window, end[owner])], axis=1)


def batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    items = iter(items)
    while batch := list(islice(items, size)):
        yield batch


def tile_core(window: int) -> int:
    """The most bases that a tile inside a sequence labels."""
    return window - 2 * (window // 8)


def segment_tiles(start: int, end: int, window: int, wanted: Span) -> Iterator[Tile]:
    """The tiles of the segment [start, end) that touch `wanted`.

    Each keeps an eighth of the window as context on both sides. With an odd count no boundary
    rounds from a tie, so a sequence and its reverse complement are cut at mirrored places.
    """
    length, margin = end - start, window // 8
    count = 1 if length <= window else -(-length // tile_core(window)) | 1
    for index in range(max((wanted.start - start) * count // length - 1, 0), count):
        left, right = (start + (2 * i * length + count) // (2 * count) for i in (index, index + 1))
        if left >= wanted.end:
            return
        if right > max(left, wanted.start):
            part = max(left, wanted.start), min(right, wanted.end)
            yield Tile(wanted, *part, max(left - margin, start), min(right + margin, end))


def prediction_tiles(genomes: list[Genome], spans: Iterable[Span], window: int) -> Iterator[Tile]:
    """Tiles are laid over whole sequences, so a region gets the values that its sequence would."""
    for span in spans:
        genome = genomes[span.genome]
        segments = genome.segments(genome.whole(span.sequence))
        touched = segments[(segments[:, 1] > span.start) & (segments[:, 0] < span.end)]
        for start, end in touched.tolist():
            yield from segment_tiles(start, end, window, span)


def sample_spans(spans: list[Span], most_bases: int, block: int) -> list[Span]:
    """Evenly spread blocks that hold about `most_bases`, or all of `spans` if they are fewer."""
    total = sum(span.length for span in spans)
    if not most_bases or total <= most_bases:
        return spans
    block = min(block, most_bases)
    count = most_bases // block
    starts = (np.arange(count) + 0.5) * total / count - block / 2
    chosen = iv.merge(np.stack([starts, starts + block], axis=1).astype(np.int64))
    sampled, passed = [], 0
    for span in spans:
        for start, end in (
            iv.clip(chosen, passed, passed + span.length) + span.start - passed
        ).tolist():
            sampled.append(span._replace(start=start, end=end))
        passed += span.length
    return sampled


def with_flanks(genomes: list[Genome], spans: list[Span], flank: int) -> dict[Span, list[Span]]:
    """Spans widened within their sequences and merged, each with those that it holds.

    The spans of one sequence must follow each other, in order.
    """
    widened: list[tuple[Span, list[Span]]] = []
    for span in spans:
        whole = genomes[span.genome].whole(span.sequence)
        start, end = max(span.start - flank, whole.start), min(span.end + flank, whole.end)
        if widened and widened[-1][0][:2] == span[:2] and start <= widened[-1][0].end:
            wide, inner = widened.pop()
            inner.append(span)
            widened.append((wide._replace(end=end), inner))
        else:
            widened.append((span._replace(start=start, end=end), [span]))
    return dict(widened)
