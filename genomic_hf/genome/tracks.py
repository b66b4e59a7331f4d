"""Regions in, BED out."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from genomic_hf.common.errors import InputError
from genomic_hf.common.text import at_line, decode
from genomic_hf.genome import intervals as iv
from genomic_hf.genome.genome import Span
from genomic_hf.genome.names import NameMatcher, merge_spans
from genomic_hf.genome.rows import coordinates
from genomic_hf.genome.table import read_table


def read_regions(regions: str, matcher: NameMatcher) -> list[Span]:
    """From a BED file, or from comma-separated names and `name:start-end`."""
    path = Path(regions).expanduser()
    if not (
        regions.lower().endswith((".bed", ".bed.gz")) or (len(regions) < 255 and path.is_file())
    ):
        return merge_spans(matcher.spans(regions))
    spans = []
    for line, fields in (row for batch in read_table(path) for row in batch.each()):
        if len(fields) < 3:
            raise at_line(path, line, "a BED row needs a name, a start and an end")
        start, end = coordinates(path, line, fields[1], fields[2], lowest=0)
        try:
            spans.append(matcher.span(decode(fields[0].strip()), start, end))
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
    if not spans:
        raise InputError(f"{path} holds no regions.")
    return merge_spans(spans)


def bed_lines(name: str, intervals: iv.Intervals) -> Iterator[str]:
    return (f"{name}\t{start}\t{end}\n" for start, end in intervals.tolist())
