"""Training steps on a back end, and the arrays that they read and write."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from cnn_cli.backends.devices import Array, copy_in, to_host
from cnn_cli.backends.plan import SCHEDULE_COLUMNS, Backend, Feed, Plan, Store, TrainBuffers
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.ops.losses import Loss
from cnn_cli.runtime.forward import Scaling


class OptimizerConfig(NamedTuple):
    """How a gradient updates the weights."""

    name: Literal["sgd", "adamw"]
    weight_decay: float
    second_decay: float


class Epoch(NamedTuple):
    """An epoch's random choices: see `Feed` and `TrainBuffers`."""

    order: np.ndarray
    warps: np.ndarray | None
    keys: np.ndarray


class Trainer:
    """Takes training steps. Every epoch must be as long as `first`, and have warps if it does."""

    def __init__(
        self,
        images: np.ndarray,
        targets: np.ndarray,
        network: Graph,
        store: Store,
        backend: Backend,
        scaling: Scaling,
        loss: Loss,
        optimizer: OptimizerConfig,
        first: Epoch,
        combine: Callable[[Array], None] | None = None,
    ) -> None:
        xp = backend.xp
        steps, samples = len(first.keys), len(first.order)

        def zeros(*shape: int) -> Array:
            return xp.zeros(shape, backend.dtype)

        self.training = TrainBuffers(
            loss=loss,
            targets=xp.asarray(targets),
            schedule=zeros(steps, SCHEDULE_COLUMNS),
            keys=xp.zeros(steps, np.uint32),
            losses=zeros(samples),
            hits=zeros(samples),
            gradients=zeros(store.trained),
            first_moments=zeros(store.trained),
            second_moments=zeros(store.trained),
            combine=combine,
            optimizer=optimizer.name,
            weight_decay=optimizer.weight_decay,
            second_decay=optimizer.second_decay,
        )
        warps = None if first.warps is None else zeros(samples, 6)
        feed = Feed(backend.hold(images), *scaling, xp.zeros(samples, np.int32), warps)
        cursor = xp.zeros(1, np.int32)
        self._plan = Plan(network, samples // steps, store, feed, cursor, self.training)
        self.program = backend.compile(self._plan)
        self.begin(first)

    def begin(self, epoch: Epoch, step: int = 0) -> None:
        feed = self._plan.feed
        for target, values in zip((feed.order, feed.warps, self.training.keys), epoch, strict=True):
            if values is not None:
                copy_in(target, values)
        self._plan.cursor.fill(step)
        self._step = step

    def take(self, schedule: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A step for each row of `schedule`. Returns each sample's loss, and 1 if it was right."""
        first, batch = self._step, self._plan.batch
        self._step += len(schedule)
        copy_in(self.training.schedule[first : self._step], schedule)
        self.program.run(len(schedule))
        samples = slice(first * batch, self._step * batch)
        return to_host(self.training.losses[samples]), to_host(self.training.hits[samples])
