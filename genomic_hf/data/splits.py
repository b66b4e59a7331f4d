"""Which sequences train, validate and test. Never windows at random: neighbours share genes."""

from __future__ import annotations

from collections import defaultdict
from itertools import groupby
from operator import itemgetter

import numpy as np

from genomic_hf.common.errors import InputError, some
from genomic_hf.data.overlap import KmerSample
from genomic_hf.genome import intervals as iv
from genomic_hf.genome.genome import Span
from genomic_hf.genome.labels import LabelledGenome

SPLITS = ("train", "validation", "test")
HELD_OUT_SHARE = 0.1
LONGEST_GAP = 10_000

Splits = dict[str, list[Span]]


def complete_splits(
    named: Splits, genomes: list[LabelledGenome], kmers: KmerSample
) -> tuple[Splits, list[str]]:
    """Add the splits that the user did not name; returns all three, and notes on the choice."""
    _check_disjoint(named, genomes)
    everything = [span for index, g in enumerate(genomes) for span in g.spans(index)]
    taken = [span for spans in named.values() for span in spans]
    copies = kmers.copies(everything) if len(named) < len(SPLITS) else {}
    touched = {span[:2] for span in taken}
    copies = {copy: source for copy, source in copies.items() if copy[:2] not in touched}
    originals = [span for span in everything if span not in copies]
    if len(originals) < len(SPLITS):  # What a copy does not repeat may make up the number.
        parts = {copy: kmers.own_part(copy, source) for copy, (source, _) in copies.items()}
        originals += [part for copy, part in parts.items() if part.length > copy.length / 5]
    splits, notes = _draw(named, _without(originals, taken), _bases(originals), genomes)
    held_out = {span[:2] for name in ("validation", "test") for span in splits[name]}
    if "train" not in named:
        safe = [copy for copy, (source, _) in copies.items() if source[:2] not in held_out]
        drawn = {span[:2] for span in originals}
        splits["train"] += [copy for copy in safe if copy[:2] not in drawn]
    _check_disjoint(splits, genomes)
    if copies:
        shown = (
            f"{describe_spans([copy], genomes)} ({share:.0%} is in "
            f"{describe_spans([source], genomes)})"
            for copy, (source, share) in copies.items()
        )
        notes.append(
            f"Warning: {len(copies):,} sequences mostly repeat another: {some(shown, 3)}. What "
            "they repeat is kept within one split."
        )
    return {name: sorted(splits[name]) for name in SPLITS}, notes


def _draw(
    named: Splits, spare: list[Span], bases: int, genomes: list[LabelledGenome]
) -> tuple[Splits, list[str]]:
    splits, notes = {"train": spare, **named}, []
    outside = spare if "train" in named else []
    missing = [name for name in ("test", "validation") if name not in named]
    target = HELD_OUT_SHARE * bases
    # Two outside sequences serve both splits; whatever is still missing comes out of training.
    sources = [outside if len(outside) > index else None for index in range(len(missing))]
    inside = sources.count(None)
    as_genomes = len({span.genome for span in splits["train"]}) > inside
    as_blocks = len(splits["train"]) <= inside
    uncut = list(splits["train"])
    for index, (name, source) in enumerate(zip(missing, sources, strict=True)):
        later = sources[index + 1 :]
        if source is not None:
            splits[name] = _take_from_end(source, target, keep=len(later) - later.count(None))
        elif as_genomes:
            last = splits["train"][-1].genome
            splits[name] = [span for span in splits["train"] if span.genome == last]
            splits["train"] = [span for span in splits["train"] if span.genome != last]
        elif as_blocks:
            splits["train"], splits[name] = _cut_blocks(splits["train"], uncut, genomes)
        else:
            splits["train"] = pool = list(splits["train"])
            splits[name] = _take_from_end(pool, HELD_OUT_SHARE * _bases(uncut), keep=1 + len(later))
        how = "contiguous blocks" if source is None and as_blocks else "the last sequences"
        notes.append(f"No {name} split was named, so it is drawn from {how}.")
    for name in SPLITS:
        if not _bases(splits[name]):
            raise InputError(f"No sequence is left for the {name} split. Give it more data.")
    return splits, notes


def describe_spans(spans: list[Span], genomes: list[LabelledGenome]) -> str:
    def name(span: Span) -> str:
        prefix = f"{genomes[span.genome].name}/" if len(genomes) > 1 else ""
        return prefix + genomes[span.genome].genome.describe(span)

    return some(map(name, spans))


def _bases(spans: list[Span]) -> int:
    return sum(span.length for span in spans)


def _without(spans: list[Span], taken: list[Span]) -> list[Span]:
    holes = defaultdict(list)
    for span in taken:
        holes[span[:2]].append(span[2:])
    rest = []
    for span in spans:
        if span[:2] in holes:
            free = iv.complement(iv.merge(iv.as_intervals(holes[span[:2]])), span.start, span.end)
            rest += [span._replace(start=start, end=end) for start, end in free.tolist()]
        else:
            rest.append(span)
    return rest


def _take_from_end(pool: list[Span], target: float, keep: int) -> list[Span]:
    """Remove sequences from the end of `pool` until they hold `target` bases.

    `keep` of them stay; so does one that is most of the pool, like a chromosome among plasmids.
    """
    taken: list[Span] = []
    size, largest = 0, _bases(pool) / 2 if keep else float("inf")
    for index in reversed(range(len(pool))):
        if size >= target or len(pool) <= keep:
            break
        if pool[index].length <= largest:
            taken.append(pool.pop(index))
            size += taken[-1].length
    return taken


def _cut_blocks(
    train: list[Span], uncut: list[Span], genomes: list[LabelledGenome]
) -> tuple[list[Span], list[Span]]:
    """Cut a tenth of the known bases off the end of each sequence, and leave a gap before it."""
    kept, held = [], []
    for span, original in zip(train, uncut, strict=True):
        genome = genomes[span.genome].genome
        wanted = int(HELD_OUT_SHARE * genome.bases_outside_gaps(original))
        segments = genome.segments(span)[::-1]
        behind = np.cumsum(segments[:, 1] - segments[:, 0])
        index = int(behind.searchsorted(wanted))
        cut = int(segments[index, 0] + behind[index] - wanted) if wanted else span.end
        gap = min(LONGEST_GAP, original.length // 100)
        kept.append(span._replace(end=max(cut - gap, span.start)))
        held.append(span._replace(start=cut))
    return kept, [span for span in held if span.length]


def _check_disjoint(splits: Splits, genomes: list[LabelledGenome]) -> None:
    """By content, so that one sequence under two names or in two files is caught as well."""
    placed = sorted(
        (genome.digests[span.sequence], *genome.local(span), name, span)
        for name, spans in splits.items()
        for span in spans
        if span.length and (genome := genomes[span.genome].genome)
    )
    for _, copies in groupby(placed, key=itemgetter(0)):
        furthest: dict[str, tuple[int, Span]] = {}
        for _, start, end, name, span in copies:
            for other, (reach, earlier) in furthest.items():
                if other != name and start < reach:
                    a, b = describe_spans([earlier], genomes), describe_spans([span], genomes)
                    raise InputError(
                        f"The splits overlap: {a} in {other} and {b} in {name} share sequence."
                    )
            furthest[name] = max(furthest.get(name, (end, span)), (end, span))
