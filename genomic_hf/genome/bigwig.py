"""Write a bigWig, and make sure that it can be read."""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from genomic_hf.common.errors import InputError
from genomic_hf.genome.genome import Genome

_TREE, _NODE = struct.Struct("<4sIIIQ8x"), struct.Struct("<?xH")
_MOST_IN_A_NODE = 65_535


def write_bigwig(
    path: Path, genome: Genome, pieces: Iterable[tuple[int, int, NDArray[np.float32]]]
) -> None:
    """`pieces` are (sequence, first position, values), in order. NaN is left out."""
    import pybigtools

    written, failure = 0, None

    def entries() -> Iterator[Iterator[tuple[str, int, int, float]]]:
        nonlocal written, failure
        try:
            for sequence, start, values in pieces:
                firsts = np.flatnonzero(np.diff(values, prepend=np.nan) != 0)
                edges = np.append(firsts, len(values)) + (start - genome.offsets[sequence])
                known = ~np.isnan(values[firsts])
                written += int(np.diff(edges)[known].sum())
                columns = edges[:-1][known], edges[1:][known], values[firsts][known]
                yield zip(repeat(genome.names[sequence]), *(column.tolist() for column in columns))
        except BaseException as error:  # The writer would print it and return as if all were well.
            failure = error

    sizes = dict(zip(genome.names, np.diff(genome.offsets).tolist(), strict=True))
    pybigtools.open(str(path), "w").write(sizes, chain.from_iterable(entries()))
    if failure is not None:
        raise failure
    try:
        _mend_name_index(path)
        with pybigtools.open(str(path), "r") as track:
            stored = track.info()["summary"]["basesCovered"]
    except Exception:
        stored = None
    if stored != written:
        raise InputError(f"Writing the bigWig in {path.parent} failed; is the disk full?")


def _mend_name_index(path: Path) -> None:
    """The writer puts all names in one node, whose count wraps; this appends a two-level tree."""
    with path.open("r+b") as file:
        file_magic, tree_at = struct.unpack("<4s4xQ", file.read(16))
        file.seek(tree_at)
        magic, _, key_size, value_size, count = _TREE.unpack(file.read(_TREE.size))
        if count <= _MOST_IN_A_NODE:
            return
        file.seek(_NODE.size, os.SEEK_CUR)
        items = sorted(file.read(key_size + value_size) for _ in range(count))
        block = math.isqrt(count) + 1
        leaves = [items[start : start + block] for start in range(0, count, block)]
        tree_at = file.seek(0, os.SEEK_END)
        file.write(_TREE.pack(magic, block, key_size, value_size, count))
        file.write(_NODE.pack(False, len(leaves)))
        leaf_at = file.tell() + len(leaves) * (key_size + 8)
        for leaf in leaves:
            file.write(leaf[0][:key_size] + struct.pack("<Q", leaf_at))
            leaf_at += _NODE.size + len(leaf) * (key_size + value_size)
        file.writelines(_NODE.pack(True, len(leaf)) + b"".join(leaf) for leaf in leaves)
        file.write(file_magic)  # A bigWig ends as it starts.
        file.seek(8)
        file.write(struct.pack("<Q", tree_at))
