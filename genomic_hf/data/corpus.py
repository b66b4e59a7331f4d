"""From the data flags to labelled genomes, their splits, and a summary to show the user."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from genomic_hf.common.errors import InputError
from genomic_hf.common.files import digest
from genomic_hf.common.options import AnnotatedGenomeOptions, DataOptions, SplitOptions
from genomic_hf.data.overlap import KmerSample
from genomic_hf.data.split_checks import balance_notes, sharing_notes, unannotated_notes
from genomic_hf.data.splits import Splits, complete_splits, describe_spans
from genomic_hf.genome import intervals as iv
from genomic_hf.genome.genome import Span
from genomic_hf.genome.labels import (
    EXAMPLE_ANNOTATION,
    EXAMPLE_FASTA,
    LabelledGenome,
    label_genome,
    unlabelled_genome,
)
from genomic_hf.genome.names import NameMatcher, merge_spans
from genomic_hf.genome.sheet import read_sheet

_EXAMPLE_NOTE = "Using the example data: five slices of Arabidopsis thaliana chromosome 1."


class Regions(NamedTuple):
    genomes: list[LabelledGenome]
    spans: list[Span]

    def content(self) -> list[tuple[str, int, int]]:
        """The spans named by what they hold, not by file or sequence name."""
        genomes = [self.genomes[span.genome].genome for span in self.spans]
        return [
            (g.digests[s.sequence], *g.local(s)) for g, s in zip(genomes, self.spans, strict=True)
        ]

    def statistics(self) -> dict[str, Any]:
        spans = self.spans
        exonic = unknown = 0
        hasher = xxhash.xxh3_128()
        for index, labelled in enumerate(self.genomes):
            ranges = iv.as_intervals([span[2:] for span in spans if span.genome == index])
            exonic += int(labelled.count_exonic(ranges).sum())
            unknown += iv.total(ranges) - int(labelled.genome.count_known(ranges).sum())
        for span in spans:
            for exons in self.genomes[span.genome].known_exons(span):
                hasher.update((exons - span.start).tobytes())
        return {
            "sequences": len({span[:2] for span in spans}),
            "names": describe_spans(spans, self.genomes),
            "bases": sum(span.length for span in spans),
            "exonic": exonic,
            "unknown": unknown,
            "fingerprint": digest(self.content(), hasher.hexdigest()),
        }


@dataclass
class Corpus:
    genomes: list[LabelledGenome]
    splits: Splits
    notes: list[str] = field(default_factory=list)
    _statistics: dict[str, dict[str, Any]] = field(default_factory=dict)

    def regions(self, split: str) -> Regions:
        return Regions(self.genomes, self.splits[split])

    def statistics(self, split: str) -> dict[str, Any]:
        if split not in self._statistics:
            self._statistics[split] = self.regions(split).statistics()
        return self._statistics[split]

    def summary(self) -> list[str]:
        lines = [f"{'split':<11}{'sequences':>10}{'bases':>15}{'exonic':>8}{'N':>8}  names"]
        for split in self.splits:
            row = self.statistics(split)
            share = row["exonic"] / max(row["bases"] - row["unknown"], 1)
            lines.append(
                f"{split:<11}{row['sequences']:>10,}{row['bases']:>15,}"
                f"{f'{share:.1%}' if row['exonic'] else '-':>8}"
                f"{row['unknown'] / row['bases']:>8.1%}  {row['names']}"
            )
        return [*self.notes, *lines]

    def check_both_classes(self) -> None:
        for split in self.splits:
            row = self.statistics(split)
            if row["exonic"] in (0, row["bases"] - row["unknown"]):
                raise InputError(
                    f"The {split} split ({row['names']}) has only one class: "
                    f"{'every' if row['exonic'] else 'no'} base is exonic. Choose other sequences."
                )


def training_corpus(options: DataOptions) -> Corpus:
    corpus = annotated_genomes(options)
    _split(corpus, options)
    corpus.check_both_classes()
    spans = [span for spans in corpus.splits.values() for span in spans]
    corpus.notes += unannotated_notes(spans, corpus.genomes)
    corpus.notes += balance_notes({split: corpus.statistics(split) for split in corpus.splits})
    return corpus


def language_corpus(options: SplitOptions) -> Corpus:
    genome = unlabelled_genome(options.fasta or EXAMPLE_FASTA, options.aliases)
    corpus = Corpus([genome], {}, [] if options.fasta else [_EXAMPLE_NOTE])
    _split(corpus, options)
    return corpus


def annotated_genomes(options: AnnotatedGenomeOptions) -> Corpus:
    """The genomes, with only those splits that a sheet names."""
    checks: dict[str, Any] = {
        "feature": options.feature,
        "skip_assembly_check": options.skip_assembly_check,
    }
    if options.genomes is None:
        if (options.fasta is None) != (options.annotation is None):
            raise InputError("--fasta and --annotation go together; give both.")
        files = options.fasta or EXAMPLE_FASTA, options.annotation or EXAMPLE_ANNOTATION
        genome = label_genome(*files, aliases=options.aliases, **checks)
        return Corpus([genome], {}, ([] if options.fasta else [_EXAMPLE_NOTE]) + genome.notes)
    if options.fasta or options.annotation:
        raise InputError("Give either --genomes, or --fasta and --annotation.")
    corpus = Corpus([], {})
    for index, row in enumerate(read_sheet(Path(options.genomes).expanduser())):
        aliases = row.aliases or options.aliases
        genome = label_genome(row.fasta, row.annotation, aliases=aliases, name=row.name, **checks)
        corpus.genomes.append(genome)
        corpus.notes += [f"{row.name}: {text}" for text in genome.notes]
        if row.split in ("validation", "test"):
            corpus.splits.setdefault(row.split, []).extend(genome.spans(index))
    return corpus


def named_spans(corpus: Corpus, names: Any) -> list[Span]:
    if len(corpus.genomes) > 1:
        raise InputError("With several genomes, use the sheet's split column, not chromosomes.")
    labelled = corpus.genomes[0]
    matcher, usable = NameMatcher(labelled.genome, labelled.aliases), set(labelled.usable)
    spans = merge_spans(matcher.spans(names))
    corpus.notes += matcher.take_notes()
    if bare := [span for span in spans if span.sequence not in usable]:
        listed = describe_spans(bare, corpus.genomes)
        if len(bare) == len(spans):
            raise InputError(f"{listed} has no annotation, so it cannot be trained on or scored.")
        corpus.notes.append(f"Left out {listed}, though named: it has no annotation.")
    return [span for span in spans if span.sequence in usable]


def _split(corpus: Corpus, options: SplitOptions) -> None:
    flags = {
        "train": options.chromosomes,
        "validation": options.eval_chromosomes,
        "test": options.test_chromosomes,
    }
    named = {name: named_spans(corpus, flag) for name, flag in flags.items() if flag is not None}
    kmers = KmerSample([labelled.genome for labelled in corpus.genomes])
    corpus.splits, notes = complete_splits(corpus.splits | named, corpus.genomes, kmers)
    corpus.notes += [*notes, *sharing_notes(corpus.splits, kmers)]
