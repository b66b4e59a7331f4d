"""Print the merged intervals that training would use, as sorted BED3."""

import sys
from dataclasses import dataclass

import numpy as np

from genomic_hf.errors import InputError, note
from genomic_hf.flags import parse_flags, take
from genomic_hf.genome import intervals as iv
from genomic_hf.genome.annotation import read_annotation
from genomic_hf.genome.labels import label_genome
from genomic_hf.genome.tracks import bed_lines
from genomic_hf.options import LabelOptions, flag


@dataclass(kw_only=True)
class Options(LabelOptions):
    fasta: str | None = flag(None, "Check against this genome, use its names, and leave out N.")


def main(argv: list[str]) -> None:
    given = parse_flags(argv, [Options], __doc__, {"annotation": "GTF, GFF3, GFF2 or BED."})
    options = take(Options, given)
    by_name, notes = (_with_genome if options.fasta else _alone)(given["annotation"], options)
    for name in sorted(by_name):
        sys.stdout.writelines(bed_lines(name, by_name[name]))
    count, bases = sum(map(len, by_name.values())), sum(map(iv.total, by_name.values()))
    note("\n".join([*notes, f"{count:,} intervals, {bases:,} bases, {len(by_name):,} sequences."]))


def _alone(path: str, options: Options) -> tuple[dict[str, iv.Intervals], list[str]]:
    if options.aliases:
        raise InputError("--aliases needs --fasta.")
    parsed = read_annotation(path, options.feature)
    cuts = parsed.intervals[:, 0].searchsorted(range(1, len(parsed.names)))
    return dict(
        zip(parsed.names, np.split(parsed.intervals[:, 1:], cuts), strict=True)
    ), parsed.notes


def _with_genome(path: str, options: Options) -> tuple[dict[str, iv.Intervals], list[str]]:
    labelled = label_genome(annotation=path, **vars(options))
    by_name = {
        labelled.genome.names[span.sequence]: iv.clip(labelled.exons, *span[2:]) - span.start
        for span in labelled.spans(0)
    }
    return by_name, labelled.notes
