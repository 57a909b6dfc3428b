"""Running a network forwards on a fixed array of images."""

import numpy as np

from cnn_cli.backends.devices import Array, copy_in, to_host
from cnn_cli.backends.plan import Backend, Feed, Plan, Store
from cnn_cli.graph.graph import Graph
from cnn_cli.models.model import Preprocessing

Scaling = tuple[Array, Array]


def normalisation(steps: Preprocessing, backend: Backend, scale: float) -> Scaling:
    """A feed's gain and offset, for pixels that reach 0-1 when divided by `scale`."""
    mean, deviation = np.array(steps.mean), np.array(steps.std)
    gain, offset = np.array([1 / (scale * deviation), -mean / deviation], backend.dtype)
    return backend.xp.asarray(gain), backend.xp.asarray(offset)


class ForwardPass:
    """Outputs for a fixed array of images, with the weights that `store` holds at the time."""

    def __init__(
        self,
        images: np.ndarray,
        network: Graph,
        store: Store,
        backend: Backend,
        scaling: Scaling,
        batch: int,
        frozen: bool = False,
        most: int | None = None,
    ) -> None:
        """`most` is how many images will be asked for at once, if not all of them."""
        xp, most = backend.xp, most or len(images)
        batch = min(batch, most)
        samples = -(-most // batch) * batch
        feed = Feed(backend.hold(images), *scaling, xp.zeros(samples, np.int32))
        logits = xp.zeros((samples, network.output.shape.size), backend.dtype)
        self._plan = Plan(
            network, batch, store, feed, xp.zeros(1, np.int32), logits=logits, frozen=frozen
        )
        self._program = backend.compile(self._plan)

    @property
    def images(self) -> Array:
        return self._plan.feed.images

    def outputs(self, rows: np.ndarray | None = None) -> np.ndarray:
        """A flat row for each of those images. The next call may overwrite them."""
        plan = self._plan
        rows = np.arange(len(self.images)) if rows is None else rows
        if len(rows):
            # The last batch is filled up with images whose outputs are then left out.
            copy_in(plan.feed.order, np.resize(rows, len(plan.feed.order)))
            plan.cursor.fill(0)
            self._program.run(-(-len(rows) // plan.batch))
        return to_host(plan.logits)[: len(rows)]
