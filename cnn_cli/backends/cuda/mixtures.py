"""Weighted sums of pixels as launches: the tables that say what each output pixel reads."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cnn_cli.backends.cuda.launch import Launch, elementwise
from cnn_cli.backends.devices import Array
from cnn_cli.backends.lowering import mixture_table
from cnn_cli.geometry import Pair
from cnn_cli.graph.ops.resampling import Mixture


def mix(xp: Any, x: Array, axes: Sequence[Mixture], y: Array, extent: Pair, pitch: int) -> Launch:
    """`axes` mix the rows and the columns of x, which has that `extent`."""
    (rows, row_weights), (columns, column_weights) = map(_table, axes)
    places = rows[:, None, :, None] * extent[1] + columns[:, None]
    weights = row_weights[:, None, :, None] * column_weights[:, None]
    tables = {"places": xp.asarray(places.ravel()), "weights": xp.asarray(weights.ravel())}
    outputs, taps = len(rows) * len(columns), places[0, 0].size
    sizes = {"INPUTS": extent[0] * extent[1], "OUTPUTS": outputs, "TAPS": taps, "PITCH": pitch}
    return elementwise("mix", len(y), x=x, y=y, **tables, **sizes)


def transposed(mixture: Mixture, inputs: int) -> Mixture:
    """The mixture that takes a gradient back."""
    back: Mixture = [{} for _ in range(inputs)]
    for output, sources in enumerate(mixture):
        for source, weight in sources.items():
            back[source][output] = weight
    return back


def _table(mixture: Mixture) -> tuple[np.ndarray, np.ndarray]:
    """In the kernel's types. It reads every tap, so one of weight 0 still needs a real place."""
    places, weights = mixture_table(mixture)
    return places.clip(0).astype(np.int32), weights.astype(np.float32)
