"""A genome and its annotation, checked against each other."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from genomic_hf.common.errors import InputError, some
from genomic_hf.common.files import ASSETS
from genomic_hf.common.text import at_line, require_file
from genomic_hf.genome import intervals as iv
from genomic_hf.genome.annotation import Annotation, cached_annotation
from genomic_hf.genome.genome import Genome, N, Span
from genomic_hf.genome.names import NameMatcher

EXAMPLE_FASTA = ASSETS / "example" / "genome.fa.gz"
EXAMPLE_ANNOTATION = ASSETS / "example" / "annotation.gff3.gz"
UNLABELLED = -100
_MOST_INTRONS_CHECKED = 20_000
_STOP_BELOW, _WARN_BELOW = 0.7, 0.95
_CANONICAL = {1: (b"GTAG",), -1: (b"CTAC",), 0: (b"GTAG", b"CTAC")}


@dataclass
class LabelledGenome:
    name: str
    genome: Genome
    exons: iv.Intervals  # positions; they may cover N
    usable: list[int]  # the sequences that may be trained on or scored
    notes: list[str]
    aliases: str | Path | None = None
    file_names: tuple[str, ...] = ()
    feature: str | None = None

    def labels(self, start: int, end: int) -> NDArray[np.int8]:
        labels = iv.to_mask(self.exons, start, end).astype(np.int8)
        labels[self.genome.fetch(start, end) == N] = UNLABELLED
        return labels

    def count_exonic(self, ranges: iv.Intervals) -> NDArray[np.int64]:
        return self.genome.count_known(ranges, self.exons)

    def known_exons(self, span: Span) -> Iterator[iv.Intervals]:
        return self.genome.known_parts(self.exons, span.start, span.end)

    def spans(self, index: int) -> list[Span]:
        return [self.genome.whole(sequence, index) for sequence in self.usable]


def unlabelled_genome(fasta: str | Path, aliases: str | Path | None = None) -> LabelledGenome:
    genome, name = Genome.from_fasta(fasta), Path(fasta).name
    usable = np.flatnonzero(np.diff(genome.offsets)).tolist()
    return LabelledGenome(name, genome, iv.as_intervals([]), usable, [], aliases, (name,))


def label_genome(
    fasta: str | Path,
    annotation: str | Path,
    feature: str = "exon",
    aliases: str | Path | None = None,
    skip_assembly_check: bool = False,
    name: str | None = None,
) -> LabelledGenome:
    fasta, path = require_file(fasta), require_file(annotation)
    genome, parsed = Genome.from_fasta(fasta), cached_annotation(path, feature)
    matcher = NameMatcher(genome, aliases)
    found = np.array([-1 if (index := matcher.find(n)) is None else index for n in parsed.names])
    if (found < 0).all():
        raise InputError(
            f"{fasta} and {path} have no sequence name in common. FASTA: {some(genome.names)}. "
            f"Annotation: {some(parsed.names)}. If they are the same sequences, pass --aliases "
            "with a table of names or NCBI's assembly report."
        )
    _check_within(parsed, found, genome, path)
    notes = [*parsed.notes, *matcher.take_notes()]
    if absent := [n for n, index in zip(parsed.names, found, strict=True) if index < 0]:
        notes.append(f"{len(absent):,} annotated sequences are not in the FASTA: {some(absent)}.")
    usable = np.unique(found[found >= 0]).tolist()
    if bare := sorted(set(range(len(genome.names))) - set(usable)):
        bases = int(np.diff(genome.offsets)[bare].sum())
        names = some(genome.names[index] for index in bare)
        notes.append(
            f"Left out {len(bare):,} sequences ({bases:,} bases) with no annotation: {names}."
        )
    notes.append(_check_assembly(_placed(parsed.introns, found), genome, skip_assembly_check))
    exons = _positions(_placed(parsed.intervals, found), genome)
    return LabelledGenome(
        name or fasta.name, genome, exons, usable, notes, aliases, (fasta.name, path.name), feature
    )


def _check_within(parsed: Annotation, found: NDArray, genome: Genome, path: Path) -> None:
    for name, sequence, (end, line) in zip(parsed.names, found, parsed.furthest, strict=True):
        length = genome.whole(sequence).length if sequence >= 0 else end
        if end > length * (2 if name in parsed.circular else 1):
            problem = f"{end:,} is beyond the end of {name}, which has {length:,} bases"
            raise at_line(path, line, f"{problem}; the annotation may be for another assembly")


def _placed(rows: NDArray[np.int64], found: NDArray) -> NDArray[np.int64]:
    """With the annotation's sequence indices changed to the genome's."""
    rows = np.column_stack([found[rows[:, 0]], rows[:, 1:]])
    return rows[rows[:, 0] >= 0]


def _positions(rows: NDArray[np.int64], genome: Genome) -> iv.Intervals:
    offset, length = genome.offsets[rows[:, :1]], np.diff(genome.offsets)[rows[:, :1]]
    # A feature across the origin of a circular sequence runs past its end and starts again.
    turns = [(rows[:, 1:] - turn * length).clip(0, length) + offset for turn in (0, 1)]
    return iv.merge(np.concatenate(turns))


def _check_assembly(introns: NDArray[np.int64], genome: Genome, go_on: bool) -> str:
    """The wrong assembly gives labels that look fine, but its introns are not GT..AG."""
    introns = introns[introns[:, 2] <= np.diff(genome.offsets)[introns[:, 0]]]
    sequences, canonical = [], []
    for sequence, start, end, strand in introns[
        :: len(introns) // _MOST_INTRONS_CHECKED + 1
    ].tolist():
        offset = int(genome.offsets[sequence])
        ends = b"".join(
            genome.fetch(offset + at, offset + at + 2).tobytes() for at in (start, end - 2)
        )
        if N not in ends:
            sequences.append(sequence)
            canonical.append(ends in _CANONICAL[strand])
    if not canonical:
        return "The annotation shows no introns, so it could not be checked against the assembly."
    share = float(np.mean(canonical))
    finding = f"{share:.1%} of {len(canonical):,} introns are GT..AG"
    counts = np.bincount(sequences)
    shares = np.bincount(sequences, canonical) / np.maximum(counts, 1)
    odd = [genome.names[i] for i in np.flatnonzero((counts >= 100) & (shares < _STOP_BELOW))]
    if odd and share >= _STOP_BELOW:
        finding += f", but under {_STOP_BELOW:.0%} on {some(odd)}"
    if not go_on and (odd or (share < _STOP_BELOW and len(canonical) >= 5)):
        raise InputError(
            f"Only {finding}; real pairs are above {_WARN_BELOW:.0%}. The annotation is probably "
            "for another assembly. If you know that it is right, pass --skip_assembly_check."
        )
    if odd or share < _WARN_BELOW:
        return f"Warning: {finding}; real pairs are above {_WARN_BELOW:.0%}."
    return f"{finding}."
