"""The example table: pieces of the example genome that lie within an exon, or outside all."""

from __future__ import annotations

import numpy as np

from genomic_hf.genome import intervals as iv
from genomic_hf.genome.labels import EXAMPLE_ANNOTATION, EXAMPLE_FASTA, label_genome
from genomic_hf.tasks.sequences.table import Table

_ROWS_A_CLASS, _LENGTHS = 1500, (100, 300)


def example_table() -> Table:
    labelled = label_genome(EXAMPLE_FASTA, EXAMPLE_ANNOTATION)
    genome, generator = labelled.genome, np.random.default_rng(0)
    others = iv.complement(labelled.exons, 0, int(genome.offsets[-1]))
    sequences, labels = [], []
    for label, stretches in (("exon", labelled.exons), ("other", others)):
        long_enough = stretches[stretches[:, 1] - stretches[:, 0] >= _LENGTHS[1]]
        for start, end in generator.permutation(long_enough)[:_ROWS_A_CLASS]:
            length = generator.integers(*_LENGTHS)
            first = generator.integers(start, end - length)
            sequences.append(genome.fetch(first, first + length).tobytes().decode())
            labels.append(label)
    return Table("the example table", ["sequence", "label"], [sequences, labels])
