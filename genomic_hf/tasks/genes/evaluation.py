"""Score a set of genes, ours or another tool's, and draw some beside the reference."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from genomic_hf.common.errors import InputError
from genomic_hf.common.scores import score_rows, score_table
from genomic_hf.data.corpus import Regions
from genomic_hf.data.splits import describe_spans
from genomic_hf.genome.genome import Span
from genomic_hf.inference import charts
from genomic_hf.inference.report import Outcome
from genomic_hf.tasks.genes.code import Gene
from genomic_hf.tasks.genes.finder import GeneFinder
from genomic_hf.tasks.genes.reference import Locus, within
from genomic_hf.tasks.genes.scoring import ERRORS, SCORES, Isoforms, count_errors, scores_of, tally

_VIEWS = 6
BySequence = dict[tuple[int, int], list[Isoforms]]  # by genome and sequence


def by_sequence(regions: Regions, loci: dict[str, list[Locus]]) -> BySequence:
    """The genes that lie whole within the regions."""
    found = defaultdict(list)
    for index, labelled in enumerate(regions.genomes):
        for locus in within(loci[labelled.name], [s for s in regions.spans if s.genome == index]):
            found[index, locus.sequence].append(locus.isoforms)
    return found


def reference_genes(regions: Regions, loci: dict[str, list[Locus]], name: str) -> BySequence:
    if not (found := by_sequence(regions, loci)):
        where = describe_spans(regions.spans, regions.genomes)
        raise InputError(f"The {name} ({where}) holds no whole coding gene. Give it more sequence.")
    return found


def found_genes(finder: GeneFinder, regions: Regions) -> BySequence:
    genomes, found = [labelled.genome for labelled in regions.genomes], defaultdict(list)
    for span, gene in finder.events(genomes, regions.spans, "Testing"):
        if isinstance(gene, Gene) and span.start <= gene.start and gene.end <= span.end:
            found[span[:2]].append([gene])
    return found


def compare(predicted: BySequence, reference: BySequence, test: Regions) -> Outcome:
    per_sequence, by_genome = {}, defaultdict[str, Counter[str]](Counter)
    for genome, sequence in dict.fromkeys(span[:2] for span in test.spans):
        pair = predicted.get((genome, sequence), []), reference.get((genome, sequence), [])
        counts, labelled = tally(*pair) + count_errors(*pair), test.genomes[genome]
        name = describe_spans([labelled.genome.whole(sequence, genome)], test.genomes)
        per_sequence[name] = scores_of(counts)
        by_genome[labelled.name] += counts
    overall = sum(by_genome.values(), Counter())
    scores, errors = scores_of(overall), {name: overall[name] for name in ERRORS}
    per_genome = {name: scores_of(counts) for name, counts in by_genome.items()}
    results = {f"test_{name}": value for name, value in scores.items()}
    results |= {"errors": errors, "per_genome": per_genome, "per_sequence": per_sequence}
    report = {
        "scores": scores,
        "names": list(SCORES),
        "errors": errors,
        "per_genome": list(per_genome.items()) if len(per_genome) > 1 else [],
        "per_sequence": sorted(per_sequence.items(), key=lambda row: -row[1]["reference_genes"]),
        "charts": [],
        "pictures": _pictures(predicted, reference, test),
    }
    lines = [
        f"Test on {describe_spans(test.spans, test.genomes)}, with {scores['reference_genes']:,} "
        f"reference genes and {scores['predicted_genes']:,} predicted:",
        *score_table(score_rows(results), SCORES),
        "Errors: "
        + ", ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in errors.items())
        + ".",
    ]
    return Outcome(results, lines, report)


def _pictures(predicted: BySequence, reference: BySequence, test: Regions) -> list[dict[str, Any]]:
    """Around evenly spaced reference genes, so as not to flatter."""
    every = [(place, genes[0]) for place in sorted(reference) for genes in reference[place]]
    pictures = []
    for index in np.unique((np.arange(0.5, _VIEWS) * len(every) / _VIEWS).astype(int)):
        (genome, sequence), gene = every[index]
        whole, margin = test.genomes[genome].genome.whole(sequence, genome), gene.end - gene.start
        start, end = gene.start - max(margin // 4, 300), gene.end + max(margin // 4, 300)
        span = whole._replace(start=max(start, whole.start), end=min(end, whole.end))
        theirs, ours = (
            [g for g in genes.get((genome, sequence), []) if g[0].start < end and g[0].end > start]
            for genes in (reference, predicted)
        )
        called = {gene[:2] for isoforms in ours for gene in isoforms}
        # The isoform that was predicted is the one to show.
        shown = [next((g for g in isoforms if g[:2] in called), isoforms[0]) for isoforms in theirs]
        exact = {(gene.strand, exon) for gene in shown for exon in gene.exons}
        pictures.append(
            {
                "title": f"{describe_spans([span], test.genomes)} ({span.length:,} bases)",
                "reference": [_drawn(gene, span, set()) for gene in shown],
                "predicted": [_drawn(isoforms[0], span, exact) for isoforms in ours],
            }
        )
    return pictures


def _drawn(gene: Gene, span: Span, exact: set) -> dict[str, Any]:
    def boxes(intervals: Any) -> charts.Points:
        return charts.boxes(np.array(intervals).reshape(-1, 2), span.start, span.end)

    return {
        "strand": gene.strand,
        "extent": boxes([(gene.start, gene.end)]),
        "exact": boxes([exon for exon in gene.exons if (gene.strand, exon) in exact]),
        "others": boxes([exon for exon in gene.exons if (gene.strand, exon) not in exact]),
    }
