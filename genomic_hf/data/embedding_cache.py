"""`embed_dataset`: run the frozen backbone once, and keep its features for training heads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from datasets import Dataset, DatasetDict
from filelock import FileLock

from genomic_hf.architecture.configuration import Tap
from genomic_hf.architecture.releases import DEMO, pinned
from genomic_hf.common import files, patches
from genomic_hf.common.errors import InputError, note
from genomic_hf.common.options import CacheOptions
from genomic_hf.common.ranks import note_once, progress_bar, rank, together, world_size
from genomic_hf.data.collator import collate_bases
from genomic_hf.data.embedding_shards import (
    EmbeddingReader,
    EmbeddingSource,
    TileIndex,
    is_whole,
    shard_path,
    shard_writer,
)
from genomic_hf.data.readers import is_as_annotated, reader_of, regions_of
from genomic_hf.data.windows import batches
from genomic_hf.hub import sources
from genomic_hf.hub.fingerprint import weights_fingerprint
from genomic_hf.hub.stored import StoredModel
from genomic_hf.launch.devices import default_dtype, join_ranks
from genomic_hf.launch.memory import Workload
from genomic_hf.launch.placement import placement, prediction_batch
from genomic_hf.models.checks import require_finite
from genomic_hf.models.pretrained import expecting_new_head
from genomic_hf.models.quantization import check_quantize
from genomic_hf.models.two_strand import Evo2TwoStrandModel


def embed_dataset(
    dataset: Dataset | DatasetDict,
    model: str = DEMO,
    layer: str | int | Sequence[str | int] | None = None,
    *,
    quantize: str | None = None,
    fp8: str | None = None,
    ops_implementation: str = "auto",
    dtype: torch.dtype | None = None,
    device: torch.device | str | None = None,
    seed: int = 42,
    positions_per_window: int | None = None,
    dense: bool = False,
    embedding_cache: str | None = None,
) -> Any:
    """Run the frozen backbone over windows, and return rows of `embeddings` and `labels`.

    Args:
        dataset: Splits from `load_exon_dataset`, or one split.
        model: A release, a Hub id, a folder or `demo`.
        layer: Where to read. A list takes one pass, and gives a dictionary of results by layer.
        quantize: `int8` or `nf4`.
        fp8: How FP8 projections run.
        ops_implementation: Which kernels run: `auto`, `triton` or `plain`.
        dtype: By default bfloat16, but float32 for a small model off CUDA.
        device: By default this rank's.
        seed: For the draw of positions.
        positions_per_window: By default 64, or 256 for a small model.
        dense: Keep every position.
        embedding_cache: The cache's folder.
    """
    check_quantize(quantize)
    options = CacheOptions(
        positions_per_window=positions_per_window, dense=dense, embedding_cache=embedding_cache
    )
    config = StoredModel.describe(model).backbone_config()
    splits = dataset if isinstance(dataset, dict) else {"": dataset}
    if not all(map(is_as_annotated, splits.values())):
        raise InputError(
            "embed_dataset takes datasets from load_exon_dataset, with their bases and labels as "
            "they were. To change labels, map its result. For your own DNA, use embed_sequences."
        )
    taps, device = Tap.parse_list(layer, config), torch.device(device or join_ranks(False))
    dtype = dtype or default_dtype(config.hidden_size, device.type)
    with together():
        fingerprint = weights_fingerprint(sources.model_folder(model))
    common = EmbeddingSource(
        model=sources.canonical_name(model),
        fingerprint=fingerprint,
        hidden_size=config.hidden_size,
        layer="",
        dtype=str(dtype),
        quantize=quantize,
        fp8=fp8 or config.fp8,
        window=reader_of(next(iter(splits.values()))).window,
        positions=None
        if options.dense
        else options.positions_per_window or (256 if config.is_small else 64),
        seed=0 if options.dense else seed,
        from_demo=config.from_demo,
    )
    root = Path(options.embedding_cache or files.cache_dir("embeddings")).expanduser()
    caches = {name: _SplitCache.of(split, common, taps, root) for name, split in splits.items()}
    backbone = cache(
        lambda: load_backbone(
            Evo2TwoStrandModel, common, taps[-1], dtype, device, ops_implementation
        )
    )
    _fill(list(caches.values()), root, backbone)
    results = {}
    for tap in taps:
        embedded = {name: caches[name].dataset(tap, split) for name, split in splits.items()}
        results[str(tap)] = DatasetDict(embedded) if isinstance(dataset, dict) else embedded[""]
    return results if isinstance(layer, list | tuple) else results[str(taps[0])]


def load_backbone(
    model_class: Any,
    source: EmbeddingSource,
    tap: Tap,
    dtype: torch.dtype,
    device: torch.device,
    ops: str,
) -> Any:
    """Ranks embed different shards at their own pace, so each needs the whole backbone."""
    config = StoredModel.describe(pinned(source.model)).config()
    work = Workload(config, tap.block + 1, source.window, 1, 0, source.quantize, dtype.itemsize)
    with expecting_new_head(), patches.without_zero3():
        return model_class.from_pretrained(
            pinned(source.model),
            **placement(work, device),
            ops_implementation=ops,
            dtype=dtype,
            quantize=source.quantize,
            fp8=source.fp8,
            exon_layer=str(tap),
        )


@dataclass
class _SplitCache:
    index: TileIndex
    source: EmbeddingSource
    folders: dict[Tap, Path]

    @classmethod
    def of(
        cls, split: Dataset, source: EmbeddingSource, taps: list[Tap], root: Path
    ) -> _SplitCache:
        regions = regions_of(split)
        assert regions is not None
        folders = {tap: replace(source, layer=str(tap)).folder(root, regions) for tap in taps}
        return cls(TileIndex(regions, source.window), source, folders)

    @property
    def shards(self) -> range:
        return range(-(-len(self.index.rows) // self.source.shard_tiles))

    def rows(self, shard: int) -> range:
        size = self.source.shard_tiles
        return range(shard * size, min((shard + 1) * size, len(self.index.rows)))

    def kept(self, shard: int) -> np.ndarray:
        return self.source.kept(self.index.known[self.rows(shard)])

    def missing(self, shard: int) -> list[Tap]:
        return [
            tap
            for tap, folder in self.folders.items()
            if not is_whole(shard_path(folder, shard), self.kept(shard), self.source)
        ]

    def size(self, shard: int) -> int:
        return int(self.kept(shard).sum()) * self.source.position_bytes

    @torch.no_grad()
    def write(self, shard: int, backbone: Callable[[], Any]) -> None:
        with ExitStack() as stack:
            for folder in self.folders.values():  # in layer order, so two runs cannot deadlock
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(f"{shard_path(folder, shard)}.lock"))
            if not (taps := self.missing(shard)):
                return
            for path in (shard_path(self.folders[tap], shard) for tap in taps):
                if path.exists():
                    note(f"The cached {path} is damaged, so it is made again.")
            model = backbone()
            writers = [
                stack.enter_context(shard_writer(shard_path(self.folders[t], shard))) for t in taps
            ]
            for rows in batches(
                self.rows(shard), prediction_batch(model, self.source.window, model.device)
            ):
                tiles = [self.index.tile(row) for row in rows]
                genomes = self.index.regions.genomes
                batch = collate_bases(
                    [genomes[t.span.genome].genome.fetch(t.first, t.last) for t in tiles]
                )
                layers = model.embed(
                    *(batch[k].to(model.device) for k in ("input_ids", "attention_mask")), taps
                )
                for place, (row, tile) in enumerate(zip(rows, tiles, strict=True)):
                    offsets = self.index.offsets(row, self.source)
                    columns = torch.from_numpy(offsets).long() + (tile.start - tile.first)
                    for write, features in zip(writers, layers, strict=True):
                        write(offsets, require_finite(features[place, columns.to(model.device)]))

    def dataset(self, tap: Tap, split: Dataset) -> Dataset:
        """The table holds coordinates, and the reader maps the shards."""
        index, genomes = self.index, self.index.regions.genomes
        genome, sequence, start, end = index.rows[:, :4].T
        origins, names = np.zeros_like(start), np.empty(len(start), dtype=object)
        for number, labelled in enumerate(genomes):
            here = genome == number
            origins[here] = labelled.genome.offsets[sequence[here]]
            names[here] = np.array(labelled.genome.names, dtype=object)[sequence[here]]
        columns = {
            "genome": genome,
            "sequence": names,
            "start": start - origins,
            "end": end - origins,
            "position": start,
            "positives": index.exonic,
            "negatives": index.known - index.exonic,
            "tile": np.arange(len(start)),
        }
        key = files.digest(self.folders[tap].name, patches.fingerprint_of(split))
        source = replace(self.source, layer=str(tap))
        reader = EmbeddingReader(reader_of(split).corpus, source.window, source, self.folders[tap])
        embedded = Dataset(pa.table(columns), fingerprint=key)
        patches.set_transform(embedded, reader, key)
        return embedded


def _fill(caches: list[_SplitCache], root: Path, backbone: Callable[[], Any]) -> None:
    work = [(split, shard) for split in caches for shard in split.shards]
    total = sum(split.size(shard) * len(split.folders) for split, shard in work)
    with together():
        needed = sum(split.size(shard) * len(split.missing(shard)) for split, shard in work)
        note_once(
            f"Embeddings take {files.format_bytes(total)} in {root}; "
            + (
                f"{files.format_bytes(needed)} are still to compute."
                if needed
                else "all are cached."
            )
        )
        cure = "Lower --positions_per_window, drop --dense, or move --embedding_cache."
        files.require_disk(root, needed, "The embedding cache", cure)
    mine = work[rank() :: world_size()]
    with together(), progress_bar("Embedding" if needed else None, len(mine), "shard") as bar:
        for split, shard in mine:
            if split.missing(shard):
                split.write(shard, backbone)
            bar.update()
    with together():
        for split, shard in work:  # Nodes that share no disk each need every shard.
            if split.missing(shard):
                split.write(shard, backbone)
