"""Looking inside a network as it runs on one picture, with NumPy."""

from collections.abc import Callable

import numpy as np

from cnn_cli.backends.plan import Feed, Plan
from cnn_cli.backends.reference import (
    Backwards,
    Differentiated,
    ReferenceBackend,
    ReferenceProgram,
)
from cnn_cli.data.preprocessing.framing import to_unit
from cnn_cli.models.model import Model
from cnn_cli.nn.ops import Norm, Parameter, Tensor
from cnn_cli.runtime.forward import normalisation
from cnn_cli.runtime.weights import to_store


class Probe(ReferenceProgram):
    """Pixels are a model's HxWxC input, uint8 or float32 in 0-1."""

    def __init__(self, model: Model) -> None:
        backend, network = ReferenceBackend(), model.network
        feed = Feed(None, *normalisation(model.preprocessing, backend, scale=1), None)
        store = to_store(network, model.weights, backend)
        super().__init__(np, Plan(network, 1, store, feed, None))

    def trace(
        self,
        pixels: np.ndarray,
        watch: Callable[[Tensor, np.ndarray], None],
        backwards: Backwards | None = None,
    ) -> np.ndarray:
        """Show `watch` each tensor's HxWxC values in turn, and return the output."""
        image = to_unit(pixels) * self.plan.feed.gain + self.plan.feed.offset
        watch(self.plan.network.input, image)
        with np.errstate(all="ignore"):
            return self._forward(image[None], backwards, lambda tensor, y: watch(tensor, y[0]))

    def contributions(self, pixels: np.ndarray, label: int) -> np.ndarray:
        """Each value of the input times the gradient of the label's lead over the mean logit."""
        backwards: Backwards = {}
        values: list[np.ndarray] = []
        output = self.trace(pixels, lambda _, y: values.append(y), backwards)
        lead = np.full_like(output, -1 / output.size)
        lead.flat[label] += 1
        with np.errstate(all="ignore"):
            return values[0] * self._backward(lead, backwards, self.plan.network.input)[0]

    def _normalize(self, norm: Norm, x: np.ndarray) -> Differentiated:
        """Outside training the statistics are constants, so the gradient is only scaled."""
        view = self.plan.store.view
        y, _ = super()._normalize(norm, x)
        return y, lambda dy: dy * view(norm.gain) / np.sqrt(view(norm.variance) + norm.eps)

    def _set_gradient(self, parameter: Parameter, gradient: np.ndarray) -> None:
        pass
