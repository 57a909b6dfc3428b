"""The language that ops are lowered to: kernel calls on memory that is placed later."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cnn_cli.backends.cpu.layout import LINE, aligned_zeros, round_up, staggered


@dataclass(eq=False)
class Slot:
    """An activation or its gradient. A call sees the chunk of images that is "in hand"."""

    floats: int
    """For each image."""


class Scratch(NamedTuple):
    """Memory that keeps its contents only during one pass over the images in hand."""

    start: int
    floats: int


class Private:
    """An array for each thread, which other threads may read after a barrier."""

    def __init__(self, threads: int, floats: int) -> None:
        self.step = staggered(floats)
        self.all = aligned_zeros(threads * self.step)


class Shared(NamedTuple):
    """An array for the whole batch. A call sees it from the first image in hand onwards."""

    all: np.ndarray
    floats: int
    """For each image."""


class Within(NamedTuple):
    """An address at an offset of `floats` from the start of other memory."""

    memory: Any
    floats: int


class Counter(NamedTuple):
    """A number that grows with the first image in hand, counted in the batch or in the thread."""

    in_batch: bool


FIRST_IMAGE = Counter(in_batch=True)
RESUME = Counter(in_batch=False)
"""False for a thread's first images in a step, when its sums have to start afresh."""


class Call(NamedTuple):
    kernel: str
    arguments: dict[str, Any]


def call(kernel: str, /, **arguments: Any) -> Call:
    """Arrays are passed by address, and None as a null pointer."""
    return Call(kernel, arguments)


def scratch(*sizes: int) -> list[Scratch]:
    """Scratch areas with the given numbers of floats, which do not overlap."""
    areas, start = [], 0
    for floats in sizes:
        areas.append(Scratch(start, floats))
        start += round_up(floats, LINE)
    return areas


class EachImage(NamedTuple):
    """A pass over a thread's share of the batch, given how many images it has in hand."""

    calls: Callable[[int], list[Call]]
    fewest: int = 1
    """How many images to take at once, so that reading the weights is worth its cost."""


class EachThread(NamedTuple):
    """Calls that a thread makes once, given its number."""

    calls: Callable[[int], list[Call]]


class Barrier:
    """Waits for every thread."""


Pass = EachImage | EachThread | Barrier
Passes = tuple[list[Pass], list[Pass]]
"""A node's passes, forward and backward."""


def each_image(
    forward: Callable[[int], list[Call]], backward: Callable[[int], list[Call]]
) -> Passes:
    return [EachImage(forward)], [EachImage(backward)]
