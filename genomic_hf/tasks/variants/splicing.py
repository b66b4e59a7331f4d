"""An allele's gain and loss of donors and acceptors, from a gene finder, as SpliceAI gives them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from genomic_hf.data.collator import collate_bases
from genomic_hf.genome.genome import reverse_complement
from genomic_hf.inference.transfers import to_device, to_host
from genomic_hf.models.checks import require_finite
from genomic_hf.tasks.genes.labels import ACCEPTOR, DONOR
from genomic_hf.tasks.variants.sites import Bases, Site

_EVENTS = {"AG": "acceptor gain", "AL": "acceptor loss", "DG": "donor gain", "DL": "donor loss"}
FIELDS = {f"DS_{key}": ("Float", f"Change in probability: {x}") for key, x in _EVENTS.items()} | {
    f"DP_{key}": ("Integer", f"Its exon's end base, less POS: {x}") for key, x in _EVENTS.items()
}


@dataclass
class SpliceScorer:
    model: Any
    distance: int
    fields = FIELDS

    @torch.no_grad()
    def start(self, sites: list[Site], groups: list[list[Bases]]) -> Callable[[], list[np.ndarray]]:
        rows = [row for group in groups for row in group]
        logits = self.model(**to_device(collate_bases(rows), self.model.device)).logits
        probabilities = to_host(self.model.probabilities(logits))

        def collect() -> list[np.ndarray]:
            tracks = map(_site_chances, rows, require_finite(probabilities()).numpy())
            results = []
            for site in sites:
                reference = next(tracks)
                results.append(
                    np.array([self._changes(site, reference, next(tracks)) for _ in site.alleles])
                )
            return results

        return collect

    def _changes(self, site: Site, reference: np.ndarray, alternate: np.ndarray) -> list[float]:
        aligned = _aligned(alternate, site.at, len(site.variant.reference), len(reference))
        first = max(site.at - self.distance, 0)
        last = site.at + len(site.variant.reference) + self.distance
        gains = (aligned - reference)[first:last]
        offsets = np.arange(len(gains)) + first - site.at
        nearest = np.argsort(abs(offsets), kind="stable")  # so that no change is at distance 0
        changes = [
            (sign * gains[nearest, kind]).max(1).clip(0) for kind in (0, 1) for sign in (1, -1)
        ]
        return [*(x.max() for x in changes), *(offsets[nearest[x.argmax()]] for x in changes)]


def _site_chances(bases: Bases, probabilities: np.ndarray) -> np.ndarray:
    """(base, acceptor or donor, strand), at the exon's end base, and 0 without AG, GT or GC."""
    chances = np.zeros((len(bases), 2, 2), dtype=np.float32)
    for strand, way in enumerate((1, -1)):
        own = reverse_complement(bases) if strand else bases
        labels, found = probabilities[: len(bases)][::way, strand], chances[::way, :, strand]
        first, second = own[:-1], own[1:]
        is_acceptor = (first == ord("A")) & (second == ord("G"))
        is_donor = (first == ord("G")) & np.isin(second, list(b"TC"))
        found[2:, 0] = (labels[1:, ACCEPTOR : ACCEPTOR + 3].sum(1) * is_acceptor)[:-1]
        found[:-2, 1] = (labels[:-1, DONOR : DONOR + 3].sum(1) * is_donor)[1:]
    return chances


def _aligned(track: np.ndarray, at: int, replaced: int, length: int) -> np.ndarray:
    """On the reference's positions: deleted bases are 0, and inserted ones give their largest."""
    end = at + replaced + len(track) - length
    allele = track[at:end]
    fitted = np.zeros((replaced, *track.shape[1:]), dtype=track.dtype)
    fitted[: len(allele)] = allele[:replaced]
    if len(allele) > replaced:
        fitted[-1] = allele[replaced - 1 :].max(0)
    return np.concatenate([track[:at], fitted, track[end:]])
