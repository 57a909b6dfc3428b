"""Pooling and resampling.

Window `w` of an image covers the pixels `members[starts[w]:starts[w + 1]]`.
"""

from cnn_cli.backends.cpu.kernels.registry import Floats, Words, kernel
from cnn_cli.backends.cpu.kernels.simd import LANES, load, splat, store, where


@kernel
def max_pool(
    x: Floats,
    signs: Floats,
    y: Floats,
    winners: Floats,
    starts: Words,
    members: Words,
    windows: int,
    pixels: int,
    pitch: int,
    images: int,
) -> None:
    """Picks the value that is largest once multiplied by its channel's entry in `signs`."""
    for image in range(images):
        for window in range(windows):
            first, last = starts[window], starts[window + 1]
            for lane in range(0, pitch, LANES):
                origin, sign = image * pixels * pitch + lane, load(signs, lane)
                best = load(x, origin + members[first] * pitch)
                score, winner, place = best * sign, splat(0), splat(0)
                for member in range(first + 1, last):
                    value = load(x, origin + members[member] * pitch)
                    better = value * sign > score
                    place += 1
                    best, winner = where(better, value, best), where(better, place, winner)
                    score = where(better, value * sign, score)
                at = (image * windows + window) * pitch + lane
                store(y, at, best)
                store(winners, at, winner)


@kernel
def mix_pixels(
    x: Floats,
    shares: Floats,
    y: Floats,
    starts: Words,
    members: Words,
    windows: int,
    pixels: int,
    pitch: int,
    images: int,
) -> None:
    for image in range(images):
        for window in range(windows):
            for lane in range(0, pitch, LANES):
                total = splat(0)
                for member in range(starts[window], starts[window + 1]):
                    at = (image * pixels + members[member]) * pitch + lane
                    total += load(x, at) * shares[member]
                store(y, (image * windows + window) * pitch + lane, total)


@kernel
def pool_back(
    dy: Floats,
    routes: Floats,
    maximum: bool,
    dx: Floats,
    accumulate: bool,
    starts: Words,
    members: Words,
    windows: int,
    pixels: int,
    pitch: int,
    images: int,
) -> None:
    """`routes` is a max pool's winners, or else each member's share."""
    for image in range(images):
        for window in range(windows):
            for lane in range(0, pitch, LANES):
                at = (image * windows + window) * pitch + lane
                gradient, place = load(dy, at), splat(0)
                winner = load(routes, at) if maximum else place
                for member in range(starts[window], starts[window + 1]):
                    part = (
                        where(winner == place, gradient, 0)
                        if maximum
                        else gradient * routes[member]
                    )
                    target = (image * pixels + members[member]) * pitch + lane
                    store(dx, target, part + load(dx, target) if accumulate else part)
                    place += 1
