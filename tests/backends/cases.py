"""Small networks at awkward sizes, and one way to run them on any back end."""

import random
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cnn_cli.backends.devices import to_host
from cnn_cli.backends.reference import ReferenceBackend
from cnn_cli.errors import CnnError
from cnn_cli.nn.grammar import parse
from cnn_cli.nn.network import Network
from cnn_cli.nn.ops import ACTIVATIONS, Shape
from cnn_cli.runtime.learner import Epoch, Learner, Rule
from cnn_cli.runtime.scoring import Evaluator
from cnn_cli.runtime.weights import initial_weights, to_store

CLASSES = 5
PLAIN_SGD = Rule("sgd", weight_decay=0.0, second_decay=0.99, smoothing=0.1)
FLOAT64 = ReferenceBackend(np, np.float64)


class Step(NamedTuple):
    losses: np.ndarray
    hits: np.ndarray
    gradients: dict
    weights: dict
    program: object


@dataclass(frozen=True)
class Case:
    arch: str
    shape: tuple = (7, 5, 3)
    batch: int = 5

    def __str__(self):
        return f"{self.arch} on {self.batch}x{'x'.join(map(str, self.shape))}".replace(" ", "")

    @property
    def network(self):
        return Network(parse(self.arch), Shape(*self.shape), CLASSES)

    @property
    def images(self):
        return np.random.default_rng(1).standard_normal((self.batch, *self.shape), np.float32)

    @property
    def labels(self):
        return np.random.default_rng(2).integers(CLASSES, size=self.batch, dtype=np.int32)

    @property
    def weights(self):
        """Nothing is left at 0 or 1, and some gains are negative."""
        rng = np.random.default_rng(3)
        weights = initial_weights(self.network, rng)
        for name, shape, role in self.network.parameters:
            if role != "weight":
                sign = rng.choice([-1, 1, 1], shape) if role != "variance" else 1
                size = rng.uniform(0.5, 1.5, shape) * (0.2 if role in ("bias", "mean") else 1)
                weights[name] = (sign * size).astype(np.float32)
        return weights

    def _bound(self, backend, weights):
        network, channels = self.network, self.shape[2]
        scaling = (
            backend.xp.ones(channels, backend.dtype),
            backend.xp.zeros(channels, backend.dtype),
        )
        return network, to_store(network, weights or self.weights, backend), backend, scaling

    def log_probabilities(self, backend):
        # A batch that does not divide the images leaves a part-filled last one.
        batch = max(self.batch - 2, 1)
        return Evaluator(self.images, *self._bound(backend, None), batch).log_probabilities()

    def train(
        self, backend, *, weights=None, rule=PLAIN_SGD, steps=1, rate=0.0, warps=None, images=None
    ):
        network, store, *rest = self._bound(backend, weights)
        order = np.tile(np.arange(self.batch, dtype=np.int32), steps)
        epoch = Epoch(order, warps, np.arange(steps, dtype=np.uint32) + 4_000_000_000)
        images = self.images if images is None else images
        learner = Learner(images, self.labels, network, store, *rest, rule, epoch)
        rows = [[rate, 0.9, 1 / (1 - 0.9**t), 1 / (1 - 0.99**t), 0.1] for t in range(1, steps + 1)]
        losses, hits = learner.take(np.array(rows, backend.dtype))

        def named(flat, trained_only):
            chosen = [it for it in network.parameters if it.trained or not trained_only]
            return {it.name: store.view(it, to_host(flat)).reshape(it.shape) for it in chosen}

        gradients, after = named(learner.learning.gradients, True), named(store.values, False)
        return Step(losses, hits, gradients, after, learner.program)


def assert_close(actual, expected, tolerance):
    """By norm. Arrays that should be zero are held to the scale of the largest."""
    if not isinstance(expected, dict):
        actual, expected = {"values": actual}, {"values": expected}
    assert actual.keys() == expected.keys()
    floor = 0.02 * max(np.linalg.norm(values) for values in expected.values())
    for name, values in expected.items():
        error = np.linalg.norm(actual[name] - values) / max(np.linalg.norm(values), floor)
        assert error <= tolerance, f"{name} is off by {error:.2e}"


def between(layer, channels=17, extent=(7, 5), batch=5):
    """The first convolution's gradient is right only if `layer` passes back the right one."""
    return Case(f"conv({channels},1), {layer}, dense", (*extent, 3), batch)


def random_case(seed):
    rng = random.Random(seed)
    while True:
        layers = []
        for _ in range(rng.randint(1, 3)):
            filters, size = (
                rng.choice([1, 3, 8, 15, 16, 17, 33, 47, 70]),
                rng.choice([1, 2, 3, 3, 5]),
            )
            option = rng.choice(["", "", "", ",stride=2", ",dilation=2", ",bias=False"])
            layers.append(f"conv({filters},{size},pad={rng.choice([0, 1, 'same'])}{option})")
            extras = [
                "bn",
                rng.choice(ACTIVATIONS),
                rng.choice(["maxpool(2)", "avgpool(2)", "maxpool(3,2,1)"]),
            ]
            layers += rng.sample(extras, rng.randint(0, 3))
        arch = ", ".join([*layers, rng.choice(["tanh, gap", "flatten"]), "dense"])
        shape = rng.randint(6, 19), rng.randint(6, 19), rng.choice([1, 3, 17])
        case = Case(arch, shape, rng.choice([4, 7, 9]))
        try:
            assert case.network
        except CnnError:
            continue
        return case


LAYER_CASES = [
    Case("dense", (1, 1, 1), batch=1),
    Case("conv(1,1), dense", (1, 1, 1), batch=1),
    Case("conv(7,3), dense", (13, 11, 1)),
    Case("bn, relu, conv(4,3), dense"),
    Case("maxpool(2), tanh, res(relu), dense"),
    Case("res(conv(3,3,pad=1)), dense"),
    Case("conv(5,1), gap"),
    *(between(f"conv({n},3,pad=1)", n) for n in (1, 3, 5, 7, 9, 15, 16, 17)),
    *(between(f"conv({n + 2},3,pad=1)", n, (8, 11)) for n in (31, 33, 79)),
    between("conv(48,3)", 32, (10, 10), batch=19),
    between("conv(33,5,pad=2)", 31, (11, 8)),
    between("conv(33,7,pad=3)", 47, (9, 8)),
    between("conv(48,3,pad=2,dilation=2)", 47, (15, 16), batch=3),
    between("conv(9,3,stride=2,pad=same)", extent=(8, 6)),
    between("conv(9,(2,3),stride=(3,1),pad=(0,2,1,0),dilation=(2,1),bias=False)"),
    between("conv(19,1,stride=2)"),
    between("conv(37,3,stride=2,pad=2,dilation=2)", 1),
    between("conv(33,(1,2))", 2),
    between("conv(3,7,pad=full)"),
    between("conv(17,3,pad=1,groups=17)"),
    between("conv(17,3,stride=2,dilation=2,pad=2,groups=17)"),
    between("conv(34,2,groups=17)"),
    between("conv(9,3,groups=3)", 15),
    between("conv(64,3,pad=1,groups=2)", 32),
    between("conv(40,1,groups=5)", 120),
    *(between(name) for name in ACTIVATIONS),
    *(between(f"bn, {name}, maxpool(2)") for name in ACTIVATIONS),
    between("maxpool(2), relu", extent=(6, 4)),
    between("maxpool(3,stride=2,pad=1)"),
    between("maxpool(2,ceil=True)"),
    between("maxpool((1,2),stride=3)"),
    between("bn, maxpool(3,stride=1)"),
    between("avgpool(2)"),
    between("avgpool(3,stride=2,pad=1)"),
    between("avgpool(3,stride=2,pad=1,ceil=True,count_pad=True)", extent=(6, 8)),
    between("tanh, gap"),
    between("bn(eps=0.1)", 15),
    between("relu, bn, tanh, sigmoid", 1),
    between("flatten, tanh, dense(31), bn, relu"),
    between("flatten, bn, tanh"),
    between("flatten, res(dense(105), tanh)", 3),
    between("res(conv(17,3,pad=1), bn, relu)"),
    between("res(conv(9,3,stride=2,pad=1), res(tanh), skip=[conv(9,1,stride=2), bn]), relu"),
]
RANDOM_CASES = [random_case(seed) for seed in range(25)]
DROPOUT_CASES = [between("dropout(0.3)"), between("flatten, dropout(0.5), relu, dropout(0.25)")]
CASES = LAYER_CASES + RANDOM_CASES
