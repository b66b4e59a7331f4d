"""What `predict` and `evaluate` read for any task that runs along a genome."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from genomic_hf.common.errors import InputError
from genomic_hf.common.options import EvaluateOptions, PredictOptions
from genomic_hf.common.ranks import note_once
from genomic_hf.data.corpus import Regions, annotated_genomes, named_spans
from genomic_hf.data.splits import describe_spans
from genomic_hf.genome import intervals as iv
from genomic_hf.genome.genome import Genome, Span
from genomic_hf.genome.labels import EXAMPLE_FASTA
from genomic_hf.genome.names import NameMatcher
from genomic_hf.genome.tracks import read_regions


def spans_to_predict(options: PredictOptions) -> tuple[Genome, list[Span]]:
    """Sorted by name, as browsers and bedtools want their files."""
    _refuse_table(options)
    if options.regions and options.chromosomes:
        raise InputError("Give either --regions or --chromosomes.")
    genome = Genome.from_fasta(options.fasta or EXAMPLE_FASTA)
    matcher, regions = NameMatcher(genome, options.aliases), options.regions or options.chromosomes
    if regions:
        spans = read_regions(regions, matcher)
    else:
        spans = [genome.whole(sequence) for sequence in range(len(genome.names))]
    if not any(map(genome.known_bases, spans)):
        raise InputError("The regions hold only N.")
    note_once(*matcher.take_notes())
    if not options.fasta:
        note_once("No --fasta was given, so this is the example.")
    return genome, sorted(spans, key=lambda span: (genome.names[span.sequence], span.start))


def regions_to_evaluate(options: EvaluateOptions) -> Regions:
    _refuse_table(options)
    corpus = annotated_genomes(options)
    if options.chromosomes:
        spans = named_spans(corpus, options.chromosomes)
    else:
        spans = [span for index, each in enumerate(corpus.genomes) for span in each.spans(index)]
    corpus.splits = {"test": spans}
    if not any(corpus.genomes[span.genome].genome.known_bases(span) for span in spans):
        raise InputError("The sequences to score hold only N.")
    note_once(*corpus.summary())
    return corpus.regions("test")


def leak_warnings(training: dict[str, Any], test: Regions) -> list[str]:
    """Sequences are compared by content, so a new name or file does not hide one."""
    warnings = []
    for split, use in (("train", "training"), ("validation", "choosing the model and threshold")):
        seen = defaultdict(list)
        for entry in training.get("content", {}).get(split, "").split():
            digest, start, end = entry.split(":")
            seen[digest].append((int(start), int(end)))
        leaked = [
            span
            for span, (digest, start, end) in zip(test.spans, test.content(), strict=True)
            if digest in seen and len(iv.clip(iv.merge(iv.as_intervals(seen[digest])), start, end))
        ]
        if leaked:
            names = describe_spans(leaked, test.genomes)
            warnings.append(f"Warning: {names} was used in {use}, so these scores are too high.")
    return warnings


def _refuse_table(options: PredictOptions | EvaluateOptions) -> None:
    if options.table or options.sequence_column or getattr(options, "label_column", None):
        raise InputError("This model runs along a genome, so it takes --fasta, not a table.")
