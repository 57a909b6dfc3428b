"""Winograd's minimal filtering: y = OUTPUT [(FILTER g) * (INPUT d)], along each axis in turn."""

from functools import cache
from typing import NamedTuple

import numpy as np

POINTS = (0, 1, -1, 2, -2)
SPAN = len(POINTS) + 1
"""A tile's side: the points, and one at infinity."""
UNIT_POINT = POINTS.index(1)
"""What is added at this point reaches every output unchanged."""
FILTER_SIZES = (3, 5)


class Matrices(NamedTuple):
    input: np.ndarray
    filter: np.ndarray
    output: np.ndarray


@cache
def matrices(size: int) -> Matrices:
    """The Toom-Cook matrices for a filter of `size` taps. `input` is the same for every size."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])

    # Moving these factors into the filter's matrix leaves small whole numbers in the input's.
    factors = [np.prod([point - other for other in POINTS if other != point]) for point in POINTS]
    scale = np.array([*factors, 1])[:, None]
    interpolation = np.linalg.inv(evaluation(SPAN)).T
    return Matrices(
        np.round(interpolation * scale), evaluation(size) / scale, evaluation(SPAN - size + 1).T
    )
