"""Winograd's minimal filtering: y = output [(filter g) * (input d)], along each axis in turn."""

from functools import cache
from typing import NamedTuple

import numpy as np

SPANS = {3: 6, 5: 8, 7: 8}
"""A tile's side for each size of filter. Beyond 8, float32 loses too many digits."""

_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
UNIT_POINT = _POINTS.index(1)
"""What is added at this point reaches every output unchanged."""


class Matrices(NamedTuple):
    input: np.ndarray
    filter: np.ndarray
    output: np.ndarray


@cache
def matrices(size: int) -> Matrices:
    """The Toom-Cook matrices for a filter of `size` taps. `input` depends only on the span."""
    span = SPANS[size]
    points = _POINTS[: span - 1]

    def evaluation(terms: int) -> np.ndarray:
        """At each point, then at infinity."""
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    # Moving these factors into the filter's matrix leaves short, exact numbers in the input's.
    factors = [np.prod([point - other for other in points if other != point]) for point in points]
    scale = np.array([*factors, 1])[:, None]
    interpolation = np.linalg.inv(evaluation(span)).T
    return Matrices(
        np.round(interpolation * scale, 6), evaluation(size) / scale, evaluation(span - size + 1).T
    )
