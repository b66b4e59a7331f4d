"""A genome prepared once into a memory-mapped file that is keyed by its content.

Sequences lie end to end, and a *position* counts from the start of the first. One coordinate
space lets 100,000 contigs be handled as arrays.
"""

from __future__ import annotations

import mmap
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from filelock import FileLock
from numpy.typing import NDArray

from genomic_hf import files
from genomic_hf.errors import InputError
from genomic_hf.genome import intervals as iv
from genomic_hf.genome.fasta import read_fasta
from genomic_hf.genome.textfile import BLOCK, require_file

N = ord("N")
SHORTEST_GAP = 100  # Runs of N this long are assembly gaps, and no window crosses them.
_HUGE_PAGE = 1 << 21
_COMPLEMENT = np.frombuffer(bytes.maketrans(b"ACGT", b"TGCA"), dtype=np.uint8)


class Span(NamedTuple):
    """Positions [start, end) on one sequence of one genome, both given by index."""

    genome: int
    sequence: int
    start: int
    end: int

    @property
    def length(self) -> int:
        return self.end - self.start


def reverse_complement(bases: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return _COMPLEMENT[bases[..., ::-1]]


class Genome:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        index = files.read_json(folder / "index.json")
        self.names: list[str] = index["names"]
        self.digests: list[str] = index["digests"]
        self.offsets = np.cumsum([0, *index["lengths"]])
        self.unknown: iv.Intervals = np.load(folder / "unknown.npy")
        self.gaps = self.unknown[self.unknown[:, 1] - self.unknown[:, 0] >= SHORTEST_GAP]
        if (folder / "bases").stat().st_size != self.offsets[-1]:
            raise InputError(f"The genome cache {folder} is damaged. Delete it and run again.")
        with (folder / "bases").open("rb") as file:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    @classmethod
    def from_fasta(cls, path: str | Path) -> Genome:
        path = require_file(path)
        folder = files.cache_dir("genomes") / f"v{files.FORMAT_VERSION}-{files.file_digest(path)}"
        if not folder.is_dir():
            with FileLock(f"{folder}.lock"):
                if not folder.is_dir():
                    files.remove_partials(folder)
                    with files.atomic(folder) as temporary:
                        prepare_genome(path, temporary)
        return cls(folder)

    def __reduce__(self) -> tuple[Any, ...]:
        return Genome, (self.folder,)

    @cached_property
    def index_of(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    def whole(self, sequence: int, genome: int = 0) -> Span:
        return Span(genome, sequence, *self.offsets[sequence : sequence + 2].tolist())

    def local(self, span: Span) -> tuple[int, int]:
        offset = int(self.offsets[span.sequence])
        return span.start - offset, span.end - offset

    def describe(self, span: Span) -> str:
        name, (start, end) = self.names[span.sequence], self.local(span)
        return (
            name if span == self.whole(span.sequence, span.genome) else f"{name}:{start + 1}-{end}"
        )

    def segments(self, span: Span) -> iv.Intervals:
        """The stretches of `span` between assembly gaps."""
        return iv.complement(self.gaps, span.start, span.end)

    def known_bases(self, span: Span) -> int:
        return span.length - iv.total(iv.clip(self.unknown, span.start, span.end))

    def bases_outside_gaps(self, span: Span) -> int:
        return iv.total(self.segments(span))

    def fetch(self, start: int, end: int) -> NDArray[np.uint8]:
        bases = np.frombuffer(self._map[start:end], dtype=np.uint8)
        if len(bases) and hasattr(mmap, "MADV_DONTNEED"):
            # The pages stay in the shared cache, but no longer count against this process.
            first, last = start // _HUGE_PAGE, (end - 1) // _HUGE_PAGE + 1
            self._map.madvise(mmap.MADV_DONTNEED, first * _HUGE_PAGE, (last - first) * _HUGE_PAGE)
        return bases

    def fetch_padded(self, sequence: int, start: int, end: int) -> NDArray[np.uint8]:
        """As `fetch`, with N beyond the ends of the sequence."""
        whole = self.whole(sequence)
        first, last = max(start, whole.start), min(end, whole.end)
        return np.pad(self.fetch(first, last), (first - start, end - last), constant_values=N)


def prepare_genome(path: Path, folder: Path) -> None:
    folder.mkdir()
    names, lengths, digests, hasher = [], [], [], xxhash.xxh3_64()
    with (folder / "bases").open("wb") as output:
        for item in read_fasta(path):
            if isinstance(item, str):
                names.append(item)
                lengths.append(0)
                digests.append(hasher.hexdigest())
                hasher.reset()
            else:
                output.write(item)
                hasher.update(item)
                lengths[-1] += len(item)
    digests = [*digests[1:], hasher.hexdigest()]  # Each was taken when the next record began.
    runs = [iv.as_intervals([])]
    with (folder / "bases").open("rb") as bases:
        while block := bases.read(BLOCK):
            runs.append(
                iv.from_mask(np.frombuffer(block, np.uint8) == N, bases.tell() - len(block))
            )
    unknown = iv.merge(np.concatenate(runs))
    if iv.total(unknown) == sum(lengths):
        raise InputError(f"{path} holds no A, C, G or T.")
    np.save(folder / "unknown.npy", unknown)
    files.write_json(
        folder / "index.json", {"names": names, "lengths": lengths, "digests": digests}
    )
