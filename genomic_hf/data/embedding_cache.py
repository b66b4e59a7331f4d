"""`embed_dataset`: run the frozen backbone once, and keep its features for training heads."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from datasets import Dataset, DatasetDict
from filelock import FileLock
from transformers.integrations import deepspeed

from genomic_hf import files
from genomic_hf.data.collator import collate_bases
from genomic_hf.data.embedding_shards import (
    EmbeddingReader,
    EmbeddingSource,
    TileIndex,
    shard_path,
    shard_writer,
)
from genomic_hf.data.exon_dataset import reader_of, regions_of, with_reader
from genomic_hf.data.windows import batch_size_for, batches
from genomic_hf.errors import InputError
from genomic_hf.launch.devices import default_dtype, join_ranks
from genomic_hf.models import sources
from genomic_hf.models.configuration import Tap
from genomic_hf.models.exon import Evo2ForExonClassification, require_finite
from genomic_hf.models.fingerprint import weights_fingerprint
from genomic_hf.models.pretrained import expecting_new_head
from genomic_hf.models.quantization import check_quantize
from genomic_hf.options import CacheOptions
from genomic_hf.ranks import note_once, progress_bar, rank, together, world_size


def embed_dataset(
    dataset: Dataset | DatasetDict,
    model: str = sources.DEMO,
    layer: str | int | Sequence[str | int] | None = None,
    *,
    quantize: str | None = None,
    fp8: str | None = None,
    dtype: torch.dtype | None = None,
    device: torch.device | str | None = None,
    seed: int = 42,
    **cache_options: Any,
) -> Any:
    """Splits from `load_exon_dataset`, or one split, as rows of `embeddings` and `labels`.

    A list of layers takes one pass, and gives a dictionary of such results by layer name.
    `cache_options` are `positions_per_window`, `dense` and `embedding_cache`.
    """
    check_quantize(quantize)
    options, config = CacheOptions(**cache_options), sources.backbone_config(model)
    splits = dataset if isinstance(dataset, dict) else {"": dataset}
    if not all(map(reader_of, splits.values())):
        raise InputError("embed_dataset takes datasets from load_exon_dataset.")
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
    )
    root = Path(options.embedding_cache or files.cache_dir("embeddings")).expanduser()
    caches = {name: _SplitCache.of(split, common, taps, root) for name, split in splits.items()}
    backbone = cache(lambda: load_backbone(common, taps[-1], dtype, device))
    _fill(list(caches.values()), root, backbone)
    results = {}
    for tap in taps:
        embedded = {name: caches[name].dataset(tap, split) for name, split in splits.items()}
        results[str(tap)] = DatasetDict(embedded) if isinstance(dataset, dict) else embedded[""]
    return results if isinstance(layer, list | tuple) else results[str(taps[0])]


def load_backbone(
    source: EmbeddingSource, tap: Tap, dtype: torch.dtype, device: torch.device
) -> Evo2ForExonClassification:
    options: dict[str, Any] = {
        "dtype": dtype,
        "quantize": source.quantize,
        "fp8": source.fp8,
        "exon_layer": str(tap),
    }
    with expecting_new_head(), _without_zero3():
        return Evo2ForExonClassification.from_pretrained(
            source.model, device_map={"": device}, **options
        )


@contextmanager
def _without_zero3() -> Iterator[None]:
    """Ranks embed different shards at their own pace, so each needs the whole backbone."""
    config, deepspeed._hf_deepspeed_config_weak_ref = deepspeed._hf_deepspeed_config_weak_ref, None
    try:
        yield
    finally:
        deepspeed._hf_deepspeed_config_weak_ref = config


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

    def missing(self, shard: int) -> list[Tap]:
        return [
            tap for tap, folder in self.folders.items() if not shard_path(folder, shard).is_file()
        ]

    def size(self, shard: int) -> int:
        return (
            int(self.source.kept(self.index.known[self.rows(shard)]).sum())
            * self.source.position_bytes
        )

    @torch.no_grad()
    def write(self, shard: int, backbone: Callable[[], Any]) -> None:
        with ExitStack() as stack:
            for folder in self.folders.values():  # in layer order, so two runs cannot deadlock
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(f"{shard_path(folder, shard)}.lock"))
            if not (taps := self.missing(shard)):
                return
            model = backbone()
            writers = [
                stack.enter_context(shard_writer(shard_path(self.folders[t], shard))) for t in taps
            ]
            for rows in batches(self.rows(shard), batch_size_for(self.source.window)):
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
        key = files.digest(self.folders[tap].name, split._fingerprint)
        reader = EmbeddingReader(
            reader_of(split).corpus, replace(self.source, layer=str(tap)), self.folders[tap]
        )
        return with_reader(Dataset(pa.table(columns), fingerprint=key), reader)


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
