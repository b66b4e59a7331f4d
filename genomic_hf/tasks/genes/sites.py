"""From a tile's probabilities to its candidate sites, which are all that the decoder reads."""

from __future__ import annotations

import numpy as np
from numba import njit

from genomic_hf.data.windows import Tile
from genomic_hf.inference.journal import Record
from genomic_hf.tasks.genes import labels
from genomic_hf.tasks.genes.code import IS_STOP, Bases, as_codes
from genomic_hf.tasks.genes.priors import ORDER
from genomic_hf.tasks.genes.viterbi import GENE_LEFT, GENE_RIGHT, INTRON_LEFT, INTRON_RIGHT

WEAKEST = 1e-4  # the probability below which a site is no candidate
SUMS = 7  # the network's odds of coding in 3 frames and of intron; the Markov chain's in 3 frames
_MARGIN = ORDER
_FLOOR = 1e-3  # so that no one base decides
_A, _C, _G, _T = range(4)


def tile_sites(tile: Tile, bases: Bases, probabilities: np.ndarray, odds: np.ndarray) -> Record:
    """`bases` and `probabilities` are of all that the model read. Sums start at the tile's."""
    first, last = tile.start - tile.first, tile.end - tile.first
    codes = np.pad(as_codes(bases), _MARGIN, constant_values=4)[first : last + 2 * _MARGIN]
    core = np.ascontiguousarray(probabilities[first:last], dtype=np.float32)
    places, logits, sums, totals = _scan(core, codes, odds, IS_STOP, tile.start)
    in_gene = np.log(np.maximum(1 - core[[0, -1], :, labels.NONE], WEAKEST))
    return {"places": places, "logits": logits, "sums": sums, "totals": totals, "edges": in_gene}


@njit(cache=True)
def _scan(
    probabilities: np.ndarray, codes: np.ndarray, odds: np.ndarray, is_stop: np.ndarray, start: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Rows of position, strand and kind; their log odds by split; their sums; and the totals."""
    most = 3 * len(probabilities) + 8  # Even TAGTAG... has fewer sites than this.
    places, logits = np.empty((most, 3), np.int64), np.empty((most, 3), np.float32)
    sums, totals = np.empty((most, SUMS), np.float32), np.zeros((2, SUMS))
    near, count = np.empty(ORDER + 3, np.int64), 0  # on the strand: 5 before, this base, 2 after
    for index in range(len(probabilities)):
        for strand in range(2):
            for offset in range(len(near)):
                code = codes[index + _MARGIN + (offset - ORDER) * (1 - 2 * strand)]
                near[offset] = 3 - code if strand and code < 4 else code
            chances = probabilities[index, strand]
            for side in range(2):  # the boundary to the left of the base, then to its right
                if side:
                    _add_base(totals[strand], chances, near, odds, start + index, strand)
                for splits in (1, 3):
                    label = _label_at(near, is_stop, side == strand, splits == 3)
                    if label == labels.NONE or chances[label : label + splits].max() <= WEAKEST:
                        continue
                    kinds = (INTRON_LEFT, INTRON_RIGHT) if splits == 3 else (GENE_LEFT, GENE_RIGHT)
                    places[count] = start + index + side, strand, kinds[side]
                    sums[count], logits[count] = totals[strand], -np.inf
                    against = max(1 - chances[label : label + splits].sum(), WEAKEST)
                    for phase in range(splits):
                        chance = max(chances[label + phase], 1e-12)
                        logits[count, -phase % 3 if strand else phase] = np.log(chance / against)
                    count += 1
    return places[:count].copy(), logits[:count].copy(), sums[:count].copy(), totals


@njit(cache=True, inline="always")
def _label_at(near: np.ndarray, is_stop: np.ndarray, is_5_prime: bool, is_intron: bool) -> int:
    """The first label of that end of a gene or an intron, if the bases allow it here."""
    before, here, after = near[ORDER - 1], near[ORDER], near[ORDER + 1]
    if is_intron and is_5_prime:
        return labels.DONOR if here == _G and after in (_T, _C) else labels.NONE
    if is_intron:
        return labels.ACCEPTOR if before == _A and here == _G else labels.NONE
    if is_5_prime:
        return labels.START if here == _A and after == _T and near[-1] == _G else labels.NONE
    return labels.STOP if is_stop[0, 25 * near[ORDER - 2] + 5 * before + here] else labels.NONE


@njit(cache=True, inline="always")
def _add_base(
    totals: np.ndarray,
    chances: np.ndarray,
    near: np.ndarray,
    odds: np.ndarray,
    position: int,
    strand: int,
) -> None:
    scale, kmer, is_known = 1 / (chances[labels.NONE] + _FLOOR), 0, True
    for code in near[: ORDER + 1]:
        kmer, is_known = 4 * kmer + code, is_known and code < 4
    for frame in range(3):
        place = (position - frame) % 3
        place = 2 - place if strand else place
        totals[frame] += np.log((chances[labels.CODING + place] + _FLOOR) * scale)
        if is_known:
            totals[4 + frame] += odds[place, kmer]
    totals[3] += np.log((chances[labels.INTRON : labels.START].sum() + _FLOOR) * scale)
