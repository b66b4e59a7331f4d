"""`load_exon_dataset`: windows of a genome, labelled exon or not."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from datasets import DatasetDict

from genomic_hf.common.options import DataOptions, Names
from genomic_hf.common.ranks import note_once
from genomic_hf.data.corpus import training_corpus
from genomic_hf.data.window_dataset import window_datasets, with_stored_windows
from genomic_hf.genome.labels import LabelledGenome

DEFAULT_WINDOW = 1024


def exon_labels(labelled: LabelledGenome, start: int, end: int, bases: np.ndarray) -> np.ndarray:
    return labelled.labels(start, end)


def load_exon_dataset(
    fasta: str | Path | None = None,
    annotation: str | Path | None = None,
    *,
    genomes: str | Path | None = None,
    aliases: str | Path | None = None,
    feature: str = "exon",
    skip_assembly_check: bool = False,
    chromosomes: Names = None,
    eval_chromosomes: Names = None,
    test_chromosomes: Names = None,
    window: int | None = None,
) -> DatasetDict:
    """`train`, `validation` and `test` windows, from the example data if no files are given.

    A row has `input_ids`, `labels` (1 for exon, 0 for other, -100 for N), and its `genome`,
    `sequence`, `start` and `end` (0-based, half-open).

    Args:
        fasta: The genome.
        annotation: Its genes, as GTF, GFF3, GFF2 or BED.
        genomes: In place of those two, a sheet of several genomes.
        aliases: Other names of the sequences, or NCBI's assembly report.
        feature: What counts as positive: `exon` or `cds`.
        skip_assembly_check: Go on even if few introns are GT..AG.
        chromosomes: Train on these: names or `name:start-end`, as a list or with commas.
        eval_chromosomes: Validate on these; by default they are drawn by a fixed rule.
        test_chromosomes: Test on these, likewise.
        window: Bases in a row; 1,024 by default.
    """
    options = DataOptions(**locals())
    corpus = training_corpus(options)
    note_once(*corpus.summary())
    splits = window_datasets(corpus, window or DEFAULT_WINDOW, exon_labels)
    return DatasetDict({name: with_stored_windows(split) for name, split in splits.items()})
