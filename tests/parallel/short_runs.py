"""Runs whose results must not depend on the team. As a program, each rank saves what it got."""

import numpy as np

from cnn_cli.backends.cpu.backend import CpuBackend
from cnn_cli.backends.devices import to_host
from cnn_cli.backends.reference import ReferenceBackend
from cnn_cli.data.datasets import Dataset, Split
from cnn_cli.graph.tensors import Shape
from cnn_cli.models.model import Preprocessing
from cnn_cli.nn.grammar import parse
from cnn_cli.nn.layers import build
from cnn_cli.parallel.launcher import world
from cnn_cli.runtime.weights import initial_weights
from cnn_cli.training.loop import Limits, Run
from cnn_cli.training.recipes import Overrides, choose_recipe
from cnn_cli.training.state import State, TrainSpec
from cnn_cli.training.workers import Worker
from tests.backends.cases import assert_close
from tests.training.bars import bars

PLAIN = "conv(17,3,pad=1), tanh, maxpool(2), res(conv(17,3,pad=1), relu), dense"
# Neither two nor three workers divide it evenly.
BATCH = 17


def trained(team, backend, pictures, epochs, arch=PLAIN):
    """The flat weights, and the gradients of the last step."""
    images, labels = bars(pictures)
    split = Split.of_arrays(images, labels.astype(np.int32))
    dataset = Dataset("bars", tuple("abc"), split, None, None, 255.0, "resize")
    network = build(parse(arch), Shape(10, 10, 1), 3)
    recipe = choose_recipe(
        Overrides(epochs=epochs, batch_size=BATCH, augment="shift,rotate"), network, dataset
    )
    weights = initial_weights(network, np.random.default_rng(0))
    spec = TrainSpec(
        network, weights, dataset, Preprocessing((0.2,), (0.3,), 255.0, "resize"), recipe, 0
    )
    state = State()
    run = Run(spec, Worker(backend, team, lambda _: None), state)
    run.fit(Limits())
    assert state.position.steps_taken == epochs * -(-pictures // BATCH)
    return to_host(run._store.values), to_host(run._trainer.training.gradients)


def results(team):
    exact, tuned = ReferenceBackend(np, np.float64), CpuBackend(1, print)
    return {
        "after_20_steps": trained(team, exact, 160, 2)[0],
        "first_gradients": trained(team, tuned, BATCH, 1)[1],
        "with_norm": trained(team, tuned, 160, 2, "conv(8,3), bn, relu, dropout(0.3), dense")[0],
    }


def assert_alike(everyones, alone):
    for theirs in everyones:
        np.testing.assert_allclose(
            theirs["after_20_steps"], alone["after_20_steps"], rtol=0, atol=1e-9
        )
        assert_close(theirs["first_gradients"], alone["first_gradients"], 1e-5)
        np.testing.assert_array_equal(theirs["with_norm"], everyones[0]["with_norm"])


if __name__ == "__main__":
    np.savez(f"rank{world().rank}.npz", **results(world()))
