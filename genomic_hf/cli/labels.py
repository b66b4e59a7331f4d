"""Print the merged intervals that training would use, as sorted BED3.

Example:
  genomic-hf labels genes.gtf.gz --fasta genome.fa.gz > exons.bed
"""

import sys
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from genomic_hf.common.errors import InputError, note
from genomic_hf.common.flags import parse_flags, take
from genomic_hf.common.options import LabelOptions, flag
from genomic_hf.genome import intervals as iv
from genomic_hf.genome.annotation import read_annotation
from genomic_hf.genome.labels import label_genome
from genomic_hf.genome.tracks import bed_lines

Pieces = Iterable[tuple[str, iv.Intervals]]


@dataclass(kw_only=True)
class Options(LabelOptions):
    fasta: str | None = flag(None, "Check against this genome, use its names, and leave out N.")


def main(argv: list[str]) -> None:
    given = parse_flags(argv, [Options], __doc__, {"annotation": "GTF, GFF3, GFF2 or BED."})
    options = take(Options, given)
    pieces, notes = (_with_genome if options.fasta else _alone)(given["annotation"], options)
    names, count, bases = set(), 0, 0
    for name, intervals in pieces:
        sys.stdout.writelines(bed_lines(name, intervals))
        names.add(name)
        count, bases = count + len(intervals), bases + iv.total(intervals)
    note("\n".join([*notes, f"{count:,} intervals, {bases:,} bases, {len(names):,} sequences."]))


def _alone(path: str, options: Options) -> tuple[Pieces, list[str]]:
    if options.aliases:
        raise InputError("--aliases needs --fasta.")
    parsed = read_annotation(path)
    parsed.require(options.feature, path)
    merged = parsed.transcripts.merged(options.feature)
    cuts = merged[:, 0].searchsorted(range(1, len(parsed.names)))
    pieces = zip(parsed.names, np.split(merged[:, 1:], cuts), strict=True)
    return sorted(pieces, key=lambda piece: piece[0]), parsed.summary(options.feature)


def _with_genome(path: str, options: Options) -> tuple[Pieces, list[str]]:
    labelled = label_genome(annotation=path, **vars(options))
    names = labelled.genome.names
    pieces = (
        (names[span.sequence], exons - span.start)
        for span in sorted(labelled.spans(0), key=lambda span: names[span.sequence])
        for exons in labelled.known_exons(span)
    )
    return pieces, labelled.notes
