"""Starting from a trained network: a new head on features computed once, then fine-tuning.

Frozen layers are run once, and the rest trains on their output as a network of its own.
"""

import math
import time
from dataclasses import replace

import numpy as np

from cnn_cli.backends.devices import usable_cores
from cnn_cli.formats.datasets import Dataset, Split
from cnn_cli.formats.models import Preprocessing
from cnn_cli.nn.layers import Conv, Dense, Dropout, Residual
from cnn_cli.nn.network import Network
from cnn_cli.parallel.team import ALONE
from cnn_cli.progress import Progress
from cnn_cli.runtime.score import Score
from cnn_cli.runtime.scorer import batch_size
from cnn_cli.runtime.scoring import Evaluator, normalisation
from cnn_cli.runtime.weights import Weights, to_store
from cnn_cli.training.loop import Course, Limits, Run, Worker, evaluate
from cnn_cli.training.recipes import HEAD_DROPOUT, HEAD_SAMPLES
from cnn_cli.training.state import Best, State

MAX_FEATURE_BYTES = 2_000_000_000


def possible_cuts(network: Network, dataset: Dataset) -> list[int]:
    """How many layers may be frozen: none, or up to a block whose input fits in memory."""
    count = len(dataset.train) + len(dataset.validation or ())
    return [0] + [
        cut
        for cut, layer in enumerate(network.layers)
        if cut
        and isinstance(layer, Conv | Residual | Dense)
        and 4 * count * network.split(cut)[0].output.shape.size <= MAX_FEATURE_BYTES
    ]


def forward_speed(course: Course, worker: Worker) -> float:
    """The team's multiply-adds a second."""
    rows = np.resize(
        course.dataset.train.rows, _batch(course.network, course.dataset.train, worker)
    )
    evaluator = _evaluator(course, course.network, course.dataset.train, worker, len(rows))
    evaluator.outputs(rows[:1])
    started = time.perf_counter()
    evaluator.outputs(rows)
    seconds = max(worker.team.gather(time.perf_counter() - started))
    return worker.team.size * len(rows) * course.network.macs / seconds


def past(course: Course, cut: int, worker: Worker) -> Course:
    """The course of the layers from `cut` on, whose pictures are the output of those before."""
    if not cut:
        return course
    front, back = course.network.split(cut)
    dataset, channels = course.dataset, front.output.shape.channels
    total, done = len(dataset.train) + len(dataset.validation or ()), 0

    def through(split: Split) -> Split:
        nonlocal done
        team = worker.team
        each = _batch(front, split, worker)
        evaluator = _evaluator(course, front, split, worker, each)
        features = np.empty((len(split), front.output.shape.size), np.float32)
        for start in range(0, len(split), each * team.size):
            rows = split.rows[start : start + each * team.size]
            mine = evaluator.outputs(rows[team.share(len(rows))]).copy()
            np.concatenate(team.gather(mine), out=features[start : start + len(rows)])
            done += len(rows)
            worker.tell(Progress("Computing features", done, total))
        rows = np.arange(len(split), dtype=np.int32)
        return replace(split, images=features.reshape(-1, *front.output.shape), rows=rows)

    train, validation = through(dataset.train), dataset.validation and through(dataset.validation)
    return course._replace(
        network=back,
        dataset=replace(dataset, train=train, validation=validation, test=None, scale=1.0),
        preprocessing=Preprocessing.unchanged(channels),
    )


def fit_head(course: Course, worker: Worker) -> tuple[Best, Score, dict[str, float]]:
    """Train the last layer alone, as epoch 1. Also gives its training score and gradient norm."""
    course = past(course, len(course.network.layers) - 1, worker)
    # It takes a moment, so sharing it out would only add messages.
    quiet = Worker(worker.backend, ALONE, lambda _: None)
    weights, norms = worker.team.from_leader(lambda: _trained_head(course, quiet))
    fitted, dataset = course._replace(weights=weights), course.dataset
    train = evaluate(fitted, dataset.train, "train", worker).score
    scored = (
        evaluate(fitted, dataset.validation, "validation", worker) if dataset.validation else None
    )
    return Best.of(1, weights, scored, course.recipe.balanced), train, norms


def _trained_head(course: Course, worker: Worker) -> tuple[Weights, dict[str, float]]:
    """It trains on centred features of unit size, and the scaling is then folded into it."""
    train, (weight, bias) = course.dataset.train, course.network.parameters
    shape = course.network.input.shape
    sample = train.images[train.rows[:: len(train) // 4096 + 1]]
    mean = sample.mean(axis=(0, 1, 2))
    spread = float(np.sqrt(np.square(sample - mean).mean())) or 1.0
    scale = course.dataset.scale
    steps = Preprocessing(tuple(mean / scale), (spread / scale,) * shape.channels, scale, "resize")
    network = course.network.with_layers((Dropout(HEAD_DROPOUT), Dense()))
    passes = max(math.ceil(HEAD_SAMPLES / len(train)), 8)
    repeated = train.subset(np.tile(np.arange(len(train)), passes))
    head = Course(
        network,
        {it.name: np.zeros(it.shape, np.float32) for it in network.parameters},
        replace(course.dataset, train=repeated, validation=None),
        steps,
        course.recipe,
        course.seed,
    )
    state = State()
    Run(head, worker, state).fit(Limits())
    assert state.best
    # From the standardised features back to those that the layer will be given.
    given_mean, given_std = np.array(course.preprocessing.mean), np.array(course.preprocessing.std)
    gain = np.repeat(given_std * scale / spread, shape.pixels)
    offset = np.repeat((given_mean * scale - mean) / spread, shape.pixels)
    matrix, vector = state.best.weights[weight.name], state.best.weights[bias.name]
    folded = {weight.name: matrix * gain, bias.name: vector + matrix @ offset}
    weights = {name: array.astype(np.float32) for name, array in folded.items()}
    return weights, state.history[0].gradient_norms


def _batch(part: Network, split: Split, worker: Worker) -> int:
    share = -(-len(split) // worker.team.size)
    fitting = batch_size(part.input.shape, share, worker.backend.xp is not np, usable_cores())
    return worker.team.leaders(min(fitting, share))


def _evaluator(
    course: Course, part: Network, split: Split, worker: Worker, batch: int
) -> Evaluator:
    backend = worker.backend
    scaling = normalisation(course.preprocessing, backend, course.dataset.scale)
    store = to_store(part, course.weights, backend)
    return Evaluator(split.images, part, store, backend, scaling, batch, frozen=True, most=batch)
