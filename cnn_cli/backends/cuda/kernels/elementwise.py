"""Kernels in which a program takes BLOCK consecutive values of SIZE."""

import triton
import triton.language as tl

from cnn_cli.backends.cuda.kernels.shared import (
    ADAM_EPS,
    FIRST_DEBIAS,
    MOMENTUM,
    RATE,
    SCHEDULE_COLUMNS,
    SECOND_DEBIAS,
    draw,
    read,
)


@triton.jit
def _block(SIZE: tl.constexpr, BLOCK: tl.constexpr) -> tuple:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    return at, at < SIZE


@triton.jit
def clear(y: tl.tensor, SIZE: tl.constexpr, BLOCK: tl.constexpr) -> None:
    at, wanted = _block(SIZE, BLOCK)
    tl.store(y + at, 0.0, wanted)


@triton.jit
def add(
    x: tl.tensor, other: tl.tensor, y: tl.tensor, SIZE: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    at, wanted = _block(SIZE, BLOCK)
    tl.store(y + at, tl.load(x + at, wanted).to(tl.float32) + tl.load(other + at, wanted), wanted)


@triton.jit
def multiply(
    x: tl.tensor,
    gate: tl.tensor,
    y: tl.tensor,
    PIXELS: tl.constexpr,
    PITCH: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Each pixel of `gate` multiplies a run of PIXELS pixels of x."""
    at, wanted = _block(SIZE, BLOCK)
    factor = tl.load(gate + at // (PIXELS * PITCH) * PITCH + at % PITCH, wanted)
    tl.store(y + at, tl.load(x + at, wanted).to(tl.float32) * factor, wanted)


@triton.jit
def gate_gradient(
    x: tl.tensor,
    dy: tl.tensor,
    d_gate: tl.tensor,
    PIXELS: tl.constexpr,
    PITCH: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    at, wanted = _block(SIZE, BLOCK)
    first, total = at // PITCH * (PIXELS * PITCH) + at % PITCH, tl.zeros((BLOCK,), tl.float32)
    for pixel in range(PIXELS):
        place = first + pixel * PITCH
        total += tl.load(x + place, wanted).to(tl.float32) * tl.load(dy + place, wanted)
    tl.store(d_gate + at, total, wanted)


@triton.jit
def copy_channels(
    x: tl.tensor,
    y: tl.tensor,
    X_FIRST: tl.constexpr,
    X_PITCH: tl.constexpr,
    Y_FIRST: tl.constexpr,
    Y_PITCH: tl.constexpr,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Writes WIDTH values for each pixel: CHANNELS from x, and then zeros."""
    at, wanted = _block(SIZE, BLOCK)
    pixel, channel = at // WIDTH, at % WIDTH
    values = tl.load(
        x + pixel * X_PITCH + X_FIRST + channel, wanted & (channel < CHANNELS), other=0
    )
    tl.store(y + pixel * Y_PITCH + Y_FIRST + channel, values, wanted)


@triton.jit
def gather(
    x: tl.tensor,
    places: tl.tensor,
    y: tl.tensor,
    X_ROW: tl.constexpr,
    Y_ROW: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """For each row, y[i] = x[places[i]], or 0 where that is negative."""
    at, wanted = _block(SIZE, BLOCK)
    place = tl.load(places + at % Y_ROW, wanted, other=-1)
    tl.store(y + at, tl.load(x + at // Y_ROW * X_ROW + place, place >= 0, other=0), wanted)


@triton.jit
def mix(
    x: tl.tensor,
    places: tl.tensor,
    weights: tl.tensor,
    y: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    TAPS: tl.constexpr,
    PITCH: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Each of an image's OUTPUTS pixels is a weighted sum of TAPS of its INPUTS pixels."""
    at, wanted = _block(SIZE, BLOCK)
    image, pixel = at // (OUTPUTS * PITCH), at // PITCH % OUTPUTS
    total = tl.zeros((BLOCK,), tl.float32)
    for tap in range(TAPS):
        place, weight = tl.load(places + pixel * TAPS + tap), tl.load(weights + pixel * TAPS + tap)
        total += weight * read(x, (image * INPUTS + place) * PITCH + at % PITCH, wanted)
    tl.store(y + at, total, wanted)


@triton.jit
def tokens(
    x: tl.tensor,
    table: tl.tensor,
    y: tl.tensor,
    ROW: tl.constexpr,
    PITCH: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """`table` is the class token, then the positions. An image has ROW values in y."""
    at, wanted = _block(SIZE, BLOCK)
    image, place = at // ROW, at % ROW
    value = read(x, at - (image + 1) * PITCH, wanted & (place >= PITCH))
    value += read(table, place, place < PITCH)
    tl.store(y + at, value + tl.load(table + PITCH + place), wanted)


@triton.jit
def scatter(
    x: tl.tensor, places: tl.tensor, y: tl.tensor, SIZE: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    at, wanted = _block(SIZE, BLOCK)
    place = tl.load(places + at, wanted, other=-1)
    tl.store(y + place, tl.load(x + at, wanted), place >= 0)


@triton.jit
def record(
    x: tl.tensor,
    maps: tl.tensor,
    cursor: tl.tensor,
    CHANNELS: tl.constexpr,
    PITCH: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Hands back this step's outputs, without their spare channels."""
    at, wanted = _block(SIZE, BLOCK)
    values = tl.load(x + at // CHANNELS * PITCH + at % CHANNELS, wanted)
    tl.store(maps + tl.load(cursor).to(tl.int64) * SIZE + at, values, wanted)


@triton.jit
def drop(
    x: tl.tensor,
    y: tl.tensor,
    keys: tl.tensor,
    cursor: tl.tensor,
    SALT: tl.constexpr,
    THRESHOLD: tl.constexpr,
    SCALE: tl.constexpr,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    PITCH: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    at, wanted = _block(SIZE, BLOCK)
    place = (at // (PIXELS * PITCH) * CHANNELS + at % PITCH) * PIXELS + at // PITCH % PIXELS
    drawn = draw(place.to(tl.uint32), tl.load(keys + tl.load(cursor)) ^ SALT)
    value = tl.load(x + at, wanted).to(tl.float32) * SCALE
    tl.store(y + at, tl.where(drawn < THRESHOLD, 0.0, value), wanted)


@triton.jit
def load_images(
    source: tl.tensor,
    order: tl.tensor,
    warps: tl.tensor,
    gain: tl.tensor,
    offset: tl.tensor,
    cursor: tl.tensor,
    y: tl.tensor,
    IMAGES: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    CHANNELS: tl.constexpr,
    PITCH: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    at, wanted = _block(SIZE, BLOCK)
    channel, column, row = at % PITCH, at // PITCH % WIDTH, at // (PITCH * WIDTH) % HEIGHT
    real = wanted & (channel < CHANNELS)
    sample = tl.load(cursor) * IMAGES + at // (PITCH * WIDTH * HEIGHT)
    image = tl.load(order + sample, real, other=0).to(tl.int64)
    plane = source + image * (HEIGHT * WIDTH * CHANNELS) + channel
    if warps is None:
        value = tl.load(plane + (row * WIDTH + column) * CHANNELS, real, other=0).to(tl.float32)
    else:
        top, bottom, lower = _neighbours(warps + 6 * sample, row, column, real, HEIGHT)
        left, right, righter = _neighbours(warps + 6 * sample + 3, row, column, real, WIDTH)
        high = _between(plane + top * (WIDTH * CHANNELS), left, right, righter, real, CHANNELS)
        low = _between(plane + bottom * (WIDTH * CHANNELS), left, right, righter, real, CHANNELS)
        value = high + lower * (low - high)
    value = value * tl.load(gain + channel, real, other=0) + tl.load(
        offset + channel, real, other=0
    )
    tl.store(y + at, value, wanted)


@triton.jit
def _neighbours(
    warp: tl.tensor, row: tl.tensor, column: tl.tensor, real: tl.tensor, LENGTH: tl.constexpr
) -> tuple:
    place = tl.load(warp, real, other=0) * row + tl.load(warp + 1, real, other=0) * column
    place = tl.minimum(tl.maximum(place + tl.load(warp + 2, real, other=0), 0.0), LENGTH - 1.0)
    low = place.to(tl.int32)
    return low, tl.minimum(low + 1, LENGTH - 1), place - low


@triton.jit
def _between(
    line: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
    righter: tl.tensor,
    real: tl.tensor,
    STEP: tl.constexpr,
) -> tl.tensor:
    first = tl.load(line + left * STEP, real, other=0).to(tl.float32)
    return first + righter * (tl.load(line + right * STEP, real, other=0).to(tl.float32) - first)


@triton.jit
def update(
    values: tl.tensor,
    rounded: tl.tensor,
    gradients: tl.tensor,
    first_moments: tl.tensor,
    second_moments: tl.tensor,
    places: tl.tensor,
    schedule: tl.tensor,
    cursor: tl.tensor,
    ADAM: tl.constexpr,
    WEIGHT_DECAY: tl.constexpr,
    SECOND_DECAY: tl.constexpr,
    DECAYED: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Also writes the `rounded` weights that products read. Padding has no place, and stays 0."""
    at, wanted = _block(SIZE, BLOCK)
    row = schedule + tl.load(cursor) * SCHEDULE_COLUMNS
    rate, momentum = tl.load(row + RATE), tl.load(row + MOMENTUM)
    decay = tl.where(at < DECAYED, WEIGHT_DECAY, 0.0)
    value, first = tl.load(values + at, wanted), tl.load(first_moments + at, wanted)
    gradient = tl.where(tl.load(places + at, wanted) < 0, 0.0, tl.load(gradients + at, wanted))
    if ADAM:
        first += (gradient - first) * (1 - momentum)
        second = tl.load(second_moments + at, wanted)
        second += (gradient * gradient - second) * (1 - SECOND_DECAY)
        tl.store(second_moments + at, second, wanted)
        spread = tl.sqrt(second * tl.load(row + SECOND_DEBIAS)) + ADAM_EPS
        value = value * (1 - rate * decay) - first * rate * tl.load(row + FIRST_DEBIAS) / spread
    else:
        gradient += value * decay
        first = first * momentum + gradient
        value -= (gradient + first * momentum) * rate
    tl.store(first_moments + at, first, wanted)
    tl.store(values + at, value, wanted)
    tl.store(rounded + at, value, at < DECAYED)


@triton.jit
def advance(cursor: tl.tensor, SIZE: tl.constexpr, BLOCK: tl.constexpr) -> None:
    at, wanted = _block(SIZE, BLOCK)
    tl.atomic_add(cursor + at, 1, wanted, sem="relaxed")
