"""Place each variant on the genome, and say which of its alleles can be scored."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from genomic_hf.common.errors import InputError, some
from genomic_hf.genome.genome import N, Span
from genomic_hf.genome.names import NameMatcher
from genomic_hf.genome.vcf import Variant, record_line

SCORED, MISMATCH, ELSEWHERE = "scored", "ref_mismatch", "unknown_sequence"
_MOST_MISMATCHED, _FEWEST_TO_JUDGE = 0.2, 5
Bases = NDArray[np.uint8]


class Site(NamedTuple):
    variant: Variant
    window: Span | None  # None if no allele is scored
    at: int  # REF's start in the window
    statuses: tuple[str, ...]  # for each alternate allele

    @property
    def alleles(self) -> list[str]:
        """Those to score."""
        pairs = zip(self.variant.alternates, self.statuses, strict=True)
        return [allele.upper() for allele, status in pairs if status == SCORED]

    def sequences(self, reference: Bases) -> list[Bases]:
        """The window's bases, and then the same with each allele put in."""
        before, after = reference[: self.at], reference[self.at + len(self.variant.reference) :]
        alleles = (np.frombuffer(allele.encode(), np.uint8) for allele in self.alleles)
        return [reference, *(np.concatenate([before, allele, after]) for allele in alleles)]


def sites_of(variants: Iterable[Variant], matcher: NameMatcher, window: int) -> Iterator[Site]:
    genome, find = matcher.genome, cache(matcher.find)
    for variant in variants:
        count, reference = len(variant.alternates), variant.reference.upper().encode()
        if (sequence := find(variant.chromosome)) is None:
            yield Site(variant, None, 0, (ELSEWHERE,) * count)
            continue
        whole = genome.whole(sequence)
        at = whole.start + variant.position - 1
        is_inside = whole.start <= at <= whole.end - len(reference)
        if not is_inside or genome.fetch(at, at + len(reference)).tobytes() != reference:
            statuses = ["symbolic" if _is_symbolic(x) else MISMATCH for x in variant.alternates]
            yield Site(variant, None, 0, tuple(statuses))
            continue
        statuses = [_status(reference, allele, window // 2) for allele in variant.alternates]
        start = at - window // 2
        span = whole._replace(start=max(start, whole.start), end=min(start + window, whole.end))
        yield Site(variant, span if SCORED in statuses else None, at - span.start, tuple(statuses))


def survey(sites: Iterable[Site], matcher: NameMatcher, source: object) -> tuple[int, list[str]]:
    """The number of records and notes on them. The wrong assembly stops here."""
    counts: Counter[str] = Counter()
    records, strangers = 0, dict[str, None]()
    for site in sites:
        records += 1
        counts.update(site.statuses)
        if ELSEWHERE in site.statuses:
            strangers[site.variant.chromosome] = None
    if strangers and counts[ELSEWHERE] == counts.total():
        raise InputError(
            f"The FASTA has no sequence of {source}. FASTA: {some(matcher.genome.names)}. "
            f"Variants: {some(strangers)}. If they are the same sequences, pass --aliases."
        )
    checked = counts[MISMATCH] + counts[SCORED]
    if counts[MISMATCH] >= max(_FEWEST_TO_JUDGE, _MOST_MISMATCHED * checked):
        raise InputError(
            f"{counts[MISMATCH]:,} of {checked:,} alleles in {source} have a REF that is not the "
            "FASTA's. They are probably for another assembly, or their positions count from 0."
        )
    note = f"{records:,} records; {counts.pop(SCORED, 0):,} alleles to score"
    if counts:
        note += ", and kept unscored: " + ", ".join(
            f"{n:,} {why}" for why, n in counts.most_common()
        )
    return records, [*matcher.take_notes(), f"{note}."]


def substitutions(matcher: NameMatcher, span: Span) -> Iterator[Variant]:
    """One record for each known base, with the three others as its alleles."""
    name, (first, _) = matcher.genome.names[span.sequence], matcher.genome.local(span)
    for position, code in enumerate(matcher.genome.fetch(span.start, span.end), first + 1):
        if code != N:
            base, others = chr(code), tuple("ACGT".replace(chr(code), ""))
            line = record_line(name, position, ".", base, ",".join(others))
            yield Variant(name, position, ".", base, others, line)


def _is_symbolic(allele: str) -> bool:
    return not re.fullmatch("[ACGTNacgtn]+", allele)


def _status(reference: bytes, allele: str, longest: int) -> str:
    if _is_symbolic(allele):
        return "symbolic"
    if b"N" in reference or "N" in allele.upper():
        return "unknown_base"
    return "too_long" if max(len(reference), len(allele)) > longest else SCORED
