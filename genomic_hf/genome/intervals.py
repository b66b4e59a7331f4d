"""Sets of 0-based, half-open intervals, as (n, 2) arrays. Results are sorted and disjoint."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Intervals = NDArray[np.int64]


def as_intervals(pairs: Any) -> Intervals:
    return np.asarray(pairs, dtype=np.int64).reshape(-1, 2)


def merge(intervals: Intervals) -> Intervals:
    """Join those that overlap or touch, and drop empty ones."""
    intervals = intervals[intervals[:, 1] > intervals[:, 0]]
    if not len(intervals):
        return intervals
    intervals = intervals[np.argsort(intervals[:, 0], kind="stable")]
    reach = np.maximum.accumulate(intervals[:, 1])
    first = np.flatnonzero(np.append(True, intervals[1:, 0] > reach[:-1]))
    return np.stack([intervals[first, 0], reach[np.append(first[1:] - 1, -1)]], axis=1)


def bridge(merged: Intervals, distance: int) -> Intervals:
    """Join those that lie within `distance` of each other."""
    return merge(merged + np.array([0, distance])) - np.array([0, distance])


def clip(merged: Intervals, start: int, end: int) -> Intervals:
    """The parts that lie in [start, end)."""
    edges = merged.reshape(-1)
    first = int(edges.searchsorted(start, "right")) // 2
    last = (int(edges.searchsorted(end, "left")) + 1) // 2
    return merged[first:last].clip(start, end)


def complement(merged: Intervals, start: int, end: int) -> Intervals:
    between = np.concatenate([[start], clip(merged, start, end).reshape(-1), [end]]).reshape(-1, 2)
    return between[between[:, 1] > between[:, 0]]


def gaps(merged: Intervals) -> Intervals:
    """What lies between each interval and the next."""
    return merged.ravel()[1:-1].reshape(-1, 2)


def subtract(merged: Intervals, holes: Intervals) -> Intervals:
    if not len(merged) or not len(holes):
        return merged
    start, end = int(merged[0, 0]), int(merged[-1, 1])
    outside = np.concatenate([complement(merged, start, end), clip(holes, start, end)])
    return complement(merge(outside), start, end)


def covered(merged: Intervals, ranges: Intervals) -> NDArray[np.int64]:
    """How many bases of each range the intervals cover."""
    if not len(merged):
        return np.zeros(len(ranges), dtype=np.int64)
    before = np.append(0, np.cumsum(merged[:, 1] - merged[:, 0]))
    begun = merged[:, 0].searchsorted(ranges, "left")
    overhang = np.where(begun > 0, np.maximum(merged[begun - 1, 1] - ranges, 0), 0)
    up_to = before[begun] - overhang
    return up_to[:, 1] - up_to[:, 0]


def total(intervals: Intervals) -> int:
    return int((intervals[:, 1] - intervals[:, 0]).sum())


def to_mask(merged: Intervals, start: int, end: int) -> NDArray[np.bool_]:
    lengths = np.diff(np.concatenate([[start], clip(merged, start, end).reshape(-1), [end]]))
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)


def from_mask(mask: NDArray[np.bool_], start: int = 0) -> Intervals:
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2) + start


def count_equal(first: Intervals, second: Intervals) -> int:
    """How many intervals the two sets share with both boundaries exact."""
    _, here, there = np.intersect1d(first[:, 0], second[:, 0], return_indices=True)
    return int((first[here, 1] == second[there, 1]).sum())
