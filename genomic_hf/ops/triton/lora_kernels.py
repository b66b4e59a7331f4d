"""LoRA's thin matmuls, with dropout from a hash of the position, so no mask is drawn or saved.

COUNT projections that share an input read it once. Their A factors are stacked, and each has its
own mask.
"""

import triton
import triton.language as tl


@triton.jit
def _kept(place: tl.tensor, seed: tl.tensor, drop: tl.tensor, which: tl.tensor) -> tl.tensor:
    """True for a share of 1 - drop / 2**24 of the places, by MurmurHash3's finaliser."""
    h = place.to(tl.uint32) * 0x2545F491 + (seed.to(tl.uint32) + which * 0x1B873593)
    h = (h ^ (h >> 16)) * 0x85EBCA6B
    h = (h ^ (h >> 13)) * 0xC2B2AE35
    return (h >> 8).to(tl.int32) >= drop


@triton.jit(do_not_specialize=["seed", "drop"])
def drop_values(
    x: tl.tensor,
    result: tl.tensor,
    seed: tl.tensor,
    drop: tl.tensor,
    size: tl.tensor,
    WHICH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + i, i < size, other=0.0)
    tl.store(result + i, tl.where(_kept(i, seed, drop, WHICH), value, 0.0), i < size)


@triton.jit(do_not_specialize=["seed", "drop"])
def lora_down(
    x: tl.tensor,
    a: tl.tensor,
    low: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    rank: tl.tensor,
    scale: tl.tensor,
    seed: tl.tensor,
    drop: tl.tensor,
    COUNT: tl.constexpr,
    RANK: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    t, r = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), tl.arange(0, RANK)
    totals = ()
    for _ in tl.static_range(COUNT):
        totals += (tl.zeros((ROWS, RANK), tl.float32),)
    for first in range(0, width, COLUMNS):
        c = first + tl.arange(0, COLUMNS)
        place, in_a = t[:, None] * width + c[None, :], (r < rank)[None, :] & (c < width)[:, None]
        value = tl.load(x + place, (t < rows)[:, None] & (c < width)[None, :], other=0.0)
        sums = ()
        for k in tl.static_range(COUNT):
            factor = tl.load(a + (k * rank + r[None, :]) * width + c[:, None], in_a, other=0.0)
            kept = tl.where(_kept(place, seed, drop, k), value, 0.0)
            sums += (tl.dot(kept, factor, totals[k], input_precision="ieee"),)
        totals = sums
    inside = (t < rows)[:, None] & (r < rank)[None, :]
    for k in tl.static_range(COUNT):
        place = (k * rows + t[:, None]) * rank + r[None, :]
        tl.store(low + place, (totals[k] * scale).to(low.dtype.element_ty), inside)


@triton.jit(do_not_specialize=["seed", "drop"])
def lora_down_backward(
    x: tl.tensor,
    a: tl.tensor,
    d_low: tl.tensor,
    d_x: tl.tensor,
    d_a: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    rank: tl.tensor,
    seed: tl.tensor,
    drop: tl.tensor,
    COUNT: tl.constexpr,
    RANK: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    c, r = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS), tl.arange(0, RANK)
    of_a, in_a = r[:, None] * width + c[None, :], (r < rank)[:, None] & (c < width)[None, :]
    factors, totals = (), ()
    for k in tl.static_range(COUNT):
        factors += (tl.load(a + k * rank * width + of_a, in_a, other=0.0),)
        totals += (tl.zeros((COLUMNS, RANK), tl.float32),)
    for offset in range(0, SPAN, ROWS):
        t = tl.program_id(1).to(tl.int64) * SPAN + offset + tl.arange(0, ROWS)
        place, inside = t[:, None] * width + c[None, :], (t < rows)[:, None] & (c < width)[None, :]
        value, in_low = (
            tl.load(x + place, inside, other=0.0),
            (t < rows)[:, None] & (r < rank)[None, :],
        )
        spread, sums = tl.zeros((ROWS, COLUMNS), tl.float32), ()
        for k in tl.static_range(COUNT):
            kept = _kept(place, seed, drop, k)
            outer = tl.load(d_low + (k * rows + t[:, None]) * rank + r[None, :], in_low, other=0.0)
            dropped = tl.trans(tl.where(kept, value, 0.0))
            sums += (tl.dot(dropped, outer, totals[k], input_precision="ieee"),)
            spread += tl.where(kept, tl.dot(outer, factors[k], input_precision="ieee"), 0.0)
        totals = sums
        tl.store(d_x + place, spread.to(d_x.dtype.element_ty), inside)
    for k in tl.static_range(COUNT):
        start = (tl.program_id(1).to(tl.int64) * COUNT + k) * rank * width
        tl.store(d_a + start + of_a, tl.trans(totals[k]), in_a)
