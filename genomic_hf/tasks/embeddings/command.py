"""`genomic-hf embed --pooling`: a FASTA's embeddings, as Parquet or safetensors."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import save_file

from genomic_hf.architecture.configuration import Tap
from genomic_hf.common import files
from genomic_hf.common.errors import InputError, some
from genomic_hf.common.options import DeviceOptions
from genomic_hf.common.ranks import is_main
from genomic_hf.genome.genome import Genome
from genomic_hf.hub.sources import chosen_model
from genomic_hf.inference.journal import Record
from genomic_hf.inference.loading import ModelRequest
from genomic_hf.inference.outputs import output_file
from genomic_hf.tasks.embeddings.embedder import Embedder
from genomic_hf.tasks.embeddings.options import EmbedOptions

_ROW_GROUP_BYTES = 1 << 26


def embed_records(options: EmbedOptions, device: DeviceOptions) -> None:
    if not options.fasta:
        raise InputError("Give the records to embed with --fasta.")
    if not str(options.output).lower().endswith((".parquet", ".safetensors")):
        raise InputError("--output must be given, and end in .parquet or .safetensors.")
    genome = Genome.from_fasta(options.fasta)
    names, lengths = genome.names, np.diff(genome.offsets).tolist()
    if empty := [name for name, length in zip(names, lengths, strict=True) if not length]:
        raise InputError(f"These records have no bases, so no embedding: {some(empty)}.")
    request = ModelRequest(chosen_model(options, own_data=True), device)
    rows = lengths if options.pooling == "none" else [1] * len(names)
    size = (
        4
        * sum(rows)
        * request.config.hidden_size
        * len(Tap.parse_list(options.layer, request.config))
    )
    with output_file(options) as output:
        cure = "Pool the bases, take fewer layers, or choose another disk."
        files.require_disk(output.folder, 3 * size, "The embeddings, with saved progress,", cure)
        embedder = Embedder(request, options.layer, options.pooling, names, lengths)
        work = (
            genome.digests,
            embedder.layers,
            options.pooling,
            embedder.most_bases,
            device.batch_size,
        )
        journal = request.journal(output.progress, embedder.model, *work)
        records = embedder.records(lambda index: genome.fetch(*genome.whole(index)[2:]), journal)
        if not is_main():
            deque(records, maxlen=0)
            return
        with output.staged() as staged:
            if output.path.suffix.lower() == ".parquet":
                _write_parquet(staged / output.path.name, names, records)
            else:
                _write_safetensors(staged / output.path.name, names, rows, records)
    print(f"Wrote {', '.join(embedder.layers)} of {len(names):,} records to {output.path}.")


def _write_parquet(path: Path, names: list[str], records: Iterator[Record]) -> None:
    """A row for each record or, with its `position` from 0, for each base."""
    tables = (_table(name, record) for name, record in zip(names, records, strict=True))
    held, size = [next(tables)], 0
    with pq.ParquetWriter(path, held[0].schema, use_dictionary=["name"]) as writer:
        for table in tables:
            if size > _ROW_GROUP_BYTES or len(held) > 10_000:
                writer.write_table(pa.concat_tables(held))
                held, size = [], 0
            held.append(table)
            size += table.nbytes
        writer.write_table(pa.concat_tables(held))


def _table(name: str, record: Record) -> pa.Table:
    first = next(iter(record.values()))
    columns = {"name": pa.repeat(name, len(first) if first.ndim == 2 else 1)}
    if first.ndim == 2:
        columns["position"] = np.arange(len(first))
    for layer in sorted(record):
        columns[layer] = pa.FixedSizeListArray.from_arrays(record[layer].ravel(), first.shape[-1])
    return pa.table(columns)


def _write_safetensors(
    path: Path, names: list[str], rows: list[int], records: Iterator[Record]
) -> None:
    """A matrix for each layer. Record i has the rows from `offsets[i]` to `offsets[i + 1]`."""
    offsets, matrices = np.cumsum([0, *rows]), dict[str, np.ndarray]()
    for index, record in enumerate(records):
        for layer, values in record.items():
            if layer not in matrices:  # On the disk, since all bases may not fit in memory.
                shape = int(offsets[-1]), values.shape[-1]
                matrices[layer] = np.memmap(path.with_name(layer), np.float32, "w+", shape=shape)
            matrices[layer][offsets[index] : offsets[index + 1]] = values
    save_file(matrices | {"offsets": offsets}, path, {"names": json.dumps(names)})
    path.chmod(path.parent.stat().st_mode & 0o666)  # The library lets only the owner read.
