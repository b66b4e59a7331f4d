"""`datasets` splits of windows. Arrow holds their coordinates; bases are read when asked for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from datasets import Dataset, DatasetDict

from genomic_hf.data.corpus import Corpus, Regions, training_corpus
from genomic_hf.data.windows import training_windows
from genomic_hf.errors import InputError
from genomic_hf.files import digest
from genomic_hf.genome import intervals as iv
from genomic_hf.genome.genome import N, Span, reverse_complement
from genomic_hf.genome.labels import UNLABELLED, LabelledGenome
from genomic_hf.options import DataOptions
from genomic_hf.ranks import note_once

DEFAULT_WINDOW = 1024


def load_exon_dataset(fasta: Any = None, annotation: Any = None, **options: Any) -> DatasetDict:
    """`train`, `validation` and `test` windows, from the example data if no files are given.

    Options are the data flags of `genomic-hf train`. A row has `input_ids`, `labels` (1 for exon,
    0 for other, -100 for N), and its `genome`, `sequence`, `start` and `end` (0-based, half-open).
    """
    data = DataOptions(fasta=fasta, annotation=annotation, **options)
    corpus = training_corpus(data)
    note_once(*corpus.summary())
    return window_datasets(corpus, data.window or DEFAULT_WINDOW)


@dataclass
class WindowReader:
    corpus: Corpus
    window: int

    def __call__(self, rows: dict[str, list]) -> dict[str, list]:
        if not {"genome", "position", "start", "end"} <= rows.keys():
            return rows
        examples = [self.example(rows, index) for index in range(len(rows["start"]))]
        return rows | {
            name: [torch.from_numpy(example[column].astype(np.int64)) for example in examples]
            for column, name in enumerate(("input_ids", "labels"))
        }

    def example(self, rows: dict[str, list], index: int) -> tuple[np.ndarray, np.ndarray]:
        labelled, start = self.corpus.genomes[rows["genome"][index]], rows["position"][index]
        end = start + rows["end"][index] - rows["start"][index]
        bases = labelled.genome.fetch(start, end)
        if "reverse" not in rows:
            return bases, labelled.labels(start, end)
        bases = reverse_complement(bases) if rows["reverse"][index] else bases
        return bases, np.where(bases == N, UNLABELLED, bases.astype(np.int64))


def window_datasets(corpus: Corpus, window: int, next_base: bool = False) -> DatasetDict:
    """With `next_base`, the labels are the bases, and training windows come on both strands."""
    splits = {}
    for split, spans in corpus.splits.items():
        table = pa.concat_tables(
            _window_table(labelled, index, [s for s in spans if s.genome == index], window)
            for index, labelled in enumerate(corpus.genomes)
        )
        if not len(table):
            raise InputError(f"The {split} split holds only N.")
        if next_base:
            table = pa.concat_tables(
                table.append_column("reverse", pa.repeat(strand, len(table)))
                for strand in ((False, True) if split == "train" else (False,))
            )
        key = digest(corpus.regions(split).statistics()["fingerprint"], window, next_base)
        splits[split] = with_reader(Dataset(table, fingerprint=key), WindowReader(corpus, window))
    return DatasetDict(splits)


def with_reader(dataset: Dataset, reader: Any) -> Dataset:
    """Keep our fingerprint: the library's would hash the reader, with its paths on this machine."""
    fingerprint = dataset._fingerprint
    dataset.set_transform(reader)
    dataset._fingerprint = fingerprint
    return dataset


def reader_of(dataset: Any) -> Any:
    """The reader behind one of our datasets, or None for anyone else's."""
    reader = (
        dataset.format["format_kwargs"].get("transform") if isinstance(dataset, Dataset) else None
    )
    return reader if hasattr(reader, "corpus") else None


def regions_of(dataset: Any) -> Regions | None:
    """What the rows of one of our datasets cover, after any selection that the user made."""
    if (reader := reader_of(dataset)) is None:
        return None
    rows, spans = dataset.with_format("arrow")[:], []
    genome, first, start, end = (rows[c].to_numpy() for c in ("genome", "position", "start", "end"))
    for index, labelled in enumerate(reader.corpus.genomes):
        ranges = np.stack([first, first + end - start], axis=1)[genome == index]
        sequence = labelled.genome.offsets.searchsorted(ranges[:, :1], "right") - 1
        # Shifted by their sequence's index, the ends of two sequences no longer touch.
        merged = iv.merge(ranges + sequence)
        starts = labelled.genome.offsets + np.arange(len(labelled.genome.offsets))
        owners = (starts.searchsorted(merged[:, 0], "right") - 1).tolist()
        spans += [
            Span(index, s, a - s, b - s) for s, (a, b) in zip(owners, merged.tolist(), strict=True)
        ]
    return Regions(reader.corpus.genomes, spans)


def _window_table(labelled: LabelledGenome, index: int, spans: list, window: int) -> pa.Table:
    genome = labelled.genome
    windows = training_windows(genome, spans, window)
    known = windows[:, 2] - windows[:, 1] - iv.covered(genome.unknown, windows[:, 1:])
    windows, known = windows[known > 0], known[known > 0]
    positives, offsets = iv.covered(labelled.exons, windows[:, 1:]), genome.offsets[windows[:, 0]]
    return pa.table(
        {
            "genome": np.full(len(windows), index),
            "sequence": pa.array(genome.names).take(windows[:, 0]),
            "start": windows[:, 1] - offsets,
            "end": windows[:, 2] - offsets,
            "position": windows[:, 1],
            "positives": positives,
            "negatives": known - positives,
        }
    )
