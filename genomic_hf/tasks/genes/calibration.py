"""Fit the decoder: its priors on the training annotation, and its weights on validation data."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from itertools import groupby

from genomic_hf.data.corpus import Regions
from genomic_hf.data.windows import sample_spans
from genomic_hf.tasks.genes.decoder import Decoder, Weights, blocks_of
from genomic_hf.tasks.genes.finder import GeneFinder
from genomic_hf.tasks.genes.priors import Priors, noncoding_sample
from genomic_hf.tasks.genes.reference import Locus, within
from genomic_hf.tasks.genes.scoring import scores_of, tally

_SAMPLE_BLOCK = 500_000
_BONUSES, _FACTORS = (
    ("intron_bonus", "gene_bonus"),
    ("coding_bonus", "codon_usage", "lengths", "network"),
)
_STEPS, _MOST_MOVES = (1.0, 1.0, 0.5), 4
_FEWEST_GENES = 5


def fit_priors(train: Regions, loci: dict[str, list[Locus]]) -> Priors:
    genes, others = [], []
    for index, labelled in enumerate(train.genomes):
        if spans := [span for span in train.spans if span.genome == index]:
            found = (locus.labelled for locus in within(loci[labelled.name], spans))
            genes += [(labelled.genome, gene) for gene in found if gene]
            others += noncoding_sample(labelled.genome, labelled.exons, spans)
    return Priors.fit(genes, others)


def fit_weights(
    finder: GeneFinder, validation: Regions, loci: dict[str, list[Locus]], most_bases: int
) -> Weights:
    """Coordinate ascent on exon F1 plus gene F1. A move must gain more than one gene's worth."""
    genomes, cases = [labelled.genome for labelled in validation.genomes], []
    spans = sample_spans(validation.spans, most_bases, _SAMPLE_BLOCK)
    for span, pieces in groupby(finder.pieces(genomes, spans, "Calibrating"), lambda p: p[0].span):
        its_loci = within(loci[validation.genomes[span.genome].name], [span])
        cases.append(
            (list(blocks_of(genomes[span.genome], pieces)), [x.isoforms for x in its_loci])
        )
    best, count = Weights(), sum(len(reference) for _, reference in cases)
    if count < _FEWEST_GENES:
        return best

    def quality(weights: Weights) -> float:
        counts: Counter[str] = Counter()
        decoder = Decoder(finder.settings.priors, weights)
        for blocks, reference in cases:
            genes = [gene for block in blocks for gene in decoder.feed(block)]
            counts += tally([[gene] for gene in genes if not any(gene.cut)], reference)
        scores = scores_of(counts)
        return scores["cds_exon_f1"] + scores["gene_f1"]

    highest = quality(best)
    for step in _STEPS:
        for name in (*_BONUSES, *_FACTORS):
            tried = [
                _moved(best, name, step * turns) for turns in range(-_MOST_MOVES, _MOST_MOVES + 1)
            ]
            values = [quality(weights) for weights in tried]
            # Scores on a few hundred genes are jagged, so neighbours have a say.
            smooth = [
                (a + 2 * b + c) / 4 for a, b, c in zip(values, values[1:], values[2:], strict=False)
            ]
            top = max(range(len(smooth)), key=smooth.__getitem__)
            if smooth[top] > smooth[_MOST_MOVES - 1] + 1 / count and values[top + 1] > highest:
                best, highest = tried[top + 1], values[top + 1]
    return best


def _moved(weights: Weights, name: str, step: float) -> Weights:
    value = getattr(weights, name)
    return replace(
        weights, **{name: round(value + step if name in _BONUSES else value * 1.4**step, 5)}
    )
