"""The Hyena operator's kernels: gate, convolve, gate. Their bodies are as they were timed.

Signals are contiguous (batch, length, channels); filters are in lag order. Sums are in float32.
A convolution's gradient is the same convolution with time reversed, so each kernel runs both ways.
"""

import triton
import triton.language as tl


@triton.jit
def _rows(
    x: tl.tensor,
    t: tl.tensor,
    c: tl.tensor,
    length: tl.tensor,
    stride: tl.tensor,
    inside: tl.tensor,
) -> tl.tensor:
    """x[t, c], and zero beyond the signal."""
    mask = ((t >= 0) & (t < length))[:, None] & inside[None, :]
    return tl.load(x + t[:, None].to(tl.int64) * stride + c[None, :], mask, other=0.0)


@triton.jit
def _put(
    x: tl.tensor,
    value: tl.tensor,
    t: tl.tensor,
    c: tl.tensor,
    length: tl.tensor,
    stride: tl.tensor,
    inside: tl.tensor,
) -> None:
    mask = ((t >= 0) & (t < length))[:, None] & inside[None, :]
    tl.store(x + t[:, None].to(tl.int64) * stride + c[None, :], value.to(x.dtype.element_ty), mask)


@triton.jit
def _filtered(
    x: tl.tensor,
    taps: tl.tensor,
    t: tl.tensor,
    c: tl.tensor,
    length: tl.tensor,
    stride: tl.tensor,
    inside: tl.tensor,
    TAPS: tl.constexpr,
    STEP: tl.constexpr = 1,
) -> tl.tensor:
    """A short convolution of x at rows t. `taps` is (TAPS, stride)."""
    total = tl.zeros((t.shape[0], c.shape[0]), tl.float32)
    for lag in tl.static_range(TAPS):
        tap = tl.load(taps + lag * stride + c, inside, other=0.0).to(tl.float32)
        total += _rows(x, t - lag * STEP, c, length, stride, inside).to(tl.float32) * tap[None, :]
    return total


@triton.jit
def _tile(
    length: tl.tensor, channels: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tuple:
    """This program's rows and channels, and where its batch row starts."""
    across = tl.cdiv(channels, COLUMNS)
    t = tl.program_id(0) // across * ROWS + tl.arange(0, ROWS)
    c = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    return t, c, c < channels, tl.program_id(1).to(tl.int64) * length * channels


@triton.jit
def gate_in(
    projected: tl.tensor,
    short: tl.tensor,
    z: tl.tensor,
    length: tl.tensor,
    channels: tl.tensor,
    TAPS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    t, c, inside, start = _tile(length, channels, ROWS, COLUMNS)
    projected += 3 * start
    x1 = _filtered(projected, short, t, c + channels, length, 3 * channels, inside, TAPS)
    v = _filtered(projected, short, t, c + 2 * channels, length, 3 * channels, inside, TAPS)
    _put(z + start, x1 * v, t, c, length, channels, inside)


@triton.jit
def gate_out(
    projected: tl.tensor,
    short: tl.tensor,
    y: tl.tensor,
    out: tl.tensor,
    length: tl.tensor,
    channels: tl.tensor,
    TAPS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    t, c, inside, start = _tile(length, channels, ROWS, COLUMNS)
    x2 = _filtered(projected + 3 * start, short, t, c, length, 3 * channels, inside, TAPS)
    gated = x2 * _rows(y + start, t, c, length, channels, inside).to(tl.float32)
    _put(out + start, gated, t, c, length, channels, inside)


@triton.jit
def gates_backward(
    projected: tl.tensor,
    short: tl.tensor,
    y: tl.tensor,
    d_out: tl.tensor,
    d_z: tl.tensor,
    d_projected: tl.tensor,
    length: tl.tensor,
    channels: tl.tensor,
    TAPS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    t, c, inside, start = _tile(length, channels, ROWS, COLUMNS)
    projected += 3 * start
    wide = 3 * channels
    for third in tl.static_range(3):
        total = tl.zeros((ROWS, COLUMNS), tl.float32)
        for lag in tl.static_range(TAPS):
            if third == 0:
                outer = _rows(d_out + start, t + lag, c, length, channels, inside)
                other = _rows(y + start, t + lag, c, length, channels, inside).to(tl.float32)
            else:
                outer = _rows(d_z + start, t + lag, c, length, channels, inside)
                partner = c + (3 - third) * channels
                other = _filtered(projected, short, t + lag, partner, length, wide, inside, TAPS)
            tap = tl.load(short + lag * wide + third * channels + c, inside, other=0.0)
            total += outer.to(tl.float32) * other * tap.to(tl.float32)[None, :]
        _put(d_projected + 3 * start, total, t, c + third * channels, length, wide, inside)


@triton.jit
def direct_filter(
    z: tl.tensor,
    taps: tl.tensor,
    y: tl.tensor,
    length: tl.tensor,
    channels: tl.tensor,
    TAPS: tl.constexpr,
    STEP: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    t, c, inside, start = _tile(length, channels, ROWS, COLUMNS)
    total = _filtered(z + start, taps, t, c, length, channels, inside, TAPS, STEP)
    _put(y + start, total, t, c, length, channels, inside)


@triton.jit
def toeplitz_filter(
    z: tl.tensor,
    taps: tl.tensor,
    skip: tl.tensor,
    y: tl.tensor,
    length: tl.tensor,
    channels: tl.tensor,
    TAPS: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    STEP: tl.constexpr,
    SEGMENT: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """One group of channels: a chunk of output is a few Toeplitz matrices times recent chunks."""
    REACH: tl.constexpr = (TAPS + CHUNK - 2) // CHUNK + 1
    group, i = tl.program_id(0), tl.arange(0, CHUNK)
    c, inside = group * WIDTH + tl.arange(0, PADDED), tl.arange(0, PADDED) < WIDTH
    start = tl.program_id(2).to(tl.int64) * length * channels
    matrices = ()
    for back in tl.static_range(REACH):
        lag = back * CHUNK + (i[:, None] - i[None, :]) * STEP
        matrices += (tl.load(taps + group * TAPS + lag, (lag >= 0) & (lag < TAPS), other=0.0),)
    direct = tl.load(skip + c, inside, other=0.0).to(tl.float32)
    for offset in range(0, SEGMENT, CHUNK):
        t = tl.program_id(1) * SEGMENT + offset + i
        total = _rows(z + start, t, c, length, channels, inside).to(tl.float32) * direct[None, :]
        for back in tl.static_range(REACH):
            recent = _rows(z + start, t - back * CHUNK * STEP, c, length, channels, inside)
            total = tl.dot(matrices[back], recent, total, input_precision="ieee")
        _put(y + start, total, t, c, length, channels, inside)


@triton.jit
def recurrence(
    z: tl.tensor,
    log_poles: tl.tensor,
    residues: tl.tensor,
    skip: tl.tensor,
    states: tl.tensor,
    y: tl.tensor,
    length: tl.tensor,
    channels: tl.tensor,
    MODES: tl.constexpr,
    STEP: tl.constexpr,
    WRITE: tl.constexpr,
    SEGMENT: tl.constexpr,
    COLUMNS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """The long filter's recurrence over one segment. Each thread holds all modes of its channels.

    Without WRITE it starts from zero and stores its last state; with it, it starts from `states`.
    """
    c = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    inside, segment, row = c < channels, tl.program_id(1), tl.program_id(2).to(tl.int64)
    start = row * length * channels + c
    states += (row * tl.num_programs(1) + segment) * MODES * channels + c
    poles, weights, state = (), (), ()
    for k in tl.static_range(MODES):
        poles += (tl.exp(tl.load(log_poles + k * channels + c, inside, other=0.0)),)
        weights += (tl.load(residues + k * channels + c, inside, other=0.0),)
        state += (tl.load(states + k * channels, inside, other=0.0) if WRITE else 0.0 * poles[k],)
    direct = tl.load(skip + c, inside, other=0.0).to(tl.float32)
    for offset in range(0, tl.minimum(SEGMENT, length - segment * SEGMENT), UNROLL):
        first = segment * SEGMENT + offset
        places, masks, inputs = (), (), ()
        for u in tl.static_range(UNROLL):  # Loads come first, so that they overlap.
            t = first + u if STEP == 1 else length - 1 - first - u
            places += (start + t.to(tl.int64) * channels,)
            masks += (c < tl.where(first + u < length, channels, 0),)
            inputs += (tl.load(z + places[u], masks[u], other=0.0),)
        for u in tl.static_range(UNROLL):
            x = inputs[u].to(tl.float32)
            total, stepped = x * direct, ()
            for k in tl.static_range(MODES):
                stepped += (state[k] * poles[k] + x,)
                total += stepped[k] * weights[k]
            state = stepped
            if WRITE:
                tl.store(y + places[u], total.to(y.dtype.element_ty), masks[u])
    if not WRITE:
        for k in tl.static_range(MODES):
            tl.store(states + k * channels, state[k], inside)


@triton.jit
def carry_states(
    states: tl.tensor,
    log_poles: tl.tensor,
    segments: tl.tensor,
    size: tl.tensor,
    SEGMENT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Replace what each segment leaves with what it enters with."""
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    decay = tl.exp(tl.load(log_poles + i, i < size, other=0.0) * SEGMENT)
    states += tl.program_id(1).to(tl.int64) * segments * size + i
    carried = tl.zeros((BLOCK,), tl.float32)
    for _ in range(segments):
        left = tl.load(states, i < size, other=0.0)
        tl.store(states, carried, i < size)
        carried = carried * decay + left
        states += size
