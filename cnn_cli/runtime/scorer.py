"""Running a model on pictures as they arrive."""

from collections.abc import Callable, Sequence

import numpy as np

from cnn_cli.backends.choice import choose_backend
from cnn_cli.backends.devices import copy_in
from cnn_cli.backends.plan import Backend
from cnn_cli.backends.reference import ReferenceBackend
from cnn_cli.formats.models import Model
from cnn_cli.runtime.scoring import Evaluator, normalisation
from cnn_cli.runtime.weights import to_store

_SMALL_JOB_MACS = 1e9
"""NumPy does this many multiply-adds in about the time that the tuned kernels take to load."""
_MOST_AT_ONCE = 128
_MOST_VALUES = 2_500_000


class Scorer:
    """A model, on the back end that suits a job of `expected` pictures."""

    def __init__(
        self,
        model: Model,
        *,
        gpu: bool,
        threads: int | None,
        expected: int,
        notify: Callable[[str], None] = lambda _: None,
    ) -> None:
        network = model.network
        self._backend: Backend = ReferenceBackend()
        if gpu or expected * network.macs > _SMALL_JOB_MACS:
            self._backend = choose_backend(
                gpu=gpu, threads=threads, precision="fp32", notify=notify
            )
        shape = network.input.shape
        # GPU kernels are compiled for a batch size, so there it must not follow the job's.
        most = _MOST_AT_ONCE if gpu else min(expected, _MOST_AT_ONCE)
        self.batch = max(min(most, _MOST_VALUES // shape.size), 1)
        self._classes = len(model.labels)
        self._pixels = np.zeros((self.batch, *shape), np.float32)
        self._evaluator = Evaluator(
            self._pixels,
            network,
            to_store(network, model.weights, self._backend),
            self._backend,
            normalisation(model.preprocessing, self._backend, scale=1),
            self.batch,
            frozen=True,
        )

    def probabilities(self, pixels: np.ndarray | Sequence[np.ndarray]) -> np.ndarray:
        """A row for each HxWxC picture, uint8 or float32 in 0-1. `batch` of them go at once."""
        rows = np.empty((len(pixels), self._classes))
        for first in range(0, len(pixels), self.batch):
            part = pixels[first : first + self.batch]
            for place, each in zip(self._pixels, part, strict=False):
                np.divide(each, np.float32(255 if each.dtype == np.uint8 else 1), out=place)
            # On the CPU these are one array, which NumPy does not copy onto itself.
            copy_in(self._evaluator.images, self._pixels)
            rows[first : first + len(part)] = self._evaluator.log_probabilities()[: len(part)]
        return np.exp(rows)
