"""Looking inside a network as it runs on one picture, with NumPy."""

from collections.abc import Callable

import numpy as np

from cnn_cli.backends.reference import ReferenceBackend, Tape, backward, forward
from cnn_cli.data.preprocessing.framing import to_unit
from cnn_cli.graph.ops import Context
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
    """Gradient times input, for the label's logit minus the mean logit."""
    values, tape = list[np.ndarray](), Tape()
    output = trace(model, pixels, lambda _, y: values.append(y), tape)
    lead = np.full_like(output, -1 / output.size)
    lead.flat[label] += 1
    order = differentiate(graph := model.network.expanded(), of_input=True)
    with np.errstate(all="ignore"):
        return values[0] * backward(graph, order, tape, lead)[0][0]
