"""A genome prepared once into a memory-mapped file that is keyed by its content.

Sequences lie end to end, and a *position* counts from the start of the first. One coordinate
space lets 100,000 contigs be handled as arrays.
"""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from genomic_hf.common import files, formats
from genomic_hf.common.errors import InputError
from genomic_hf.common.text import BLOCK, require_file
from genomic_hf.genome import intervals as iv
from genomic_hf.genome.fasta import read_fasta

N = ord("N")
SHORTEST_GAP = 100  # Runs of N this long are assembly gaps, and no window crosses them.
_AREA_REACH = 1000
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
        index = files.read_json(folder / "index.json", formats.GENOME)
        self.headers: list[str] = index["headers"]
        self.names = [header.partition(" ")[0] for header in self.headers]
        self.digests: list[str] = index["digests"]
        self.offsets = np.cumsum([0, *index["lengths"]])
        with np.load(folder / "unknown.npz") as unknown:
            self.gaps: iv.Intervals = unknown["gaps"]
            # Single runs of N can be half as many as the bases, so they are found when needed.
            self._areas_with_n: iv.Intervals = unknown["areas"]
        self.checksum: str = index["checksum"]
        with (folder / "bases").open("rb") as file:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    @classmethod
    def from_fasta(cls, path: str | Path) -> Genome:
        path = require_file(path)
        folder = files.cache_dir("genomes") / f"v{formats.GENOME.version}-{files.file_digest(path)}"

        def read(folder: Path) -> Genome:
            genome = cls(folder)
            if files.file_digest(folder / "bases") != genome.checksum:
                raise InputError("its bases are cut short or changed")
            return genome

        return files.cached(folder, lambda temporary: prepare_genome(path, temporary), read)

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

    def unknown_runs(self, start: int, end: int) -> Iterator[iv.Intervals]:
        """The runs of N in [start, end), a block of the genome at a time."""
        areas = iv.clip(self._areas_with_n, start, end)
        while len(areas):
            first = int(areas[0, 0])
            last = min(first + BLOCK, int(areas[-1, 1]))
            if len(runs := iv.from_mask(self.fetch(first, last) == N, first)):
                yield runs
            areas = iv.clip(areas, last, end) if last < end else areas[:0]

    def known_parts(self, merged: iv.Intervals, start: int, end: int) -> Iterator[iv.Intervals]:
        """`merged` within [start, end) and less its N, in pieces that part only at an N."""
        for runs in self.unknown_runs(start, end):
            yield iv.subtract(iv.clip(merged, start, runs[-1, 1]), runs)
            start = int(runs[-1, 1])
        if start < end:
            yield iv.clip(merged, start, end)

    def count_known(self, ranges: iv.Intervals, inside: iv.Intervals | None = None) -> NDArray:
        """How many bases of each range are not N; with `inside`, only of those that it covers."""
        counts = ranges[:, 1] - ranges[:, 0] if inside is None else iv.covered(inside, ranges)
        for runs in self.unknown_runs(ranges.min(), ranges.max()) if len(ranges) else ():
            first, last = runs[0, 0], runs[-1, 1]
            if inside is not None:
                runs = iv.subtract(runs, iv.complement(inside, first, last))
            near = (ranges[:, 0] < last) & (ranges[:, 1] > first)
            counts[near] -= iv.covered(runs, ranges[near])
        return counts

    def known_bases(self, span: Span) -> int:
        return span.length - sum(map(iv.total, self.unknown_runs(span.start, span.end)))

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
    headers, lengths, digests, hasher = [], [], [], xxhash.xxh3_64()
    with (folder / "bases").open("wb") as output:
        for item in read_fasta(path):
            if isinstance(item, str):
                headers.append(item)
                lengths.append(0)
                digests.append(hasher.hexdigest())
                hasher.reset()
            else:
                output.write(item)
                hasher.update(item)
                lengths[-1] += len(item)
    digests = [*digests[1:], hasher.hexdigest()]  # Each was taken when the next record began.
    gaps, areas, known = [iv.as_intervals([])], [iv.as_intervals([])], 0
    with (folder / "bases").open("rb") as bases:
        while block := bases.read(BLOCK):
            end = bases.tell()
            runs = iv.from_mask(np.frombuffer(block, np.uint8) == N, end - len(block))
            at_an_edge = (runs[:, 0] == end - len(block)) | (runs[:, 1] == end)
            gaps.append(runs[_is_gap(runs) | at_an_edge])
            areas.append(iv.bridge(runs, _AREA_REACH))
            known += len(block) - iv.total(runs)
    if not known:
        raise InputError(f"{path} holds no A, C, G or T.")
    joined = iv.merge(np.concatenate(gaps))
    np.savez(
        folder / "unknown.npz", gaps=joined[_is_gap(joined)], areas=iv.merge(np.concatenate(areas))
    )
    index = {"headers": headers, "lengths": lengths, "digests": digests}
    checksum = files.file_digest(folder / "bases")
    files.write_json(folder / "index.json", index | {"checksum": checksum}, formats.GENOME)


def _is_gap(runs: iv.Intervals) -> NDArray[np.bool_]:
    return runs[:, 1] - runs[:, 0] >= SHORTEST_GAP
