"""The loss and the update."""

import math

from cnn_cli.backends import plan as columns
from cnn_cli.backends.cpu.kernels.registry import Floats, Ints, inlined, kernel
from cnn_cli.backends.cpu.kernels.simd import LANES, Vector, absolute, load, sqrt, store, where
from cnn_cli.backends.plan import ADAM_EPS, SCHEDULE_COLUMNS


@kernel
def cross_entropy(
    x: Floats,
    dx: Floats,
    labels: Ints,
    order: Ints,
    losses: Floats,
    hits: Floats,
    smoothing: float,
    cursor: Ints,
    batch: int,
    first_image: int,
    images: int,
    classes: int,
    pitch: int,
) -> None:
    for image in range(images):
        sample, row = cursor[0] * batch + first_image + image, image * pitch
        right, best = labels[order[sample]], 0
        for label in range(classes):
            if x[row + label] > x[row + best]:
                best = label
        total = 0.0
        for label in range(classes):
            # The floor keeps the gradients of confident answers from turning subnormal, and slow.
            dx[row + label] = math.exp(max(x[row + label] - x[row + best], -30.0))
            total += dx[row + label]
        loss = math.log(total)
        for label in range(pitch):
            gradient = 0.0
            if label < classes:
                target = smoothing / classes + (1.0 - smoothing if label == right else 0.0)
                loss -= target * (x[row + label] - x[row + best])
                gradient = (dx[row + label] / total - target) / batch
            dx[row + label] = gradient
        losses[sample], hits[sample] = loss, best == right


@inlined
def _flushed(moment: Vector) -> Vector:
    """A dead unit's moments decay into subnormal numbers, which are slow."""
    return where(absolute(moment) < 1e-30, 0, moment)


@kernel
def update(
    values: Floats,
    gradients: Floats,
    first_moments: Floats,
    second_moments: Floats,
    start: int,
    stop: int,
    adam: bool,
    weight_decay: float,
    second_decay: float,
    schedule: Floats,
    cursor: Ints,
) -> None:
    row = cursor[0] * SCHEDULE_COLUMNS
    rate, momentum = schedule[row + columns.RATE], schedule[row + columns.MOMENTUM]
    step = rate * schedule[row + columns.FIRST_DEBIAS]
    debias = schedule[row + columns.SECOND_DEBIAS]
    for at in range(start, stop, LANES):
        value, gradient, first = load(values, at), load(gradients, at), load(first_moments, at)
        if adam:
            first += (gradient - first) * (1 - momentum)
            second = load(second_moments, at)
            second += (gradient * gradient - second) * (1 - second_decay)
            store(second_moments, at, _flushed(second))
            change = first * step / (sqrt(second * debias) + ADAM_EPS)
            store(values, at, value * (1 - rate * weight_decay) - change)
        else:
            gradient += value * weight_decay
            first = first * momentum + gradient
            store(values, at, value - (gradient + first * momentum) * rate)
        store(first_moments, at, _flushed(first))
