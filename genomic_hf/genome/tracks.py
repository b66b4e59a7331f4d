"""Regions in, BED and bigWig out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from genomic_hf.errors import InputError
from genomic_hf.genome import intervals as iv
from genomic_hf.genome.annotation import read_table
from genomic_hf.genome.genome import Genome, Span
from genomic_hf.genome.names import NameMatcher, merge_spans
from genomic_hf.genome.rows import Rows
from genomic_hf.genome.textfile import at_line, decode


def read_regions(regions: str, matcher: NameMatcher) -> list[Span]:
    """From a BED file, or from comma-separated names and `name:start-end`."""
    path = Path(regions)
    if not (
        regions.lower().endswith((".bed", ".bed.gz")) or (len(regions) < 255 and path.is_file())
    ):
        return merge_spans(matcher.spans(regions))
    spans, rows = [], Rows(path)
    for line, fields in read_table(path):
        if len(fields) < 3:
            raise at_line(path, line, "a BED row needs a name, a start and an end")
        start, end = rows.coordinates(line, fields[1], fields[2], lowest=0)
        try:
            spans.append(matcher.span(decode(fields[0].strip()), start, end))
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
    if not spans:
        raise InputError(f"{path} holds no regions.")
    return merge_spans(spans)


def bed_lines(name: str, intervals: iv.Intervals) -> Iterator[str]:
    return (f"{name}\t{start}\t{end}\n" for start, end in intervals.tolist())


def write_bigwig(
    path: Path, genome: Genome, pieces: Iterable[tuple[int, int, NDArray[np.float32]]]
) -> None:
    """`pieces` are (sequence, first position, values), in order; NaN is left out."""
    import pybigtools

    written, failure = 0, None

    def entries() -> Iterator[Iterator[tuple[str, int, int, float]]]:
        nonlocal written, failure
        try:
            for sequence, start, values in pieces:
                known = np.flatnonzero(~np.isnan(values))
                at = known + (start - genome.offsets[sequence])
                written += len(known)
                name = repeat(genome.names[sequence])
                yield zip(
                    name, at.tolist(), (at + 1).tolist(), values[known].tolist(), strict=False
                )
        except BaseException as error:  # The writer would print it and return as if all were well.
            failure = error

    sizes = dict(zip(genome.names, np.diff(genome.offsets).tolist(), strict=True))
    pybigtools.open(str(path), "w").write(sizes, chain.from_iterable(entries()))
    if failure is not None:
        raise failure
    try:
        with pybigtools.open(str(path), "r") as track:
            stored = track.info()["summary"]["basesCovered"]
    except Exception:
        stored = None
    if stored != written:
        raise InputError(f"Writing the bigWig in {path.parent} failed; is the disk full?")
