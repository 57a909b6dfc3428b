"""Looking inside a network as it runs on one picture, with NumPy."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from cnn_cli.backends.reference import ReferenceBackend, Tape, backward, forward
from cnn_cli.data.preprocessing.framing import to_unit
from cnn_cli.graph.ops import Context
from cnn_cli.graph.ops.base import Backward
from cnn_cli.graph.ops.normalization import LayerNorm
from cnn_cli.graph.passes.gradients import differentiate
from cnn_cli.graph.tensors import Tensor
from cnn_cli.models.model import Model
from cnn_cli.runtime.forward import normalisation


def trace(
    model: Model,
    pixels: np.ndarray,
    watch: Callable[[Tensor, np.ndarray], None],
    tape: Tape | None = None,
) -> np.ndarray:
    """The output for HxWxC pixels, uint8 or in 0-1. `watch` sees each tensor's values in turn."""
    gain, offset = normalisation(model.preprocessing, ReferenceBackend(), scale=1)
    watch(model.network.input, image := to_unit(pixels) * gain + offset)
    with np.errstate(all="ignore"):
        return forward(
            model.network.expanded(),
            Context(np),
            model.weights,
            image[None],
            tape,
            lambda at, y: watch(at, y[0]),
        )


def contributions(model: Model, pixels: np.ndarray, label: int) -> np.ndarray:
    """Gradient times input, for the label's logit minus the mean logit.

    Before a layer norm that product sums to zero in every token, so tokens are read after each.
    """
    values, tape, normed = dict[Tensor, np.ndarray](), Tape(), list[np.ndarray]()
    output = trace(model, pixels, values.__setitem__, tape)
    lead = np.full_like(output, -1 / output.size)
    lead.flat[label] += 1

    def noting(back: Backward, y: np.ndarray, dy: np.ndarray) -> Sequence[np.ndarray]:
        normed.append((y * dy[0]).sum(axis=2, keepdims=True))
        return back(dy)

    for node, back in tape.items():
        if isinstance(node.op, LayerNorm) and model.network.input.grid and node.output.grid:
            tape[node] = partial(noting, back, values[node.output])
    order = differentiate(graph := model.network.expanded(), of_input=True)
    with np.errstate(all="ignore"):
        gradient = backward(graph, order, tape, lead)[0][0]
        return np.asarray(np.sum(normed, axis=0) if normed else values[graph.input] * gradient)
