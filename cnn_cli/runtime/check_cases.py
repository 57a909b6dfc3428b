"""A small network with made-up weights and pictures, and one way to run it on any back end."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cnn_cli.backends.devices import Array, to_host
from cnn_cli.backends.plan import Backend, Program, Store
from cnn_cli.backends.reference import ReferenceBackend
from cnn_cli.geometry import Pair, format_shape
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.ops.losses import CrossEntropy, log_softmax
from cnn_cli.graph.tensors import Shape
from cnn_cli.nn.grammar import parse
from cnn_cli.nn.layers import build
from cnn_cli.runtime.forward import ForwardPass, Scaling
from cnn_cli.runtime.trainer import Epoch, OptimizerConfig, Trainer
from cnn_cli.runtime.weights import Weights, initial_weights, to_store

CLASSES = 5
PLAIN_SGD = OptimizerConfig("sgd", weight_decay=0.0, second_decay=0.99)
LOSS = CrossEntropy(smoothing=0.1)
FLOAT64 = ReferenceBackend(np, np.float64)


class StepResult(NamedTuple):
    losses: np.ndarray
    hits: np.ndarray
    gradients: Weights
    weights: Weights
    program: Program


@dataclass(frozen=True)
class Case:
    arch: str
    shape: tuple[int, int, int] = (7, 5, 3)
    batch: int = 5

    def __str__(self) -> str:
        return f"{self.arch} on {self.batch}x{format_shape(self.shape)}".replace(" ", "")

    @property
    def network(self) -> Graph:
        return build(parse(self.arch), Shape(*self.shape), CLASSES)

    @property
    def images(self) -> np.ndarray:
        return np.random.default_rng(1).standard_normal((self.batch, *self.shape), np.float32)

    @property
    def labels(self) -> np.ndarray:
        return np.random.default_rng(2).integers(CLASSES, size=self.batch, dtype=np.int32)

    @property
    def weights(self) -> Weights:
        """Nothing is left at 0 or 1, and some gains are negative."""
        rng = np.random.default_rng(3)
        weights = initial_weights(self.network, rng)
        for name, shape, role in self.network.parameters:
            if role != "weight":
                sign = rng.choice([-1, 1, 1], shape) if role != "variance" else 1
                size = rng.uniform(0.5, 1.5, shape) * (0.2 if role in ("bias", "mean") else 1)
                weights[name] = (sign * size).astype(np.float32)
        return weights

    def _bound(
        self, backend: Backend, weights: Weights | None
    ) -> tuple[Graph, Store, Backend, Scaling]:
        network, channels = self.network, self.shape[2]
        scaling = (
            backend.xp.ones(channels, backend.dtype),
            backend.xp.zeros(channels, backend.dtype),
        )
        return network, to_store(network, weights or self.weights, backend), backend, scaling

    def log_probabilities(self, backend: Backend) -> np.ndarray:
        # A batch that does not divide the images leaves a part-filled last one.
        batch = max(self.batch - 2, 1)
        logits = ForwardPass(self.images, *self._bound(backend, None), batch).outputs()
        with np.errstate(invalid="ignore"):
            return log_softmax(np, logits.astype(np.float64))

    def train(
        self,
        backend: Backend,
        *,
        weights: Weights | None = None,
        rule: OptimizerConfig = PLAIN_SGD,
        steps: int = 1,
        rate: float = 0.0,
        warps: np.ndarray | None = None,
        images: np.ndarray | None = None,
    ) -> StepResult:
        network, store, _, scaling = self._bound(backend, weights)
        order = np.tile(np.arange(self.batch, dtype=np.int32), steps)
        epoch = Epoch(order, warps, np.arange(steps, dtype=np.uint32) + 4_000_000_000)
        images = self.images if images is None else images
        trainer = Trainer(images, self.labels, network, store, backend, scaling, LOSS, rule, epoch)
        rows = [[rate, 0.9, 1 / (1 - 0.9**t), 1 / (1 - 0.99**t), 0.1] for t in range(1, steps + 1)]
        losses, hits = trainer.take(np.array(rows, backend.dtype))

        def named(flat: Array, trained_only: bool) -> Weights:
            chosen = [it for it in network.parameters if it.trained or not trained_only]
            return {it.name: store.view(it, to_host(flat)).reshape(it.shape) for it in chosen}

        gradients, after = named(trainer.training.gradients, True), named(store.values, False)
        return StepResult(losses, hits, gradients, after, trainer.program)


def between(layer: str, channels: int = 17, extent: Pair = (7, 5), batch: int = 5) -> Case:
    """The first convolution's gradient is right only if `layer` passes back the right one."""
    return Case(f"conv({channels},1), {layer}, dense", (*extent, 3), batch)


def differences(actual: Weights, expected: Weights) -> dict[str, float]:
    """Relative, by norm. Arrays that should be zero are held to the scale of the largest."""
    sizes = {name: float(np.linalg.norm(values)) for name, values in expected.items()}
    floor = 0.02 * max(sizes.values())
    return {
        name: float(np.linalg.norm(actual[name] - values) / max(sizes[name], floor))
        for name, values in expected.items()
    }
