"""A model's activations for records, on the strand that is given, pooled or for each base."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from datasets import Dataset

from genomic_hf.architecture.configuration import Tap
from genomic_hf.architecture.releases import DEMO
from genomic_hf.common import formats
from genomic_hf.common.errors import InputError
from genomic_hf.common.options import DeviceOptions
from genomic_hf.common.ranks import progress_bar
from genomic_hf.data.collator import collate_bases
from genomic_hf.genome.fasta import as_bases
from genomic_hf.inference.chunks import by_length, chunks_of, require_fit, warn_beyond_context
from genomic_hf.inference.journal import Journal, Record, resumable
from genomic_hf.inference.loading import ModelRequest
from genomic_hf.inference.transfers import to_device, to_host
from genomic_hf.launch.memory import CHUNK
from genomic_hf.models.checks import require_finite
from genomic_hf.models.pretrained import class_of
from genomic_hf.models.two_strand import Evo2TwoStrandModel
from genomic_hf.tasks.embeddings.options import POOLINGS


def embed_sequences(
    dataset: Dataset,
    model: str = DEMO,
    layer: str | int | Sequence[str | int] | None = None,
    *,
    pooling: str = "mean",
    column: str = "sequence",
    quantize: str | None = None,
    fp8: str | None = None,
    ops_implementation: str = "auto",
    batch_size: int | None = None,
) -> Dataset:
    """Return `dataset` with a column of float32 embeddings for each layer, such as `blocks.26`.

    Args:
        dataset: Any dataset with a column of DNA.
        model: A release, a Hub id, a folder or `demo`.
        layer: One or several; by default the one that a head reads.
        pooling: `mean` over the bases, the `last` base, or `none` for every base.
        column: The one that holds the DNA.
        quantize: `int8` or `nf4`.
        fp8: How FP8 projections run.
        ops_implementation: Which kernels run: `auto`, `triton` or `plain`.
        batch_size: Rows at a time; by default what suits the device.
    """
    if pooling not in POOLINGS:
        raise InputError(f"pooling must be mean, last or none, not {pooling!r}.")
    if column not in dataset.column_names:
        raise InputError(f"The dataset has no column {column!r}. Name the DNA's with `column`.")
    texts = dataset.with_format(None)[column]
    rows = [as_bases(str(text or ""), f"Row {index}") for index, text in enumerate(texts)]
    options = DeviceOptions(
        quantize=quantize, fp8=fp8, ops_implementation=ops_implementation, batch_size=batch_size
    )
    names, lengths = [f"row {index}" for index in range(len(rows))], list(map(len, rows))
    embedder = Embedder(ModelRequest(model, options), layer, pooling, names, lengths)
    records = list(embedder.records(rows.__getitem__))
    for name in embedder.layers:
        values = [list(record[name]) if pooling == "none" else record[name] for record in records]
        dataset = dataset.add_column(name, values)
    return dataset


class Embedder:
    """Checks the records against the model, and then loads it."""

    def __init__(
        self, request: ModelRequest, layer: Any, pooling: str, names: list[str], lengths: list[int]
    ) -> None:
        self.request, self.pooling, self.lengths = request, pooling, lengths
        self.taps = Tap.parse_list(layer, request.config)
        self.layers = [str(tap) for tap in self.taps]
        warn_beyond_context(names, lengths, request.config)
        longest = request.longest_record(self.taps[-1].block + 1)
        require_fit(max(lengths, default=0), longest, "Cut it, or use a lower --layer.")
        task = request.stored.task or "next_base"
        if request.stored.format == formats.MODEL and task == "next_base":
            self.model = request.load(Evo2TwoStrandModel, exon_layer=self.layers[-1])
        else:
            self.model = request.load(class_of(task))
        if self.taps[-1].block >= len(self.model.model.layers):
            raise InputError(f"{request.name} ends at block {len(self.model.model.layers) - 1}.")
        self.most_bases = min(CHUNK, max(lengths, default=1)) or 1
        self.most_bases *= request.batch_size(self.model, self.most_bases)

    def records(
        self, bases_of: Callable[[int], np.ndarray], journal: Journal | None = None
    ) -> Iterator[Record]:
        """For each record in order, an array for each layer."""
        groups = by_length(self.lengths, self.most_bases, self.request.options.batch_size)
        with progress_bar("Embedding", sum(self.lengths), "base") as bar:
            for index, record in resumable(
                groups, lambda group: self._start(list(map(bases_of, group))), journal
            ):
                yield record
                bar.update(self.lengths[index])

    @torch.no_grad()
    def _start(self, rows: list[np.ndarray]) -> Callable[[], list[Record]]:
        batch, parts = to_device(collate_bases(rows), self.model.device), []
        weights = batch["attention_mask"].float()
        if self.pooling == "last":
            weights = (weights.cumsum(1) == weights.sum(1, keepdim=True)) * weights
        weights /= weights.sum(1, keepdim=True)
        for start, chunk, cache in chunks_of(batch["input_ids"], self.model.config):
            layers = self.model.model.features(chunk, self.taps, cache)
            values = torch.stack([x.to(weights.device).float() for x in layers])
            if self.pooling != "none":
                values = weights[:, None, start : start + chunk.shape[1]] @ values
            parts.append(to_host(values))

        def collect() -> list[Record]:
            values = require_finite(torch.cat([part() for part in parts], 2)).numpy()
            return [
                {
                    name: x[: len(row)] if self.pooling == "none" else x.sum(0)
                    for name, x in zip(self.layers, values[:, index], strict=True)
                }
                for index, row in enumerate(rows)
            ]

        return collect
