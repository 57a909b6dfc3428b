"""Scoring a split during training, with each worker taking its share."""

import numpy as np

from cnn_cli.backends.plan import Backend, Store
from cnn_cli.data.datasets import Split
from cnn_cli.graph.graph import Graph
from cnn_cli.parallel.team import Team
from cnn_cli.runtime.forward import ForwardPass, Scaling
from cnn_cli.tasks.metrics import Evaluation
from cnn_cli.tasks.task import Task

_MOST_LOGITS = 4_000_000


class Validator:
    """Scores the weights that `store` holds when it is called."""

    def __init__(
        self,
        split: Split,
        network: Graph,
        store: Store,
        backend: Backend,
        scaling: Scaling,
        batch: int,
        team: Team,
    ) -> None:
        self._split, self._mine, self._team = split, split.subset(team.share(len(split))), team
        self._most = max(min(len(self._mine), _MOST_LOGITS // network.output.shape.size), 1)
        self._forward_pass = ForwardPass(
            split.images, network, store, backend, scaling, -(-batch // team.size), most=self._most
        )

    def __call__(self, title: str, task: Task) -> Evaluation:
        starts = range(0, len(self._mine), self._most)
        parts = (self._mine.subset(slice(start, start + self._most)) for start in starts)
        verdicts = [
            task.compare(part.targets, task.predictions(self._forward_pass.outputs(part.rows)))
            for part in parts
        ]
        everyones = [part for theirs in self._team.gather(verdicts) for part in theirs]
        return task.evaluation(title, np.concatenate(everyones), self._split.source)
