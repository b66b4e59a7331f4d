"""The embedding cache on disk: which positions are kept, and Arrow shards that hold them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from datasets import Dataset, Features, Value
from datasets.arrow_writer import ArrowWriter
from numpy.typing import NDArray

from genomic_hf.common import files, formats
from genomic_hf.common.errors import InputError
from genomic_hf.data.corpus import Regions
from genomic_hf.data.readers import Reader, Rows
from genomic_hf.data.windows import Tile, prediction_tiles, tile_core
from genomic_hf.genome.genome import N

SHARD_BYTES = 1 << 28
MOST_SHARD_TILES = 256
_FEATURES = Features(offsets=Value("large_binary"), embeddings=Value("large_binary"))


@dataclass(frozen=True)
class EmbeddingSource:
    """Everything that the values depend on, apart from the sequence."""

    model: str
    fingerprint: str
    hidden_size: int
    layer: str
    dtype: str
    quantize: str | None
    fp8: str
    window: int
    positions: int | None  # None keeps all
    seed: int
    from_demo: bool

    @property
    def position_bytes(self) -> int:
        return 2 * self.hidden_size * 2 + 4

    @property
    def shard_tiles(self) -> int:
        tile_bytes = self.position_bytes * (self.positions or self.window)
        return min(max(SHARD_BYTES // tile_bytes, 1), MOST_SHARD_TILES)

    def folder(self, root: Path, regions: Regions) -> Path:
        """Labels are read from the annotation each time, so they are no part of the key."""
        settings = {k: v for k, v in asdict(self).items() if k not in ("model", "from_demo")}
        return root / files.digest(formats.EMBEDDINGS.version, settings, regions.content())

    def kept(self, known: NDArray[np.int64]) -> NDArray[np.int64]:
        """In proportion to a tile's known bases, so that sampling keeps the class balance."""
        if self.positions is None:
            return known
        return np.minimum(-(-known * self.positions // tile_core(self.window)), known)


class TileIndex:
    """The tiles that hold any known base, as one array."""

    def __init__(self, regions: Regions, window: int) -> None:
        self.regions = regions
        genomes = [labelled.genome for labelled in regions.genomes]
        tiles = prediction_tiles(genomes, regions.spans, window)
        rows = np.fromiter(((*t.span[:2], *t[1:]) for t in tiles), dtype=(np.int64, 6)).reshape(
            -1, 6
        )
        self.known, self.exonic = rows[:, 3] - rows[:, 2], np.zeros(len(rows), dtype=np.int64)
        for index, labelled in enumerate(regions.genomes):
            here = rows[:, 0] == index
            self.known[here] = labelled.genome.count_known(rows[here, 2:4])
            self.exonic[here] = labelled.count_exonic(rows[here, 2:4])
        useful = self.known > 0
        self.rows, self.known, self.exonic = rows[useful], self.known[useful], self.exonic[useful]

    def tile(self, row: int) -> Tile:
        genome, sequence, *places = self.rows[row].tolist()
        return Tile(self.regions.genomes[genome].genome.whole(sequence, genome), *places)

    def offsets(self, row: int, source: EmbeddingSource) -> NDArray[np.int32]:
        """The kept positions, from the tile's start. The draw depends on content, not on labels."""
        tile = self.tile(row)
        genome = self.regions.genomes[tile.span.genome].genome
        known = np.flatnonzero(genome.fetch(tile.start, tile.end) != N)
        content = int(genome.digests[tile.span.sequence], 16)
        generator = np.random.default_rng([source.seed, content, tile.start - tile.span.start])
        return np.sort(generator.choice(known, source.kept(self.known[row]), replace=False)).astype(
            np.int32
        )


def shard_path(folder: Path, shard: int) -> Path:
    return folder / f"shard-{shard:06}.arrow"


def is_whole(path: Path, kept: NDArray[np.int64], source: EmbeddingSource) -> bool:
    """`kept` is each row's count of positions. A file cut between two rows still opens."""
    try:
        table = pa.ipc.open_stream(pa.memory_map(str(path))).read_all()
    except (OSError, pa.ArrowException):
        return False
    if table.column_names != list(_FEATURES):
        return False
    sizes = pc.binary_length(table["embeddings"]).to_numpy()
    return np.array_equal(sizes, kept * (source.position_bytes - 4))


@contextmanager
def shard_writer(path: Path) -> Iterator[Any]:
    """Yields `write(offsets, embeddings)`. The caller holds the shard's lock."""
    files.remove_partials(path.parent, path.name)
    with files.atomic(path) as temporary, ExitStack() as stack:
        stream = stack.enter_context(temporary.open("wb"))
        writer = ArrowWriter(stream=stream, features=_FEATURES, writer_batch_size=1)

        def write(offsets: NDArray[np.int32], embeddings: torch.Tensor) -> None:
            values = embeddings.to("cpu", torch.bfloat16).view(torch.int16).numpy().tobytes()
            writer.write({"offsets": offsets.tobytes(), "embeddings": values})

        yield write
        writer.finalize(close_stream=False)


@dataclass
class EmbeddingReader(Reader):
    source: EmbeddingSource
    folder: Path

    @cached_property
    def _shards(self) -> dict[int, tuple[pa.ChunkedArray, pa.ChunkedArray]]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_shards"}

    def read(self, rows: Rows) -> Rows:
        found: Rows = {"embeddings": [], "labels": []}
        for genome, start, tile in zip(rows["genome"], rows["position"], rows["tile"], strict=True):
            shard, row = divmod(tile, self.source.shard_tiles)
            offsets, values = (column[row].as_buffer() for column in self._open(shard))
            vectors = torch.from_numpy(np.frombuffer(values, dtype=np.int16).copy())
            vectors = vectors.view(torch.bfloat16).view(-1, 2, self.source.hidden_size)
            edges = self.corpus.genomes[genome].exons.reshape(-1)
            places = np.frombuffer(offsets, dtype=np.int32) + np.int64(start)
            found["embeddings"].append(vectors)
            found["labels"].append(torch.from_numpy(edges.searchsorted(places, "right") & 1))
        return found

    def _open(self, shard: int) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
        if shard not in self._shards:
            path = shard_path(self.folder, shard)
            try:
                table = Dataset.from_file(str(path)).data
            except (OSError, pa.ArrowException) as error:
                raise InputError(f"{path} is damaged ({error}). Run again to remake it.") from None
            self._shards[shard] = table.column("offsets"), table.column("embeddings")
        return self._shards[shard]
