"""Labelled rows in three splits. Equal sequences, and reverse complements, stay together."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import xxhash

from genomic_hf.common.errors import InputError, some
from genomic_hf.data.splits import HELD_OUT_SHARE, SPLITS

_COMPLEMENT = str.maketrans("ACGT", "TGCA")
_MOST_REMEMBERED = 5000


class Rows(NamedTuple):
    names: list[str]
    sequences: list[str]
    labels: np.ndarray

    def select(self, indices: list[int] | np.ndarray) -> Rows:
        names, sequences = ([column[index] for index in indices] for column in self[:2])
        return Rows(names, sequences, self.labels[np.asarray(indices, dtype=np.int64)])

    def keys(self) -> list[str]:
        """A hash of each sequence that its reverse complement shares."""
        strands = ((text, text.translate(_COMPLEMENT)[::-1]) for text in self.sequences)
        return [xxhash.xxh3_64_hexdigest(min(pair).encode()) for pair in strands]


def complete_splits(given: dict[str, Rows]) -> tuple[dict[str, Rows], list[str]]:
    """What is missing is drawn from training: a tenth of each class, in the order of the hashes."""
    train, splits = given["train"], dict(given)
    missing = [name for name in ("test", "validation") if name not in given]
    groups = defaultdict(list)
    for index, key in enumerate(train.keys()):
        groups[key].append(index)
    strata = defaultdict(list)
    for key in sorted(groups):
        strata[train.labels[groups[key]].min() if train.labels.ndim == 1 else 0].append(groups[key])
    chosen: dict[str, list[int]] = {name: [] for name in ("train", *missing)}
    for stratum in strata.values():
        count = max(round(HELD_OUT_SHARE * len(stratum)), 1)
        for name in missing if len(stratum) > len(missing) else ():
            chosen[name] += [index for group in stratum[:count] for index in group]
            del stratum[:count]
        chosen["train"] += [index for group in stratum for index in group]
    splits |= {name: train.select(sorted(indices)) for name, indices in chosen.items()}
    for name in SPLITS:
        if not splits[name].sequences:
            raise InputError(f"No row is left for the {name} split. Give it more data.")
    notes = [f"No {name} table was given, so it is a tenth of the rows." for name in missing]
    for name, other in (("test", "train"), ("validation", "train"), ("test", "validation")):
        notes += shared_warning(splits[name], set(splits[other].keys()), name, other)
    return {name: splits[name] for name in SPLITS}, notes


def shared_warning(rows: Rows, seen: set[str], split: str, other: str, verb: str = "") -> list[str]:
    shared = [name for name, key in zip(rows.names, rows.keys(), strict=True) if key in seen]
    if not shared:
        return []
    return [
        f"Warning: {verb}{len(shared):,} of {len(rows.names):,} {split} sequences are in the "
        f"{other} data too, as they are or as reverse complements, so scores are too high: "
        f"{some(shared)}."
    ]


def remembered(rows: Rows) -> str:
    """The smallest hashes, for a model to know some of its training data again."""
    return " ".join(sorted(set(rows.keys()))[:_MOST_REMEMBERED])
