"""Starting from a trained network: a new head on features computed once, then fine-tuning.

Frozen layers are run once, and the rest trains on their output as a network of its own.
"""

import math
import time
from dataclasses import replace

import numpy as np

from cnn_cli.cores import usable_cores
from cnn_cli.data.datasets import Dataset, Split
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.ops.dropout import Dropout
from cnn_cli.graph.ops.linear import Conv, Dense
from cnn_cli.graph.tensors import Tensor
from cnn_cli.models.model import Preprocessing
from cnn_cli.parallel.team import ALONE
from cnn_cli.progress import Progress
from cnn_cli.runtime.forward import ForwardPass, normalisation
from cnn_cli.runtime.predictor import batch_size
from cnn_cli.runtime.weights import Weights, to_store
from cnn_cli.tasks.score import Score
from cnn_cli.training.loop import Limits, Run, TrainSpec, Worker, evaluate
from cnn_cli.training.recipes import HEAD_DROPOUT, HEAD_SAMPLES
from cnn_cli.training.state import Best, State

MAX_FEATURE_BYTES = 2_000_000_000


def possible_cuts(network: Graph, dataset: Dataset) -> list[Tensor]:
    """Where freezing may end: at the input, or before a block whose input fits in memory."""
    count, (first, *inner, _) = len(dataset.train) + len(dataset.validation or ()), network.cuts()
    return [first] + [
        cut
        for cut in inner
        if not (reader := network.sole_reader(cut)) or isinstance(reader.op, Conv | Dense)
        if 4 * count * cut.shape.size <= MAX_FEATURE_BYTES
    ]


def forward_speed(spec: TrainSpec, worker: Worker) -> float:
    """The team's multiply-adds a second."""
    rows = np.resize(spec.dataset.train.rows, _batch(spec.network, spec.dataset.train, worker))
    forward_pass = _forward_pass(spec, spec.network, spec.dataset.train, worker, len(rows))
    forward_pass.outputs(rows[:1])
    started = time.perf_counter()
    forward_pass.outputs(rows)
    seconds = max(worker.team.gather(time.perf_counter() - started))
    return worker.team.size * len(rows) * spec.network.macs / seconds


def cache_features(spec: TrainSpec, cut: Tensor, worker: Worker) -> TrainSpec:
    """The course of the layers from `cut` on, whose pictures are the output of those before."""
    if cut is spec.network.input:
        return spec
    front, back = spec.network.split(cut)
    dataset, channels = spec.dataset, front.output.shape.channels
    total, done = len(dataset.train) + len(dataset.validation or ()), 0

    def through(split: Split) -> Split:
        nonlocal done
        team = worker.team
        each = _batch(front, split, worker)
        forward_pass = _forward_pass(spec, front, split, worker, each)
        features = np.empty((len(split), front.output.shape.size), np.float32)
        for start in range(0, len(split), each * team.size):
            rows = split.rows[start : start + each * team.size]
            mine = forward_pass.outputs(rows[team.share(len(rows))]).copy()
            np.concatenate(team.gather(mine), out=features[start : start + len(rows)])
            done += len(rows)
            worker.notify(Progress("Computing features", done, total))
        rows = np.arange(len(split), dtype=np.int32)
        return replace(split, images=features.reshape(-1, *front.output.shape), rows=rows)

    train, validation = through(dataset.train), dataset.validation and through(dataset.validation)
    return spec._replace(
        network=back,
        dataset=replace(dataset, train=train, validation=validation, test=None, scale=1.0),
        preprocessing=Preprocessing.unchanged(channels),
    )


def fit_head(spec: TrainSpec, worker: Worker) -> tuple[Best, Score, dict[str, float]]:
    """Train the last layer alone, as epoch 1. Also gives its training score and gradient norm."""
    spec = cache_features(spec, spec.network.nodes[-1].input, worker)
    # It takes a moment, so sharing it out would only add messages.
    quiet = Worker(worker.backend, ALONE, lambda _: None)
    weights, norms = worker.team.from_leader(lambda: _trained_head(spec, quiet))
    fitted, dataset = spec._replace(weights=weights), spec.dataset
    train = evaluate(fitted, dataset.train, "train", worker).score
    scored = (
        evaluate(fitted, dataset.validation, "validation", worker) if dataset.validation else None
    )
    return Best.of(1, weights, scored, spec.recipe.balanced), train, norms


def _trained_head(spec: TrainSpec, worker: Worker) -> tuple[Weights, dict[str, float]]:
    """It trains on centred features of unit size, and the scaling is then folded into it."""
    train, (weight, bias) = spec.dataset.train, spec.network.parameters
    shape = spec.network.input.shape
    sample = train.images[train.rows[:: len(train) // 4096 + 1]]
    mean = sample.mean(axis=(0, 1, 2))
    spread = float(np.sqrt(np.square(sample - mean).mean())) or 1.0
    scale = spec.dataset.scale
    steps = Preprocessing(tuple(mean / scale), (spread / scale,) * shape.channels, scale, "resize")
    network, (dense,) = Graph(spec.network.input), spec.network.nodes
    network.add(dense.op, network.add(Dropout(HEAD_DROPOUT), network.input), name=dense.name)
    passes = max(math.ceil(HEAD_SAMPLES / len(train)), 8)
    repeated = train.subset(np.tile(np.arange(len(train)), passes))
    head = TrainSpec(
        network,
        {it.name: np.zeros(it.shape, np.float32) for it in network.parameters},
        replace(spec.dataset, train=repeated, validation=None),
        steps,
        spec.recipe,
        spec.seed,
    )
    state = State()
    Run(head, worker, state).fit(Limits())
    assert state.best
    # From the standardised features back to those that the layer will be given.
    given_mean, given_std = np.array(spec.preprocessing.mean), np.array(spec.preprocessing.std)
    gain = np.repeat(given_std * scale / spread, shape.pixels)
    offset = np.repeat((given_mean * scale - mean) / spread, shape.pixels)
    matrix, vector = state.best.weights[weight.name], state.best.weights[bias.name]
    folded = {weight.name: matrix * gain, bias.name: vector + matrix @ offset}
    weights = {name: array.astype(np.float32) for name, array in folded.items()}
    return weights, state.history[0].gradient_norms


def _batch(part: Graph, split: Split, worker: Worker) -> int:
    share = -(-len(split) // worker.team.size)
    fitting = batch_size(part.input.shape, share, worker.backend.xp is not np, usable_cores())
    return worker.team.leaders(min(fitting, share))


def _forward_pass(
    spec: TrainSpec, part: Graph, split: Split, worker: Worker, batch: int
) -> ForwardPass:
    backend = worker.backend
    scaling = normalisation(spec.preprocessing, backend, spec.dataset.scale)
    store = to_store(part, spec.weights, backend)
    return ForwardPass(split.images, part, store, backend, scaling, batch, frozen=True, most=batch)
