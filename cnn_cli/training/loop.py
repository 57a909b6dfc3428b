"""The training loop."""

import gc
import math
import time
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import numpy as np

from cnn_cli.backends.plan import Backend
from cnn_cli.errors import CnnError
from cnn_cli.formats.datasets import Dataset, Split
from cnn_cli.formats.models import Preprocessing
from cnn_cli.nn.network import Network
from cnn_cli.runtime.learner import Epoch, Learner
from cnn_cli.runtime.score import Score
from cnn_cli.runtime.scoring import Evaluator, normalisation
from cnn_cli.runtime.weights import Weights, from_store, initial_weights, to_store
from cnn_cli.training.augment import draw_warps
from cnn_cli.training.events import EpochEnded, Event, Notice, Stepped
from cnn_cli.training.recipes import Recipe
from cnn_cli.training.schedule import schedule_rows

_BURST_SECONDS = 0.15
"""How long the back end runs between reports, and so how long Ctrl-C may have to wait."""
_DIVERGED_LOSS = 1e4
"""Guessing among even a million classes loses only 14."""


class Best(NamedTuple):
    epoch: int
    weights: Weights
    validation: Score | None


class Run:
    """`best` is the epoch that has validated best so far; without validation, the latest."""

    def __init__(
        self,
        dataset: Dataset,
        network: Network,
        preprocessing: Preprocessing,
        recipe: Recipe,
        backend: Backend,
        seed: int,
        tell: Callable[[Event], None],
    ) -> None:
        self._dataset, self._network, self._recipe = dataset, network, recipe
        self._backend, self._seed, self._tell = backend, seed, tell
        self._steps = -(-len(dataset.train.labels) // recipe.batch)
        self._scaling = normalisation(preprocessing, backend, preprocessing.scale)
        weights = initial_weights(network, np.random.default_rng([seed, 0]))
        self._store = to_store(network, weights, backend)
        self._learner = Learner(
            dataset.train.images,
            dataset.train.labels,
            network,
            self._store,
            backend,
            self._scaling,
            recipe.rule,
            self._draw(1),
        )
        self._validate = dataset.validation and self._scorer(dataset.validation)
        self._taken, self._progress, self._step_seconds = 0, 0.0, math.inf
        self.best: Best | None = None

    def fit(self, seconds: float | None, patience: int | None) -> None:
        """Train until the epochs or the `seconds` run out, or validation stops improving."""
        self._deadline = time.perf_counter() + (seconds or math.inf)
        for epoch in count(1):
            started = time.perf_counter()
            if epoch > 1:
                self._learner.begin(self._draw(epoch))
            train = self._train_epoch(epoch)
            speed = train.total / (time.perf_counter() - started)
            validation = self._validate() if self._validate else None
            self._keep_if_best(epoch, validation)
            self._tell(
                EpochEnded(epoch, train, validation, time.perf_counter() - started, speed, {})
            )
            if self._progress >= 1:
                return
            if patience and self.best and epoch - self.best.epoch >= patience:
                self._tell(Notice(f"Stopping: no better validation since epoch {self.best.epoch}."))
                return

    def release(self) -> None:
        """Free the training step's memory, so that saving and scoring do not add to its peak."""
        del self._learner, self._validate
        gc.collect()

    def score(self, split: Split) -> Score:
        """How the best weights do on `split`."""
        assert self.best
        self._store.values[...] = to_store(self._network, self.best.weights, self._backend).values
        return self._scorer(split)()

    def _draw(self, epoch: int) -> Epoch:
        """Every picture once, in random order; the last batch is filled with the first pictures."""
        rng = np.random.default_rng([self._seed, epoch])
        samples = self._steps * self._recipe.batch
        order = np.resize(
            rng.permutation(len(self._dataset.train.labels)).astype(np.int32), samples
        )
        warps = draw_warps(
            self._recipe.augmentation, self._network.input.shape.extent, samples, rng
        )
        return Epoch(order, warps, rng.integers(2**32, size=self._steps, dtype=np.uint32))

    def _train_epoch(self, epoch: int) -> Score:
        recipe = self._recipe
        loss, right, seen = 0.0, 0, 0
        while (left := self._steps - seen // recipe.batch) and self._progress < 1:
            started = time.perf_counter()
            progress = self._plan_burst(left, self._deadline - started)
            rows = schedule_rows(
                progress,
                self._taken,
                peak_rate=recipe.rate,
                momentum=recipe.momentum,
                second_decay=recipe.rule.second_decay,
                steps_per_epoch=self._steps,
            )
            losses, hits = self._learner.take(rows)
            self._taken += len(rows)
            self._step_seconds = (time.perf_counter() - started) / len(rows)
            by_step = losses.reshape(len(rows), -1).mean(axis=1, dtype=np.float64)
            if not by_step.max() < _DIVERGED_LOSS:
                raise self._diverged(epoch)
            loss, right, seen = loss + by_step.sum(), right + int(hits.sum()), seen + len(hits)
            self._tell(Stepped(epoch, self._progress, by_step.tolist()))
        return Score(float(loss) * recipe.batch / seen, right, seen)

    def _plan_burst(self, most: int, seconds_left: float) -> np.ndarray:
        """How far through the run the middle of each of the next steps is. Moves `_progress` on."""
        steps = min(max(int(_BURST_SECONDS / self._step_seconds), 1), most)
        edges = np.full(steps + 1, self._progress)
        if seconds_left < math.inf and self._taken:
            # What is left of the schedule is spread over the steps that there is time for.
            affordable = max(int(seconds_left / self._step_seconds), 1)
            edges = np.linspace(self._progress, 1, affordable + 1)[: steps + 1]
        if self._recipe.epochs:
            counted = (self._taken + np.arange(len(edges))) / (self._recipe.epochs * self._steps)
            edges = np.maximum(edges, counted)
        self._progress = float(edges[-1])
        return (edges[:-1] + edges[1:]) / 2

    def _keep_if_best(self, epoch: int, validation: Score | None) -> None:
        weights = from_store(self._network, self._store)
        finite = all(np.isfinite(array).all() for array in weights.values())
        if not finite or (validation and not math.isfinite(validation.loss)):
            raise self._diverged(epoch)
        rival = self.best and self.best.validation
        if not (validation and rival) or (validation.right, -validation.loss) > (
            rival.right,
            -rival.loss,
        ):
            self.best = Best(epoch, weights, validation)

    def _scorer(self, split: Split) -> Callable[[], Score]:
        evaluator = Evaluator(
            split.images,
            self._network,
            self._store,
            self._backend,
            self._scaling,
            self._recipe.batch,
        )

        def score() -> Score:
            logs = evaluator.log_probabilities()
            loss = -logs[np.arange(len(logs)), split.labels].mean()
            return Score(float(loss), int((logs.argmax(axis=1) == split.labels).sum()), len(logs))

        return score

    def _diverged(self, epoch: int) -> CnnError:
        return CnnError(
            f"training diverged in epoch {epoch}, and no model was written",
            f"Use a smaller --lr than {self._recipe.rate:g}.",
        )
