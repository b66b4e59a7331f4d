"""The bigWig that `predict` writes for any task that runs along a genome."""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from genomic_hf.common.options import PredictOptions
from genomic_hf.data.windows import Tile
from genomic_hf.genome.bigwig import write_bigwig
from genomic_hf.genome.genome import Genome, Span

Track = tuple[Span, np.ndarray]  # a value for each base


def parts_within(tile: Tile, values: np.ndarray, spans: list[Span]) -> Iterator[Track]:
    """What sorted `spans` hold of a tile's values."""
    first = bisect_right(spans, tile.start, key=lambda span: span.end)
    for span in map(spans.__getitem__, range(first, len(spans))):
        start, end = max(span.start, tile.start), min(span.end, tile.end)
        if start >= end:
            return
        yield span._replace(start=start, end=end), values[start - tile.start : end - tile.start]


def write_track(
    path: Path,
    genome: Genome,
    tracks: Iterable[Track],
    options: PredictOptions,
    decimals: int | None = None,
) -> None:
    """`tracks` is used up even if no file is wanted. `decimals` is the task's default."""
    if options.no_bigwig:
        deque(tracks, maxlen=0)
        return
    if options.bigwig_decimals is not None:
        decimals = options.bigwig_decimals
    pieces = (
        (span.sequence, span.start, values if decimals is None else values.round(decimals))
        for span, values in tracks
    )
    write_bigwig(path, genome, pieces)
