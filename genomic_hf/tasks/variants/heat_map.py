"""The picture of a saturation mutagenesis: a column for each base, and a row for each allele."""

from __future__ import annotations

import numpy as np

from genomic_hf.common.templates import render
from genomic_hf.genome.vcf import Variant

MOST_BASES = 5000
_ACROSS = 100
_LOW, _HIGH = np.array([23, 105, 170]), np.array([200, 70, 20])


def heat_map(title: str, scored: list[tuple[Variant, list[float]]]) -> str:
    """White is no change; the scale ends at the largest change, in either direction."""
    values = np.array([value for _, its_values in scored for value in its_values])
    limit, first = max(abs(values).max(), 1e-6), scored[0][0].position

    def colour(value: float) -> str:
        shade = 255 + abs(value) / limit * ((_HIGH if value > 0 else _LOW) - 255)
        return "#" + shade.round().astype(np.uint8).tobytes().hex()

    columns = [
        {
            "index": variant.position - first,
            "position": variant.position,
            "reference": variant.reference,
            "own_row": "ACGT".index(variant.reference),
            "cells": list(
                zip(map("ACGT".index, variant.alternates), map(colour, its), strict=True)
            ),
        }
        for variant, its in scored
    ]
    steps = np.linspace(-limit if values.min() < 0 else 0, limit, 5)
    return render(
        "tasks/variants/heat_map.svg.jinja",
        title=title,
        columns=columns,
        across=_ACROSS,
        lines=(scored[-1][0].position - first) // _ACROSS + 1,
        legend=[(f"{value:.2f}", colour(value)) for value in steps],
    )
