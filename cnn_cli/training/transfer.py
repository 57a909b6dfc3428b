"""Starting from a trained network: a new head on features computed once, then fine-tuning.

Frozen layers are run once, and the rest trains on their output as a network of its own.
"""

import math
import time
from dataclasses import replace

import numpy as np

from cnn_cli.cores import usable_cores
from cnn_cli.data.datasets import Split
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.ops.dropout import Dropout
from cnn_cli.graph.tensors import Tensor
from cnn_cli.models.model import Preprocessing
from cnn_cli.parallel.team import ALONE
from cnn_cli.progress import Progress
from cnn_cli.runtime.forward import ForwardPass, normalisation
from cnn_cli.runtime.predictor import batch_size
from cnn_cli.runtime.weights import Weights, to_store
from cnn_cli.training.events import EpochEnded
from cnn_cli.training.loop import Limits, Run
from cnn_cli.training.state import Best, State, TrainSpec
from cnn_cli.training.validation import evaluate
from cnn_cli.training.workers import Worker

_HEAD_DROPOUT, _HEAD_SAMPLES = 0.6, 64_000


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
    """A spec for the layers after `cut`, whose pictures are the output of the earlier layers."""
    if cut is spec.network.input:
        return spec
    front, back = spec.network.split(cut)
    dataset, channels = spec.dataset, front.output.shape.channels
    total, done = len(dataset.train) + len(dataset.validation or ()), 0

    def features_of(split: Split) -> Split:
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

    return spec._replace(
        network=back,
        dataset=replace(dataset, test=None, scale=1.0).mapped(features_of),
        preprocessing=Preprocessing.unchanged(channels),
    )


def fit_head(spec: TrainSpec, state: State, worker: Worker) -> Weights:
    """Train the last layer alone, and record that in `state` as epoch 1. Gives all the weights."""
    head = cache_features(spec, spec.network.nodes[-1].input, worker)
    # It takes only a moment, so sharing it among the workers would only add messages.
    alone = Worker(worker.backend, ALONE, lambda _: None)
    fitted, norms = worker.team.from_leader(lambda: _trained_head(head, alone))
    head, validation = head._replace(weights=fitted), head.dataset.validation
    train = evaluate(head, head.dataset.train, "train", worker).score
    scored = evaluate(head, validation, "validation", worker) if validation else None
    weights = {it.name: spec.weights[it.name] for it in spec.network.parameters} | fitted
    state.best, state.position.epoch = Best.of(1, weights, scored, spec.recipe.balanced), 2
    seconds = time.perf_counter() - state.started
    speed = train.total / seconds
    state.history.append(EpochEnded(1, train, state.best.validation, seconds, speed, norms))
    return weights


def _trained_head(spec: TrainSpec, worker: Worker) -> tuple[Weights, dict[str, float]]:
    """It trains on standardised features, and that scaling is then folded into its weights."""
    train, (weight, bias) = spec.dataset.train, spec.network.parameters
    shape = spec.network.input.shape
    sample = train.images[train.rows[:: len(train) // 4096 + 1]]
    mean = sample.mean(axis=(0, 1, 2))
    spread = float(np.sqrt(np.square(sample - mean).mean())) or 1.0
    scale = spec.dataset.scale
    scaling = Preprocessing(tuple(mean / scale), (spread / scale,) * len(mean), scale, "resize")
    network, (dense,) = Graph(spec.network.input), spec.network.nodes
    network.add(dense.op, network.add(Dropout(_HEAD_DROPOUT), network.input), name=dense.name)
    passes = max(math.ceil(_HEAD_SAMPLES / len(train)), 8)
    repeated = train.subset(np.tile(np.arange(len(train)), passes))
    zeros = {it.name: np.zeros(it.shape, np.float32) for it in network.parameters}
    dataset = replace(spec.dataset, train=repeated, validation=None)
    head = TrainSpec(network, zeros, dataset, scaling, spec.recipe, spec.seed)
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
    return worker.team.broadcast(min(fitting, share))


def _forward_pass(
    spec: TrainSpec, part: Graph, split: Split, worker: Worker, batch: int
) -> ForwardPass:
    backend = worker.backend
    scaling = normalisation(spec.preprocessing, backend, spec.dataset.scale)
    store = to_store(part, spec.weights, backend)
    return ForwardPass(split.images, part, store, backend, scaling, batch, frozen=True, most=batch)
