"""Predicted genes against the reference: exact coding exons, exact genes, and kinds of error."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

from genomic_hf.tasks.genes.code import Gene

SCORES = tuple(
    f"{what}_{score}" for what in ("cds_exon", "gene") for score in ("f1", "precision", "recall")
)
ERRORS = ("missed", "false", "split", "fused", "wrong_start", "wrong_splice_site", "wrong_stop")
Isoforms = list[Gene]  # of one gene, the longest first


def tally(predicted: list[Isoforms], reference: list[Isoforms]) -> Counter[str]:
    """Exons are those of the longest isoforms. A gene is right if any isoform equals any other."""
    exons, chains = [], []
    for genes in (predicted, reference):
        exons.append({(gene.strand, exon) for gene, *_ in genes for exon in gene.exons})
        chains.append({gene[:2] for isoforms in genes for gene in isoforms})
    return Counter(
        predicted_exons=len(exons[0]),
        reference_exons=len(exons[1]),
        right_exons=len(exons[0] & exons[1]),
        predicted_genes=len(predicted),
        reference_genes=len(reference),
        right_genes=sum(any(gene[:2] in chains[1] for gene in each) for each in predicted),
        found_genes=sum(any(gene[:2] in chains[0] for gene in each) for each in reference),
    )


def scores_of(counts: Counter[str]) -> dict[str, Any]:
    scores = {}
    for name, what, found in (("cds_exon", "exons", "right"), ("gene", "genes", "found")):
        precision = counts[f"right_{what}"] / max(counts[f"predicted_{what}"], 1)
        recall = counts[f"{found}_{what}"] / max(counts[f"reference_{what}"], 1)
        scores[f"{name}_f1"] = 2 * precision * recall / (precision + recall or 1)
        scores |= {f"{name}_precision": precision, f"{name}_recall": recall}
    return scores | {name: counts[name] for name in ("reference_genes", "predicted_genes")}


def count_errors(predicted: list[Isoforms], reference: list[Isoforms]) -> Counter[str]:
    """False and fused count predicted genes, and the others reference genes."""
    errors: Counter[str] = Counter()
    pairs = _overlapping(predicted, reference)
    of_predicted, of_reference = defaultdict(list), defaultdict(list)
    for ours, theirs in pairs:
        of_predicted[ours].append(theirs)
        of_reference[theirs].append(ours)
    right = {
        (a, b) for a, b in pairs if {g[:2] for g in predicted[a]} & {g[:2] for g in reference[b]}
    }
    right_predicted, right_reference = {a for a, _ in right}, {b for _, b in right}
    for index in set(range(len(predicted))) - right_predicted:
        errors["false"] += not of_predicted[index]
        errors["fused"] += len(of_predicted[index]) > 1
    for index in set(range(len(reference))) - right_reference:
        calls = of_reference[index]
        if len(calls) != 1:
            errors["split" if calls else "missed"] += 1
        elif len(of_predicted[calls[0]]) == 1:
            faults = {_fault(predicted[calls[0]][0], isoform) for isoform in reference[index]}
            errors[
                next(f for f in ("wrong_start", "wrong_stop", "wrong_splice_site") if f in faults)
            ] += 1
    return errors


def _overlapping(predicted: list[Isoforms], reference: list[Isoforms]) -> set[tuple[int, int]]:
    """The pairs that share a coding base on one strand."""
    exons = sorted(
        {
            (gene.strand, *exon, side, index)
            for side, genes in enumerate((predicted, reference))
            for index, isoforms in enumerate(genes)
            for gene in isoforms
            for exon in gene.exons
        }
    )
    pairs, earlier = set(), list[tuple[int, ...]]()
    for exon in exons:
        strand, start, _, side, index = exon
        earlier = [other for other in earlier if other[0] == strand and other[2] > start]
        for *_, other_side, other in earlier:
            if other_side != side:
                pairs.add((other, index) if side else (index, other))
        earlier.append(exon)
    return pairs


def _fault(ours: Gene, theirs: Gene) -> str:
    """The ends are to blame only if the introns agree where both genes lie."""
    start, end = max(ours.start, theirs.start), min(ours.end, theirs.end)
    introns = [{i for i in g.introns if i[0] < end and i[1] > start} for g in (ours, theirs)]
    if introns[0] != introns[1]:
        return "wrong_splice_site"
    same_start = ours.end == theirs.end if ours.strand else ours.start == theirs.start
    return "wrong_stop" if same_start else "wrong_start"
