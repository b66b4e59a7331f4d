"""Our datasets are ordinary ones whose transform, a reader, knows the genomes behind the rows."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from genomic_hf.common import patches
from genomic_hf.data.corpus import Corpus, Regions
from genomic_hf.genome import intervals as iv
from genomic_hf.genome.genome import Span

Rows = dict[str, list]
_PLACE = ("genome", "position", "start", "end")


@dataclass
class Reader:
    """Columns that a row holds win over those that `read` would give."""

    corpus: Corpus
    window: int
    unchanged: set[str] = field(default_factory=set, kw_only=True)  # fingerprints, once checked

    def read(self, rows: Rows) -> Rows:
        """The model's inputs and the labels for rows of coordinates."""
        raise NotImplementedError

    def __call__(self, rows: Rows) -> Rows:
        return self.read(rows) | rows if rows.keys() >= set(_PLACE) else rows

    def __deepcopy__(self, memo: dict) -> Self:
        return self  # `datasets` copies a dataset's format in most of its methods.


def reader_of(dataset: Any) -> Any:
    """The reader behind one of our datasets, or None for anyone else's."""
    described = getattr(dataset, "format", None)
    reader = described["format_kwargs"].get("transform") if isinstance(described, dict) else None
    return reader if isinstance(reader, Reader) else None


def is_as_annotated(dataset: Any) -> bool:
    """Whether its rows still hold the genome's bases and the annotation's labels."""
    reader = reader_of(dataset)
    if reader is None or not set(dataset.column_names) >= set(_PLACE):
        return False
    stored = {"input_ids", "labels"} & set(dataset.column_names)
    if stored and patches.fingerprint_of(dataset) not in reader.unchanged:
        for rows in dataset.with_format(None).iter(64):
            expected = reader.read(rows)
            if not all(all(map(np.array_equal, rows[k], expected.get(k, ()))) for k in stored):
                return False
        reader.unchanged.add(patches.fingerprint_of(dataset))
    return True


def regions_of(dataset: Any) -> Regions | None:
    """What the rows cover, after any selection; None if they are not the annotation's."""
    if not is_as_annotated(dataset):
        return None
    genomes, spans = reader_of(dataset).corpus.genomes, []
    genome, first, start, end = columns_of(dataset, *_PLACE)
    for index, labelled in enumerate(genomes):
        ranges = np.stack([first, first + end - start], axis=1)[genome == index]
        sequence = labelled.genome.offsets.searchsorted(ranges[:, :1], "right") - 1
        # Shifted by their sequence's index, the ends of two sequences no longer touch.
        merged = iv.merge(ranges + sequence)
        starts = labelled.genome.offsets + np.arange(len(labelled.genome.offsets))
        owners = (starts.searchsorted(merged[:, 0], "right") - 1).tolist()
        spans += [
            Span(index, s, a - s, b - s) for s, (a, b) in zip(owners, merged.tolist(), strict=True)
        ]
    return Regions(genomes, spans)


def columns_of(dataset: Any, *names: str) -> list[np.ndarray]:
    table = dataset.select_columns(list(names)).with_format("arrow")[:]
    return [table[name].to_numpy() for name in names]
