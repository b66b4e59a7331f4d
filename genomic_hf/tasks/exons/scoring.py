"""Call exons along a stream of tracks, and count how they compare with the annotation."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass
from itertools import groupby

from genomic_hf.data.windows import Tile
from genomic_hf.genome import intervals as iv
from genomic_hf.genome.genome import Genome, Span
from genomic_hf.genome.labels import LabelledGenome
from genomic_hf.inference.histogram import mcc
from genomic_hf.tasks.exons.decoder import Decoder, ExonCaller, Track


def called_exons(
    pieces: Iterable[tuple[Tile, Track]],
    genomes: list[Genome],
    threshold: float,
    decoders: Sequence[Decoder | None],
) -> Iterator[tuple[Span, list[iv.Intervals]]]:
    """Each span, with the exons that each decoder finds in it."""
    for span, its_pieces in groupby(pieces, lambda piece: piece[0].span):
        genome = genomes[span.genome]
        callers = [ExonCaller(genome, span.sequence, threshold, decoder) for decoder in decoders]
        for tile, track in its_pieces:
            for caller in callers:
                caller.feed(tile.start, track)
        yield span, [caller.finish() for caller in callers]


@dataclass
class ExonTally:
    bases: int = 0
    true_bases: int = 0
    called_bases: int = 0
    shared_bases: int = 0
    true_exons: int = 0
    called_exons: int = 0
    exact_exons: int = 0

    @classmethod
    def of(cls, called: iv.Intervals, labelled: LabelledGenome, span: Span) -> ExonTally:
        tally = cls(labelled.genome.known_bases(span))
        parts = labelled.genome.known_parts(called, span.start, span.end)
        for truth, found in zip(labelled.known_exons(span), parts, strict=True):
            tally.true_bases += iv.total(truth)
            tally.called_bases += iv.total(found)
            tally.shared_bases += int(iv.covered(truth, found).sum())
            tally.true_exons += len(truth)
            tally.called_exons += len(found)
            tally.exact_exons += iv.count_equal(truth, found)
        return tally

    def __add__(self, other: ExonTally) -> ExonTally:
        return ExonTally(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def scores(self) -> dict[str, float]:
        false, negatives = self.called_bases - self.shared_bases, self.bases - self.true_bases
        return {
            "mcc": float(mcc(self.shared_bases, false, self.true_bases, negatives)),
            "exon_f1": 2 * self.exact_exons / max(self.true_exons + self.called_exons, 1),
        }
