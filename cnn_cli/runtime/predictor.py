"""Running a model on pictures as they arrive."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from cnn_cli.backends.devices import copy_in
from cnn_cli.backends.plan import Backend
from cnn_cli.backends.reference import ReferenceBackend
from cnn_cli.cores import usable_cores
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.tensors import Shape, Tensor
from cnn_cli.models.model import Model
from cnn_cli.runtime.forward import ForwardPass, normalisation
from cnn_cli.runtime.weights import to_store

Pictures = np.ndarray | Sequence[np.ndarray]
"""Each is HxWxC: uint8, or float32 in 0-1."""

_MOST_AT_ONCE = 128
_VALUES_A_THREAD = 2_500_000
"""16 pictures of 224x224: with fewer, the deep layers' weights are read too often for each."""


def numpy_is_quicker(network: Graph, pictures: int) -> bool:
    """Whether NumPy is done before the tuned kernels have loaded and packed the weights.

    The costs are nanoseconds, fitted to the two ResNets and the digits network on two cores.
    """
    picture = 3 * network.activations + network.macs / 125
    return pictures * picture < 40e6 + 6 * network.params


def batch_size(shape: Shape, pictures: int, gpu: bool, threads: int) -> int:
    share = max(min(_MOST_AT_ONCE, _VALUES_A_THREAD // shape.size), 1)
    if gpu:
        # GPU kernels are compiled for one batch size, so it must not depend on the count.
        return share
    # A batch costs the same however full it is, so the job is cut into equal ones.
    most, pictures = max(min(share * threads, _MOST_AT_ONCE), threads), max(pictures, 1)
    return math.ceil(pictures / math.ceil(pictures / most))


class Predictor:
    """A model, on the back end that suits a job of `expected` pictures."""

    def __init__(
        self,
        model: Model,
        *,
        gpu: bool,
        threads: int | None,
        expected: int,
        notify: Callable[[str], None] = lambda _: None,
        cut: Tensor | None = None,
    ) -> None:
        """If `cut` is given, `run` also returns that tensor's values."""
        network = model.network
        self._backend: Backend = ReferenceBackend()
        if gpu or not numpy_is_quicker(network, expected):
            from cnn_cli.backends.select import choose_backend
            from cnn_cli.runtime.self_check import tuned_step_is_right

            self._backend = choose_backend(
                gpu=gpu, threads=threads, precision="fp32", check=tuned_step_is_right, notify=notify
            )
        shape = network.input.shape
        self.batch = batch_size(shape, expected, gpu, threads or usable_cores())
        self._task, self._outputs = model.task, network.output.shape.size
        self._stages = [self._stage(it) for it in model.stages(cut or network.input)]

    def _stage(self, model: Model) -> tuple[np.ndarray, ForwardPass]:
        network, backend = model.network, self._backend
        inputs = np.zeros((self.batch, *network.input.shape), np.float32)
        store = to_store(network, model.weights, backend)
        scaling = normalisation(model.preprocessing, backend, scale=1)
        return inputs, ForwardPass(
            inputs, network, store, backend, scaling, self.batch, frozen=True
        )

    def predictions(self, pixels: Pictures) -> np.ndarray:
        """A row for each picture."""
        rows = np.empty((len(pixels), self._outputs))
        for first in range(0, len(pixels), self.batch):
            rows[first : first + self.batch] = self.run(pixels[first : first + self.batch])[0]
        return rows

    def run(self, pixels: Pictures) -> tuple[np.ndarray, np.ndarray]:
        """For up to `batch` pictures. The next call overwrites the second array."""
        count = len(pixels)
        *fronts, (inputs, last) = self._stages
        for front_inputs, front in fronts:
            _feed(front, front_inputs, pixels)
            pixels = front.outputs().reshape(inputs.shape)
        _feed(last, inputs, pixels)
        return self._task.predictions(last.outputs()[:count]), inputs[:count]


def _feed(forward_pass: ForwardPass, inputs: np.ndarray, pixels: Pictures) -> None:
    for place, each in zip(inputs, pixels, strict=False):
        np.divide(each, np.float32(255 if each.dtype == np.uint8 else 1), out=place)
    # On the CPU these are one array, which NumPy does not copy onto itself.
    copy_in(forward_pass.images, inputs)
