"""`datasets` splits of windows. Arrow holds their coordinates; bases are read when asked for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from datasets import Dataset, DatasetDict

from genomic_hf.architecture.tokens import PAD_ID
from genomic_hf.common import files, formats, patches
from genomic_hf.common.errors import InputError
from genomic_hf.data.collator import collate
from genomic_hf.data.corpus import Corpus
from genomic_hf.data.readers import Reader, Rows, reader_of
from genomic_hf.data.windows import training_windows
from genomic_hf.genome.genome import reverse_complement
from genomic_hf.genome.labels import LabelledGenome

# From a genome, a window's start and end, and its bases as the model reads them, to its labels.
Labeller = Callable[[LabelledGenome, int, int, np.ndarray], np.ndarray]
_BASES_IN_A_BATCH = 1 << 22


@dataclass
class WindowReader(Reader):
    labeller: Labeller

    def read(self, rows: Rows) -> Rows:
        found: Rows = {"input_ids": [], "labels": []}
        for index, start in enumerate(rows["position"]):
            labelled = self.corpus.genomes[rows["genome"][index]]
            end = start + rows["end"][index] - rows["start"][index]
            bases = labelled.genome.fetch(start, end)
            if "reverse" in rows and rows["reverse"][index]:
                bases = reverse_complement(bases)
            found["input_ids"].append(bases)
            found["labels"].append(self.labeller(labelled, start, end, bases))
        return found

    def __call__(self, rows: Rows) -> Rows:
        """Rows that are read together are padded alike, so that any collator can stack them."""
        if not {"input_ids", "labels"} <= rows.keys():
            rows = super().__call__(rows)
        names = [name for name in ("input_ids", "labels") if name in rows]
        tensors = {name: [_as_tensor(values) for values in rows[name]] for name in names}
        if len(names) < 2 or not rows["labels"]:
            return rows | tensors
        examples = []
        for ids, labels in zip(*tensors.values(), strict=True):
            length = int((ids != PAD_ID).sum())  # A batched `map` stores the padding that it saw.
            examples.append({"input_ids": ids[:length], "labels": labels[:length]})
        return rows | {name: list(batch) for name, batch in collate(examples).items()}


def window_datasets(
    corpus: Corpus, window: int, labeller: Labeller, both_strands: bool = False
) -> DatasetDict:
    """With `both_strands`, each training window comes again as its reverse complement."""
    splits = {}
    for split, spans in corpus.splits.items():
        table = pa.concat_tables(
            _window_table(labelled, index, [s for s in spans if s.genome == index], window)
            for index, labelled in enumerate(corpus.genomes)
        )
        if not len(table):
            raise InputError(f"The {split} split holds only N.")
        if both_strands:
            table = pa.concat_tables(
                table.append_column("reverse", pa.repeat(strand, len(table)))
                for strand in ((False, True) if split == "train" else (False,))
            )
        key = files.digest(corpus.statistics(split)["fingerprint"], window, both_strands)
        splits[split] = Dataset(table, fingerprint=key)
        patches.set_transform(splits[split], WindowReader(corpus, window, labeller), key)
    return DatasetDict(splits)


def with_stored_windows(dataset: Dataset) -> Dataset:
    """With `input_ids` and `labels` as real columns, in a cached file: two bytes a base.

    A transform alone would be lost to `with_format`, `save_to_disk` and the stock Trainer.
    """
    reader, key = reader_of(dataset), patches.fingerprint_of(dataset)
    places = dataset.data.table

    def build(folder: Path) -> None:
        folder.mkdir()
        bases = int(sum(places["end"].to_numpy() - places["start"].to_numpy()))
        files.require_disk(folder, 2 * bases, "The windows", "Move GENOMIC_HF_CACHE.")
        schema = places.schema.remove_metadata()
        schema = schema.append(pa.field("input_ids", pa.list_(pa.uint8())))
        schema = schema.append(pa.field("labels", pa.list_(pa.int8())))
        with pa.ipc.new_stream(str(folder / "windows.arrow"), schema) as writer:
            for batch in places.to_batches(max(_BASES_IN_A_BATCH // reader.window, 1)):
                rows = batch.to_pydict()
                writer.write(pa.record_batch(rows | reader.read(rows), schema))

    def read(folder: Path) -> Dataset:
        stored = Dataset.from_file(str(folder / "windows.arrow"))
        if len(stored) != len(dataset):
            raise EOFError("rows are missing")
        return stored

    names = [labelled.genome.names for labelled in reader.corpus.genomes]
    place = files.digest(formats.WINDOWS.version, key, names, places["position"].to_pylist())
    stored = files.cached(files.cache_dir("windows") / place, build, read)
    patches.set_transform(stored, reader, key)
    reader.unchanged.add(key)
    return stored


def _as_tensor(values: object) -> torch.Tensor:
    array = np.asarray(values)
    return torch.from_numpy(array.astype(np.float32 if array.dtype.kind == "f" else np.int64))


def _window_table(labelled: LabelledGenome, index: int, spans: list, window: int) -> pa.Table:
    genome = labelled.genome
    windows = training_windows(genome, spans, window)
    known = genome.count_known(windows[:, 1:])
    windows, known = windows[known > 0], known[known > 0]
    positives, offsets = labelled.count_exonic(windows[:, 1:]), genome.offsets[windows[:, 0]]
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
