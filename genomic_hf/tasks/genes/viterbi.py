"""The best set of genes along a stretch of sequence, on both strands, compiled by Numba.

The path runs left to right. Only candidate sites are visited: the left or right end of a gene
or of an intron, which on the minus strand are a stop, a start, an acceptor and a donor. A *node*
is the best path that opens an exon or an intron at a site, or that ends a gene there. Nodes that
can continue in the same ways share a *lane*. A node's length is scored from a table while it is
young, and along a straight line after that, so only the best old node of each lane is kept.

Frame f has its codon boundaries at the positions that are f modulo 3. A site's *split* is the
number of a codon's bases that lie to its left.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import njit

# In the order in which sites at one position are visited.
STRETCH_START, INTRON_LEFT, GENE_RIGHT, INTRON_RIGHT, GENE_LEFT, STRETCH_END = range(6)
SINGLE, INITIAL, TERMINAL, INTERNAL, INTRON = range(5)
# Exon lanes: strand, frame, and whether an intron came before. Intron lanes: strand, and the
# bases of the split codon so far.
EXON_LANES, PIECES = 12, 21
GENE_END = EXON_LANES + 2 * PIECES
NO_NODE, FLANK = -1, 3
_G = 2

NODE = np.dtype(
    [
        ("position", "i8"),
        ("clear_from", "i8"),  # An exon holds no stop codon that starts here or later.
        ("previous", "i8"),
        ("score", "f8"),  # less its lane's running sum, so that between sites nothing changes
        ("logit", "f8"),
        ("lane", "i4"),
        ("is_cut", "?"),
    ],
    align=True,
)
SITE = np.dtype(
    [
        ("position", "i8"),
        ("strand", "i4"),
        ("kind", "i4"),
        ("score", "f8", 3),  # by split
        ("logit", "f8", 3),
        ("sums", "f8", 4),  # running sums of the bases' scores: coding in each frame, and intron
    ],
    align=True,
)


class Rules(NamedTuple):
    lengths: np.ndarray  # (kind of feature, length): a score, or -inf if too short
    typical: np.ndarray  # The length that a feature cut by the stretch's end is given at least.
    slopes: np.ndarray  # The cost of a base beyond the table, for an exon and for an intron.
    is_stop: np.ndarray  # (strand, codon), with A, C, G, T and N as digits to the base of 5
    overlap: int  # The most bases by which neighbouring genes may overlap.


class Frontier(NamedTuple):
    """What the next sites can continue from."""

    old: np.ndarray  # by lane; at GENE_END, the best path that is between genes
    last_stop: np.ndarray  # (strand, frame): where the last stop codon starts
    counts: np.ndarray  # nodes in use, and the first that is still young

    @classmethod
    def empty(cls) -> Frontier:
        return cls(np.full(GENE_END + 1, NO_NODE), np.full((2, 3), -1), np.zeros(2, np.int64))


@njit(cache=True)
def advance(
    nodes: np.ndarray,
    frontier: Frontier,
    rules: Rules,
    sites: np.ndarray,
    codes: np.ndarray,
    start: int,
) -> None:
    """Visit `sites`. `codes` are the bases from `start - FLANK` to `FLANK` beyond the block."""
    read, origin = start, start - FLANK
    for site in sites:
        _note_stops(frontier, rules, codes, origin, read, site.position)
        read = max(read, site.position)
        _age(nodes, frontier, rules, site.position)
        around = codes[site.position - start : site.position - start + 2 * FLANK]
        _visit(nodes, frontier, rules, site, around)
    _note_stops(frontier, rules, codes, origin, read, origin + len(codes) - FLANK)


@njit(cache=True)
def _note_stops(
    frontier: Frontier, rules: Rules, codes: np.ndarray, origin: int, first: int, last: int
) -> None:
    """Those that end from `first` up to, but not at, `last`."""
    for end in range(first, last):
        codon = _codon(codes, end - 3 - origin)
        for strand in range(2):
            if rules.is_stop[strand, codon]:
                frontier.last_stop[strand, end % 3] = end - 3


@njit(cache=True)
def _codon(codes: np.ndarray, at: int) -> int:
    return 25 * codes[at] + 5 * codes[at + 1] + codes[at + 2]


@njit(cache=True)
def _age(nodes: np.ndarray, frontier: Frontier, rules: Rules, position: int) -> None:
    counts, horizon = frontier.counts, rules.lengths.shape[1] - 1
    while counts[1] < counts[0] and position - nodes[counts[1]].position > horizon:
        node = nodes[counts[1]]
        if node.lane != GENE_END and is_open(node, frontier):
            slope, rival = rules.slopes[int(node.lane >= EXON_LANES)], frontier.old[node.lane]
            if (
                rival == NO_NODE
                or not is_open(nodes[rival], frontier)
                or node.score - nodes[rival].score > slope * (nodes[rival].position - node.position)
            ):
                frontier.old[node.lane] = counts[1]
        counts[1] += 1


@njit(cache=True)
def is_open(node: np.record, frontier: Frontier) -> bool:
    """False for an exon that has run into a stop codon."""
    if node.lane >= EXON_LANES:
        return True
    return frontier.last_stop[node.lane // 6, node.lane % 6 // 2] < node.clear_from


@njit(cache=True)
def _visit(
    nodes: np.ndarray, frontier: Frontier, rules: Rules, site: np.record, around: np.ndarray
) -> None:
    """`around` holds `FLANK` bases on each side of the site."""
    exons, introns = 6 * site.strand, EXON_LANES + PIECES * site.strand
    between = frontier.old[GENE_END]
    so_far = 0.0 if between == NO_NODE else nodes[between].score
    if site.kind == GENE_LEFT:
        _add(nodes, frontier, site, exons + 2 * (site.position % 3), 0, between, so_far)
        return
    scores, sources = np.full(3, -np.inf), np.full(3, NO_NODE)
    if site.kind == STRETCH_START:
        scores[:] = 0
    if site.kind in (INTRON_LEFT, GENE_RIGHT, STRETCH_END):
        _close_exons(nodes, frontier, rules, site, around, scores, sources)
    if site.kind in (INTRON_RIGHT, STRETCH_END):
        _close_introns(nodes, frontier, rules, site, around, scores, sources)
    for split in range(3):
        score = scores[split]
        if score + site.score[split] == -np.inf:
            continue
        if site.kind in (INTRON_RIGHT, STRETCH_START):
            lane = exons + 2 * ((site.position - split) % 3) + 1
            _add(nodes, frontier, site, lane, split, sources[split], score)
        if site.kind in (INTRON_LEFT, STRETCH_START):
            lane = introns + _piece(around, split)
            _add(nodes, frontier, site, lane, split, sources[split], score)
        if site.kind in (GENE_RIGHT, STRETCH_END) and score + site.score[split] > so_far:
            frontier.old[GENE_END] = frontier.counts[0]
            _add(nodes, frontier, site, GENE_END, split, sources[split], score)
            if site.kind == GENE_RIGHT:
                _follow_on(nodes, frontier, rules.overlap, score + site.score[split] - so_far)
            so_far = score + site.score[split]


@njit(cache=True)
def _close_exons(
    nodes: np.ndarray,
    frontier: Frontier,
    rules: Rules,
    site: np.record,
    around: np.ndarray,
    scores: np.ndarray,
    sources: np.ndarray,
) -> None:
    """The best exon that ends at the site, for each split."""
    ends_in_stop = rules.is_stop[site.strand, _codon(around, 0)]
    is_right_end = site.kind == GENE_RIGHT
    first_lane = 6 * site.strand
    for turn in range(frontier.counts[1] - 6, frontier.counts[0]):
        is_old = turn < frontier.counts[1]
        index = frontier.old[first_lane + frontier.counts[1] - turn - 1] if is_old else turn
        if index == NO_NODE:
            continue
        node = nodes[index]
        if not first_lane <= node.lane < first_lane + 6 or not is_open(node, frontier):
            continue
        frame = node.lane % 6 // 2
        split = (site.position - frame) % 3
        has_stop = split == 0 and ends_in_stop and node.clear_from <= site.position - 3
        if has_stop and not (is_right_end and site.strand == 0):
            continue
        is_left_end = node.lane % 2 == 0
        if is_left_end == is_right_end:
            kind = SINGLE if is_left_end else INTERNAL
        else:
            kind = INITIAL if is_left_end == (site.strand == 0) else TERMINAL
        score = node.score + site.sums[frame] + _length_score(rules, kind, node, site)
        if score > scores[split]:
            scores[split], sources[split] = score, index


@njit(cache=True)
def _close_introns(
    nodes: np.ndarray,
    frontier: Frontier,
    rules: Rules,
    site: np.record,
    around: np.ndarray,
    scores: np.ndarray,
    sources: np.ndarray,
) -> None:
    """The best intron that ends at the site and joins no stop codon, for each split."""
    first_lane = EXON_LANES + PIECES * site.strand
    for turn in range(frontier.counts[1] - PIECES, frontier.counts[0]):
        is_old = turn < frontier.counts[1]
        index = frontier.old[first_lane + frontier.counts[1] - turn - 1] if is_old else turn
        if index == NO_NODE:
            continue
        node = nodes[index]
        piece, split = node.lane - first_lane, 0
        if not 0 <= piece < PIECES:
            continue
        if piece >= 5:
            split, codon = 2, 25 * ((piece - 5) // 4) + 5 * ((piece - 5) % 4) + around[FLANK]
        elif piece >= 1:
            split, codon = 1, 25 * (piece - 1) + 5 * around[FLANK] + around[FLANK + 1]
        if split and rules.is_stop[site.strand, codon]:
            continue
        score = node.score + site.sums[3] + _length_score(rules, INTRON, node, site)
        if score > scores[split]:
            scores[split], sources[split] = score, index


@njit(cache=True)
def _length_score(rules: Rules, kind: int, node: np.record, site: np.record) -> float:
    length, horizon = site.position - node.position, rules.lengths.shape[1] - 1
    if length >= 3 and (node.is_cut or site.kind == STRETCH_END):
        length = max(length, rules.typical[kind])
    beyond = max(length - horizon, 0)
    return rules.lengths[kind, length - beyond] - beyond * rules.slopes[int(kind == INTRON)]


@njit(cache=True)
def _piece(around: np.ndarray, split: int) -> int:
    """N counts as G here: no stop codon begins with either, or has one after its T."""
    last, before = around[FLANK - 1], around[FLANK - 2]
    if split == 0:
        return 0
    if split == 1:
        return 1 + (last if last < 4 else _G)
    return 5 + (4 * before + last if max(before, last) < 4 else 5 * _G)


@njit(cache=True)
def _add(
    nodes: np.ndarray,
    frontier: Frontier,
    site: np.record,
    lane: int,
    split: int,
    previous: int,
    score: float,
) -> None:
    node = nodes[frontier.counts[0]]
    frontier.counts[0] += 1
    node.position, node.lane, node.previous = site.position, lane, previous
    begins_with_stop = site.kind == GENE_LEFT and site.strand == 1
    node.clear_from = site.position + (3 if begins_with_stop else 0)
    node.is_cut = site.kind in (STRETCH_START, STRETCH_END)
    node.score, node.logit = score + site.score[split], site.logit[split]
    if lane != GENE_END:
        node.score -= site.sums[lane % 6 // 2 if lane < EXON_LANES else 3]


@njit(cache=True)
def _follow_on(nodes: np.ndarray, frontier: Frontier, overlap: int, gain: float) -> None:
    """Let the genes that began within `overlap` of the gene that just ended come after it."""
    ended = frontier.counts[0] - 1
    for index in range(ended - 1, frontier.counts[1] - 1, -1):
        node = nodes[index]
        if nodes[ended].position - node.position > overlap:
            break
        if node.lane < EXON_LANES and node.lane % 2 == 0:
            node.score, node.previous = node.score + gain, ended


@njit(cache=True)
def settle(nodes: np.ndarray, frontier: Frontier) -> np.ndarray:
    """Return the whole genes that every open path shares, and drop the nodes that none needs."""
    count, young = frontier.counts
    paths = np.zeros(count, np.int64)  # how many open paths go through each node
    paths[young:] = 1
    for lane, index in enumerate(frontier.old):
        if index != NO_NODE and (lane == GENE_END or is_open(nodes[index], frontier)):
            paths[index] = 1
        else:
            frontier.old[lane] = NO_NODE
    total, shared = paths.sum(), NO_NODE
    # A node comes after its previous one, unless that is a gene's end that it overlaps.
    for index in np.flatnonzero(paths):
        above = nodes[index].previous
        while above != NO_NODE:
            paths[above] += 1
            above = nodes[above].previous
    for index in range(count):
        if paths[index] == total and nodes[index].lane == GENE_END:
            shared = index
    settled = trace(nodes, shared)
    if shared != NO_NODE:
        above, nodes[shared].previous = nodes[shared].previous, NO_NODE
        while above != NO_NODE:
            paths[above], above = 0, nodes[above].previous
    _compact(nodes, frontier, paths > 0)
    return settled


@njit(cache=True)
def trace(nodes: np.ndarray, last: int) -> np.ndarray:
    """The nodes of a path, from its start."""
    indices = []
    while last != NO_NODE:
        indices.append(last)
        last = nodes[last].previous
    return nodes[np.array(indices[::-1], dtype=np.int64)]


@njit(cache=True)
def _compact(nodes: np.ndarray, frontier: Frontier, is_kept: np.ndarray) -> None:
    moved = np.append(np.cumsum(is_kept) - 1, NO_NODE)  # The last entry is for NO_NODE itself.
    for index in np.flatnonzero(is_kept):
        nodes[moved[index]] = nodes[index]
        nodes[moved[index]].previous = moved[nodes[moved[index]].previous]
    frontier.old[:] = moved[frontier.old]
    frontier.counts[:] = is_kept.sum(), is_kept[: frontier.counts[1]].sum()
