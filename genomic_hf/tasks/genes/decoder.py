"""Tiles of candidate sites, in order, to legal genes. Memory does not grow with the sequence."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from genomic_hf.data.windows import Tile
from genomic_hf.genome.genome import Genome
from genomic_hf.inference.journal import Record
from genomic_hf.tasks.genes import viterbi as v
from genomic_hf.tasks.genes.code import IS_STOP, Gene, as_codes
from genomic_hf.tasks.genes.priors import Priors
from genomic_hf.tasks.genes.sites import SUMS

BLOCK = 1 << 17  # bases that are decoded at a time
SHORTEST_CDS = 60


@dataclass(frozen=True)
class Weights:
    """Of the evidence, against the sites' log odds. Neighbouring bases are far from independent."""

    gene_bonus: float = -2.0
    intron_bonus: float = 4.2
    coding_bonus: float = 0.016  # for each base
    network: float = 0.002
    codon_usage: float = 0.28
    lengths: float = 0.6


class Block(NamedTuple):
    """Adjacent tiles joined. A stretch is a run of blocks with no gap."""

    start: int
    codes: np.ndarray
    sites: np.ndarray
    sums: np.ndarray  # from the stretch's start, not yet weighted
    is_last: bool
    tracks: list[tuple[Tile, np.ndarray]]


def blocks_of(genome: Genome, pieces: Iterable[tuple[Tile, Record]]) -> Iterator[Block]:
    """`pieces` are of one span."""
    held: list[tuple[Tile, Record]] = []
    totals, is_first = np.zeros((2, SUMS)), True
    for tile, record in pieces:
        is_gap = bool(held) and tile.start != held[-1][0].end
        if is_gap or (held and tile.start - held[0][0].start >= BLOCK):
            yield _joined(genome, held, totals, is_first, is_gap)
            held, is_first = [], is_gap
        held.append((tile, record))
    if held:
        yield _joined(genome, held, totals, is_first, True)


class Decoder:
    def __init__(self, priors: Priors, weights: Weights) -> None:
        self.priors, self.weights, self.rules = priors, weights, rules_for(priors, weights)
        self.nodes, self.frontier = np.zeros(0, v.NODE), v.Frontier.empty()

    def feed(self, block: Block) -> list[Gene]:
        """The genes that no later block can change."""
        sites, frontier = scored_sites(block, self.priors, self.weights), self.frontier
        room = np.zeros(3 * len(sites) + 6, v.NODE)
        self.nodes = nodes = np.concatenate([self.nodes[: frontier.counts[0]], room])
        v.advance(nodes, frontier, self.rules, sites, block.codes, block.start)
        if block.is_last:
            path, self.frontier = v.trace(nodes, frontier.old[v.GENE_END]), v.Frontier.empty()
        else:
            path = v.settle(nodes, frontier)
        return [gene for gene in _genes(path) if gene.length >= SHORTEST_CDS]


def rules_for(priors: Priors, weights: Weights) -> v.Rules:
    lengths = priors.lengths * weights.lengths
    for kind, shortest in enumerate(priors.shortest):
        lengths[kind, :shortest] = -np.inf
    slopes = weights.lengths / np.array(priors.tails)
    return v.Rules(lengths, lengths.argmax(1), slopes, IS_STOP, priors.overlap)


def scored_sites(block: Block, priors: Priors, weights: Weights) -> np.ndarray:
    """Half of a bonus goes to each end, so that a flipped sequence scores the same."""
    sites = block.sites.copy()
    bonuses = np.zeros(6)
    bonuses[[v.GENE_LEFT, v.GENE_RIGHT, v.STRETCH_START, v.STRETCH_END]] = weights.gene_bonus / 2
    bonuses[[v.INTRON_LEFT, v.INTRON_RIGHT]] = weights.intron_bonus / 2
    sites["score"] = sites["logit"] + bonuses[sites["kind"], None]
    sites["sums"] = weights.network * block.sums[:, :4]
    sites["sums"][:, :3] += weights.codon_usage * block.sums[:, 4:]
    sites["sums"][:, :3] += weights.coding_bonus * sites["position"][:, None]
    if priors.has_introns:
        return sites
    return sites[~np.isin(sites["kind"], (v.INTRON_LEFT, v.INTRON_RIGHT))]


def _joined(
    genome: Genome,
    pieces: list[tuple[Tile, Record]],
    totals: np.ndarray,
    is_first: bool,
    is_last: bool,
) -> Block:
    """`totals` run on from block to block."""
    (first, opening), (last, closing) = pieces[0], pieces[-1]
    places, logits, sums = [], [], []

    def add_edge(position: int, kind: int, scores: np.ndarray) -> None:
        places.append(np.array([[position, strand, kind] for strand in (0, 1)]))
        logits.append(np.repeat(scores[:, None], 3, axis=1))
        sums.append(totals.copy())

    if is_first:
        totals[:] = 0
        add_edge(first.start, v.STRETCH_START, opening["edges"][0])
    for _, record in pieces:
        places.append(record["places"])
        logits.append(record["logits"])
        sums.append(record["sums"] + totals[record["places"][:, 1]])
        totals += record["totals"]
    if is_last:
        add_edge(last.end, v.STRETCH_END, closing["edges"][1])
    table = np.concatenate(places)
    order = np.lexsort([table[:, 2], table[:, 0]])
    sites = np.zeros(len(order), v.SITE)
    sites["position"], sites["strand"], sites["kind"] = table[order].T
    sites["logit"] = np.concatenate(logits)[order]
    sequence = first.span.sequence
    codes = as_codes(genome.fetch_padded(sequence, first.start - v.FLANK, last.end + v.FLANK))
    tracks = [(tile, record["track"]) for tile, record in pieces if "track" in record]
    return Block(first.start, codes, sites, np.concatenate(sums)[order], is_last, tracks)


def _genes(path: np.ndarray) -> Iterator[Gene]:
    ends = np.flatnonzero(path["lane"] == v.GENE_END) + 1
    for first, last in pairwise([0, *ends]):
        nodes = path[first:last]
        in_exon = np.flatnonzero(nodes["lane"] < v.EXON_LANES)
        if not len(in_exon):
            continue
        positions, lanes = nodes["position"].tolist(), nodes["lane"][in_exon].tolist()
        exons = tuple((positions[index], positions[index + 1]) for index in in_exon)
        strand, frames = lanes[0] // 6, [lane % 6 // 2 for lane in lanes]
        phase = (exons[-1][1] - frames[-1] if strand else frames[0] - exons[0][0]) % 3
        logits = nodes["logit"][~nodes["is_cut"]]
        score = np.mean(1 / (1 + np.exp(-logits))) if len(logits) else 0.0
        cut = bool(nodes["is_cut"][0]), bool(nodes["is_cut"][-1])
        yield Gene(strand, exons, phase, cut, round(float(score), 2))
