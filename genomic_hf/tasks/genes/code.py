"""The standard genetic code, and genes as chains of coding exons."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from genomic_hf.genome.genome import Genome, reverse_complement

_AMINO_ACIDS = "KNKNTTTTRSRSIIMIQHQHPPPPRRRRLLLLEDEDAAAAGGGGVVVV*Y*YSSSS*CWCLFLF"  # AAA, AAC, ...
_CODES = np.full(256, 4, dtype=np.uint8)
_CODES[list(b"ACGT")] = range(4)

Bases = NDArray[np.uint8]
Chain = tuple[tuple[int, int], ...]


class Gene(NamedTuple):
    """Exons are positions in the genome, left to right, and the stop codon is part of them."""

    strand: int  # 0 for plus, 1 for minus
    exons: Chain
    phase: int = 0  # bases to skip at the 5' end
    cut: tuple[bool, bool] = (False, False)  # whether its left and its right end are missing
    score: float = 1.0

    @property
    def start(self) -> int:
        return self.exons[0][0]

    @property
    def end(self) -> int:
        return self.exons[-1][1]

    @property
    def length(self) -> int:
        return sum(end - start for start, end in self.exons)

    @property
    def introns(self) -> Chain:
        return tuple((a[1], b[0]) for a, b in zip(self.exons, self.exons[1:], strict=False))

    def bases(self, genome: Genome) -> Bases:
        """From 5' to 3'."""
        joined = np.concatenate([genome.fetch(*exon) for exon in self.exons])
        return reverse_complement(joined) if self.strand else joined


def as_codes(bases: Bases) -> Bases:
    """A, C, G, T and N as 0 to 4."""
    return _CODES[bases]


def _codon_table() -> Bases:
    """A codon with an N has a meaning if all that it could be agree."""
    known = np.frombuffer(_AMINO_ACIDS.encode(), np.uint8).reshape(4, 4, 4)
    table = []
    for codon in product(range(5), repeat=3):
        meanings = np.unique(known[tuple(slice(4) if code == 4 else code for code in codon)])
        table.append(meanings[0] if len(meanings) == 1 else ord("X"))
    return np.array(table, dtype=np.uint8)


_TABLE = _codon_table()
_IS_STOP = np.equal(_TABLE, ord("*")).reshape(5, 5, 5)
_COMPLEMENT = [3, 2, 1, 0, 4]
# By strand, and codon read left to right as three digits to the base of 5.
IS_STOP = np.stack([_IS_STOP, _IS_STOP[np.ix_(*[_COMPLEMENT] * 3)].T]).reshape(2, 125)


def translate(bases: Bases) -> str:
    """A stop is `*`. Bases left over at the end are dropped."""
    codons = as_codes(bases[: len(bases) // 3 * 3]).reshape(-1, 3)
    return _TABLE[codons @ np.array([25, 5, 1])].tobytes().decode()
