"""A genome and its annotation, checked against each other."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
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
from genomic_hf.genome.transcripts import Transcripts

EXAMPLE_FASTA = ASSETS / "example" / "genome.fa.gz"
EXAMPLE_ANNOTATION = ASSETS / "example" / "annotation.gff3.gz"
UNLABELLED = -100
_MOST_INTRONS_CHECKED = 20_000
_LONGEST_OVERHANG = 10
_LONGEST_CIRCLE = 20_000_000  # No bacterium is longer.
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
    transcripts: Transcripts | None = None  # `sequence` is the genome's index, or -1

    def labels(self, start: int, end: int) -> NDArray[np.int8]:
        labels = iv.to_mask(self.exons, start, end).astype(np.int8)
        labels[self.genome.fetch(start, end) == N] = UNLABELLED
        return labels

    def count_exonic(self, ranges: iv.Intervals) -> NDArray[np.int64]:
        return self.genome.count_known(ranges, self.exons)

    def known_exons(self, span: Span) -> Iterator[iv.Intervals]:
        return self.genome.known_parts(self.exons, span.start, span.end)

    def gene_extents(self) -> iv.Intervals:
        """The positions that any transcript spans."""
        assert self.transcripts is not None
        extents = self.transcripts.extents()
        return _positions(self.transcripts.sequence[extents[:, 0]], extents[:, 1:], self.genome, [])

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
    genome, parsed = Genome.from_fasta(fasta), cached_annotation(path)
    parsed.require(feature, path)
    matcher = NameMatcher(genome, aliases)
    found = np.array([-1 if (index := matcher.find(n)) is None else index for n in parsed.names])
    if (found < 0).all():
        raise InputError(
            f"{fasta} and {path} have no sequence name in common. FASTA: {some(genome.names)}. "
            f"Annotation: {some(parsed.names)}. If they are the same sequences, pass --aliases "
            "with a table of names or NCBI's assembly report."
        )
    transcripts = replace(parsed.transcripts, sequence=found[parsed.transcripts.sequence])
    notes = [*parsed.summary(feature), *matcher.take_notes()]
    circular = _check_ends(parsed, found, genome, path, notes)
    if absent := np.flatnonzero(found < 0).tolist():
        notes.append(
            f"{len(absent):,} annotated sequences, with {sum(parsed.rows_on[i] for i in absent):,} "
            f"of those rows, are not in the FASTA: {some(parsed.names[i] for i in absent)}."
        )
    usable = np.unique(found[found >= 0]).tolist()
    if bare := sorted(set(range(len(genome.names))) - set(usable)):
        bases = int(np.diff(genome.offsets)[bare].sum())
        names = some(genome.names[index] for index in bare)
        notes.append(
            f"Left out {len(bare):,} sequences ({bases:,} bases) with no annotation: {names}."
        )
    introns, blocks = transcripts.introns(feature), transcripts.blocks(feature)
    notes.append(_check_assembly(introns[introns[:, 0] >= 0], genome, skip_assembly_check))
    exons = _positions(transcripts.sequence[blocks[:, 0]], blocks[:, 1:], genome, circular)
    names_of_files = fasta.name, path.name
    return LabelledGenome(
        name or fasta.name,
        genome,
        exons,
        usable,
        notes,
        aliases,
        names_of_files,
        feature,
        transcripts,
    )


def _check_ends(
    parsed: Annotation, found: NDArray, genome: Genome, path: Path, notes: list[str]
) -> list[int]:
    """Refuse transcripts beyond their sequence, and return the sequences that are circular."""
    transcript, start, end = parsed.transcripts.extents().T
    own = parsed.transcripts.sequence[transcript]
    is_over = (found[own] >= 0) & (end > np.diff(genome.offsets)[found[own]])
    is_gene = parsed.transcripts.strand[transcript[is_over]] != 0
    own, start, end = own[is_over], start[is_over], end[is_over]
    circular, guessed, clipped = [], [], []
    for index in np.unique(own).tolist():
        name, length = parsed.names[index], genome.whole(found[index]).length
        here, is_declared = own == index, name in parsed.circular
        last, begin_inside = int(end[here].max()), (start[here] < length).all()
        if begin_inside and last <= length + _LONGEST_OVERHANG and not is_declared:
            clipped.append(name)
            continue
        may_wrap = begin_inside and is_gene[here].all() and length <= _LONGEST_CIRCLE
        if last > 2 * length or not (is_declared or may_wrap):
            problem = f"{last:,} is beyond the end of {name}, which has {length:,} bases"
            line = parsed.furthest_line[index]
            raise at_line(path, line, f"{problem}; the annotation may be for another assembly")
        circular.append(int(found[index]))
        if not is_declared:
            guessed.append(name)
    if clipped:
        notes.append(f"Clipped features that end a few bases past the end of {some(clipped)}.")
    if guessed:
        notes.append(
            f"Warning: a gene runs over the end of {some(guessed)}, so that is taken as circular. "
            "If it is not, the annotation may be for another assembly."
        )
    return circular


def _positions(
    sequence: NDArray[np.int64], blocks: iv.Intervals, genome: Genome, circular: list[int]
) -> iv.Intervals:
    blocks, sequence = blocks[sequence >= 0], sequence[sequence >= 0, None]
    offset, length = genome.offsets[sequence], np.diff(genome.offsets)[sequence]
    # A feature across the origin of a circular sequence runs past its end and starts again.
    wraps = np.isin(sequence[:, 0], circular)
    again = (blocks[wraps] - length[wraps]).clip(0, length[wraps]) + offset[wraps]
    return iv.merge(np.concatenate([blocks.clip(0, length) + offset, again]))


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
