"""An annotation's protein-coding genes, and which of their transcripts can be learnt from."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from genomic_hf.genome.genome import Genome, N, Span, reverse_complement
from genomic_hf.genome.labels import LabelledGenome
from genomic_hf.genome.transcripts import Transcript
from genomic_hf.tasks.genes.code import Gene, translate

SHORTEST_INTRON = 20


@dataclass
class Locus:
    """A gene's distinct coding chains, longest first, and what is wrong with each, if anything."""

    name: str
    sequence: int
    isoforms: list[Gene]
    faults: list[str | None]

    @property
    def longest(self) -> Gene:
        return self.isoforms[0]

    @property
    def labelled(self) -> Gene | None:
        sound = (gene for gene, fault in zip(self.isoforms, self.faults, strict=True) if not fault)
        return next(sound, None)


def read_loci(labelled: LabelledGenome) -> list[Locus]:
    """Left to right, without pseudogenes. Transcripts with no gene are one if their CDS overlap."""
    transcripts, genome = labelled.transcripts, labelled.genome
    assert transcripts is not None
    coding = np.unique(transcripts.cds[:, 0])
    coding = coding[(transcripts.sequence[coding] >= 0) & ~transcripts.is_pseudogene[coding]]
    chains = [(each, _chain(each, genome)) for each in transcripts.each(coding)]
    groups: dict[tuple, dict[Gene, Transcript]] = defaultdict(dict)
    last_unnamed: dict[tuple[int, int], tuple[int, int]] = {}  # a group's number and its end
    for number, (transcript, gene) in enumerate(sorted(chains, key=lambda pair: pair[1].start)):
        place, name = (transcript.sequence, gene.strand), transcript.gene
        if not name:
            group, end = last_unnamed.get(place, (0, 0))
            if gene.start >= end or not _share_most(gene, groups[(*place, group)]):
                group, end = number, 0
            last_unnamed[place] = group, max(end, gene.end)
        groups[(*place, name or last_unnamed[place][0])].setdefault(gene, transcript)
    loci = []
    for isoforms in groups.values():
        genes = sorted(isoforms, key=lambda gene: -gene.length)
        first = isoforms[genes[0]]
        faults = [_fault(gene, isoforms[gene], genome) for gene in genes]
        loci.append(Locus(first.gene or first.name, first.sequence, genes, faults))
    return sorted(loci, key=lambda locus: locus.longest.start)


def within(loci: list[Locus], spans: list[Span]) -> list[Locus]:
    """Those whose longest isoform lies whole in one of a genome's spans."""
    edges = np.array(sorted(span[2:] for span in spans)).reshape(-1, 2)
    starts, ends = np.array([(x.longest.start, x.longest.end) for x in loci]).reshape(-1, 2).T
    reach = np.append(edges[:, 1], -1)[edges[:, 0].searchsorted(starts, "right") - 1]
    return [loci[index] for index in np.flatnonzero(ends <= reach)]


def masking_note(loci: list[Locus]) -> str:
    faults = Counter(fault for locus in loci for fault in locus.faults if fault)
    masked = sum(locus.labelled is None for locus in loci)
    note = f"{len(loci) - masked:,} of {len(loci):,} coding genes are labelled"
    if not faults:
        return f"{note}."
    reasons = ", ".join(f"{count:,} {fault}" for fault, count in faults.most_common())
    return (
        f"{note}, and {masked:,} masked. {faults.total():,} transcripts cannot be labelled: "
        f"{reasons}."
    )


def _chain(transcript: Transcript, genome: Genome) -> Gene:
    """With its stop codon, which some files leave out."""
    whole = genome.whole(transcript.sequence)
    cds = np.minimum(transcript.cds + whole.start, whole.end)
    cds = (
        cds[cds[:, 0] < cds[:, 1]]
        if cds[0, 0] < whole.end
        else np.array([[whole.end - 1, whole.end]])
    )
    gene = Gene(int(transcript.strand < 0), tuple(map(tuple, cds.tolist())), transcript.phase)
    if (gene.length - gene.phase) % 3 or translate(gene.bases(genome)[-3:]) == "*":
        return gene
    (first, end), (start, last) = gene.exons[0], gene.exons[-1]
    if gene.strand:
        longer = gene._replace(exons=((first - 3, end), *gene.exons[1:]))
    else:
        longer = gene._replace(exons=(*gene.exons[:-1], (start, last + 3)))
    fits = whole.start <= longer.start and longer.end <= whole.end
    return longer if fits and translate(longer.bases(genome)[-3:]) == "*" else gene


def _share_most(gene: Gene, others: dict[Gene, Transcript]) -> bool:
    """Neighbours in a compact genome overlap by a few bases, and are two genes."""
    return any(
        2 * sum(max(min(b, d) - max(a, c), 0) for a, b in gene.exons for c, d in other.exons)
        > min(gene.length, other.length)
        for other in others
    )


def _fault(gene: Gene, transcript: Transcript, genome: Genome) -> str | None:
    protein = translate(gene.bases(genome))
    if not transcript.strand:
        return "with no strand"
    if gene.phase or (transcript.is_partial and protein[:1] + protein[-1:] != "M*"):
        return "partial"
    if "*" in protein[:-1]:
        return "with a stop in frame"
    if gene.length % 3 or not protein.endswith("*"):
        return "with no stop codon"
    if not protein.startswith("M"):
        return "not starting with ATG"
    for start, end in gene.introns:
        ends = np.append(genome.fetch(start, start + 2), genome.fetch(end - 2, end))
        text = (reverse_complement(ends) if gene.strand else ends).tobytes()
        if end - start < SHORTEST_INTRON or N in ends or text not in (b"GTAG", b"GCAG"):
            return "with an intron that is not GT..AG or GC..AG"
    return None
