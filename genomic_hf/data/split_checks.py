"""What can make a split's scores mislead, short of a reason to stop."""

from __future__ import annotations

from typing import Any

import numpy as np

from genomic_hf.data.overlap import K, KmerSample
from genomic_hf.data.splits import Splits, describe_spans
from genomic_hf.genome import intervals as iv
from genomic_hf.genome.genome import Span
from genomic_hf.genome.labels import LabelledGenome

_LEAST_SHOWN, _MOST_SHARED = 0.001, 0.1
_WIDEST_RATIO = 2
# A stretch with no gene is odd from this many bases, median gaps, and share of its sequence.
_LONG_BASES, _LONG_GAPS, _LONG_SHARE = 10_000, 30, 0.1


def sharing_notes(splits: Splits, kmers: KmerSample) -> list[str]:
    pairs = (("validation", "train"), ("test", "train"), ("test", "validation"))
    shares = {pair: kmers.shared(splits[pair[0]], splits[pair[1]]) for pair in pairs}
    shown = {
        f"{share:.1%} of {name} is in {other}": share
        for (name, other), share in shares.items()
        if share and share >= _LEAST_SHOWN
    }
    if not shown:
        return [
            f"By sampled {K}-mers, the splits share under {_LEAST_SHOWN:.1%} of their sequence."
        ]
    line = f"By sampled {K}-mers, {', and '.join(shown)}."
    if max(shown.values()) < _MOST_SHARED:
        return [line]
    return [f"Warning: the splits share sequence, so scores will be too high. {line}"]


def balance_notes(statistics: dict[str, dict[str, Any]]) -> list[str]:
    shares = {k: row["exonic"] / (row["bases"] - row["unknown"]) for k, row in statistics.items()}
    low, high = min(shares, key=shares.__getitem__), max(shares, key=shares.__getitem__)
    if shares[high] <= _WIDEST_RATIO * shares[low]:
        return []
    return [
        f"Warning: {high} is {shares[high]:.1%} exonic and {low} is {shares[low]:.1%}, so what is "
        "fitted on one may not suit the other. Is all of the genome annotated alike?"
    ]


def unannotated_notes(spans: list[Span], genomes: list[LabelledGenome]) -> list[str]:
    bare = []
    for index, labelled in enumerate(genomes):
        genome, genes = labelled.genome, labelled.gene_extents()
        usual = np.median(np.diff(iv.gaps(genes))) if len(genes) > 1 else 0
        shortest = max(_LONG_BASES, _LONG_GAPS * usual)
        for span in spans:
            if span.genome == index and span.length >= shortest:
                between = iv.complement(genes, span.start, span.end)
                limit = max(shortest, _LONG_SHARE * genome.whole(span.sequence).length)
                for start, end in between[np.diff(between)[:, 0] >= limit].tolist():
                    if genome.known_bases(stretch := span._replace(start=start, end=end)) >= limit:
                        bare.append(stretch)
    if not bare:
        return []
    return [
        f"Warning: {describe_spans(bare, genomes)} has no annotation, and counts as holding no "
        "gene. If it was not annotated, leave it out with --chromosomes."
    ]
