"""Running a network forwards: on a data set, or on pictures as they arrive."""

from collections.abc import Callable

import numpy as np

from cnn_cli.backends.choice import choose_backend
from cnn_cli.backends.devices import Array, copy_in, to_host
from cnn_cli.backends.plan import Backend, Feed, Plan, Store
from cnn_cli.backends.reference import ReferenceBackend, log_softmax
from cnn_cli.formats.models import Model, Preprocessing
from cnn_cli.nn.network import Network
from cnn_cli.runtime.weights import to_store

Scaling = tuple[Array, Array]

_SMALL_JOB_MACS = 1e9
"""NumPy does this many multiply-adds in about the time that the tuned kernels take to load."""
_MOST_AT_ONCE = 128
_MOST_VALUES = 2_500_000


def normalisation(steps: Preprocessing, backend: Backend, scale: float) -> Scaling:
    """A feed's gain and offset, for pixels that reach 0-1 when divided by `scale`."""
    mean, deviation = np.array(steps.mean), np.array(steps.std)
    gain, offset = np.array([1 / (scale * deviation), -mean / deviation], backend.dtype)
    return backend.xp.asarray(gain), backend.xp.asarray(offset)


class Evaluator:
    """Logits for a fixed array of images, with the weights that `store` holds at the time."""

    def __init__(
        self,
        images: np.ndarray,
        network: Network,
        store: Store,
        backend: Backend,
        scaling: Scaling,
        batch: int,
        frozen: bool = False,
    ) -> None:
        xp, count, batch = backend.xp, len(images), min(batch, len(images))
        # The last batch is filled up with images whose logits are then left out.
        order = np.arange(-(-count // batch) * batch, dtype=np.int32) % count
        feed = Feed(backend.hold(images), *scaling, xp.asarray(order))
        logits = xp.zeros((len(order), network.classes), backend.dtype)
        self._plan = Plan(
            network, batch, store, feed, xp.zeros(1, np.int32), logits=logits, frozen=frozen
        )
        self._program = backend.compile(self._plan)

    @property
    def images(self) -> Array:
        return self._plan.feed.images

    def log_probabilities(self) -> np.ndarray:
        plan = self._plan
        plan.cursor.fill(0)
        self._program.run(len(plan.feed.order) // plan.batch)
        logits = to_host(plan.logits)[: len(self.images)]
        with np.errstate(invalid="ignore"):
            return log_softmax(np, logits.astype(np.float64))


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
        self._evaluator = Evaluator(
            np.zeros((self.batch, *shape), np.float32),
            network,
            to_store(network, model.weights, self._backend),
            self._backend,
            normalisation(model.preprocessing, self._backend, scale=1),
            self.batch,
            frozen=True,
        )

    def probabilities(self, pixels: np.ndarray) -> np.ndarray:
        """For float32 NxHxWxC pixels in 0-1; quickest when N is `batch`."""
        results = []
        for first in range(0, len(pixels), self.batch):
            part = pixels[first : first + self.batch]
            copy_in(self._evaluator.images[: len(part)], part)
            results.append(np.exp(self._evaluator.log_probabilities()[: len(part)]))
        return np.concatenate(results)
