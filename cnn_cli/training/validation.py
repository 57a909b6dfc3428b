"""Scoring a split during training, with each worker taking its share."""

from collections.abc import Callable

import numpy as np

from cnn_cli.backends.plan import Store
from cnn_cli.data.datasets import Split
from cnn_cli.runtime.forward import ForwardPass, normalisation
from cnn_cli.runtime.weights import to_store
from cnn_cli.tasks.metrics import Evaluation
from cnn_cli.training.state import TrainSpec
from cnn_cli.training.workers import Worker

_MOST_LOGITS = 4_000_000


def validator(
    spec: TrainSpec, split: Split, title: str, store: Store, worker: Worker
) -> Callable[[], Evaluation]:
    """A function that scores the weights that `store` holds when it is called."""
    (backend, team, _), network, task = worker, spec.network, spec.dataset.task
    mine, batch = split.subset(team.share(len(split))), -(-spec.recipe.batch // team.size)
    most = max(min(len(mine), _MOST_LOGITS // network.output.shape.size), 1)
    parts = [mine.subset(slice(start, start + most)) for start in range(0, len(mine), most)]
    scaling = normalisation(spec.preprocessing, backend, spec.dataset.scale)
    forward_pass = ForwardPass(split.images, network, store, backend, scaling, batch, most=most)

    def validate() -> Evaluation:
        verdicts = [
            task.compare(it.targets, task.predictions(forward_pass.outputs(it.rows)))
            for it in parts
        ]
        everyones = [part for theirs in team.gather(verdicts) for part in theirs]
        return task.evaluation(title, np.concatenate(everyones), split.source)

    return validate


def evaluate(spec: TrainSpec, split: Split, title: str, worker: Worker) -> Evaluation:
    """How `spec.weights` do on a split."""
    store = to_store(spec.network, spec.weights, worker.backend)
    return validator(spec, split, title, store, worker)()
