"""The training loop. Every worker of a team runs it, on its share of each batch."""

import math
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cnn_cli.backends.devices import copy_in, to_host
from cnn_cli.errors import CnnError
from cnn_cli.interrupts import StopRequest
from cnn_cli.parallel.gradients import averaging
from cnn_cli.runtime.forward import normalisation
from cnn_cli.runtime.trainer import Trainer
from cnn_cli.runtime.weights import from_store, layer_norms, to_store
from cnn_cli.tasks.metrics import Score
from cnn_cli.training.batches import draw_epoch, steps_in
from cnn_cli.training.checkpoint import Checkpoint
from cnn_cli.training.events import EpochEnded, Stepped
from cnn_cli.training.schedule import schedule_rows
from cnn_cli.training.state import Best, State, TrainSpec
from cnn_cli.training.validation import validator
from cnn_cli.training.workers import Worker

_BURST_SECONDS = 0.15
"""How long the back end runs between reports, and so how long Ctrl-C may have to wait."""
_DIVERGED_LOSS = 1e4
"""Even a random guess among a million classes has a loss of only 14."""


class Limits(NamedTuple):
    seconds: float = math.inf
    """For the whole run, as `Position.seconds` counts them."""
    patience: int | None = None


class Run:
    """Trains on from the position in `state`, which it keeps up to date."""

    def __init__(self, spec: TrainSpec, worker: Worker, state: State) -> None:
        self._spec, self._state, self._position = spec, state, state.position
        backend, self._team, self._notify = worker
        network, weights, dataset, preprocessing, self._recipe, _ = spec
        train, batch = dataset.train, self._recipe.batch
        self._steps = steps_in(train, batch)
        self._store = to_store(network, weights, backend)
        bound = network, self._store, backend, normalisation(preprocessing, backend, dataset.scale)
        targets = np.zeros((len(train.images), *train.targets.shape[1:]), train.targets.dtype)
        targets[train.rows] = train.targets
        combine = averaging(self._team, backend.xp, batch)
        first = draw_epoch(spec, self._position.epoch, self._team)
        loss = dataset.task.loss(self._recipe.smoothing)
        self._trainer = Trainer(
            train.images, targets, *bound, loss, self._recipe.optimizer, first, combine
        )
        self._trainer.begin(first, self._position.step)
        self._validator = dataset.validation and validator(
            spec, dataset.validation, "validation", self._store, worker
        )
        self._step_seconds = math.inf
        if state.arrays:
            self._restore(state.arrays)
            state.arrays = {}

    def fit(
        self, limits: Limits, checkpoint: Checkpoint | None = None, stop: StopRequest | None = None
    ) -> bool:
        """Train until a limit or the last epoch is reached. False if `stop` was asked for first."""
        self._limits, self._checkpoint, self._stop = limits, checkpoint, stop
        self._started = time.perf_counter() - self._position.seconds
        self._epoch_start = self._position.seconds, self._position.step
        if self._state.best and not self._position.steps_taken:
            self._write_checkpoint()
        while self._position.progress < 1:
            must_stop = self._take_burst()
            if self._position.step == self._steps or self._position.progress >= 1:
                self._end_epoch()
            if must_stop and self._position.progress < 1:
                self._write_checkpoint()
                if self._position.step:
                    self._validate()
                return False
        return True

    def _take_burst(self) -> bool:
        """Take as many steps as fit between two reports. True if any worker is asked to stop."""
        at, recipe, started = self._position, self._recipe, time.perf_counter()
        rows = schedule_rows(self._plan_burst(), at.steps_taken, recipe, self._steps)
        losses, hits = self._trainer.take(rows)
        now, due = time.perf_counter(), self._checkpoint and self._checkpoint.is_due(False)
        sums = losses.reshape(len(rows), -1).sum(axis=1, dtype=np.float64)
        clock = (now - started) / len(rows), now - self._started, due
        is_asked = self._stop and self._stop.made_at is not None
        all_sums, rights, requests, clocks = zip(
            *self._team.gather((sums, int(hits.sum()), is_asked, clock)),
            strict=True,
        )
        # All follow the leader's clock, so that they plan the same steps.
        self._step_seconds, at.seconds, due = clocks[0]
        by_step = np.sum(all_sums, axis=0) / recipe.batch
        if not by_step.max() < _DIVERGED_LOSS:
            raise self._diverged()
        at.step, at.steps_taken = at.step + len(rows), at.steps_taken + len(rows)
        at.loss, at.right = at.loss + float(by_step.sum()), at.right + sum(rights)
        self._notify(Stepped(at.epoch, at.progress, by_step.tolist()))
        if due and at.step < self._steps and at.progress < 1:
            self._write_checkpoint()
        return any(requests)

    def _plan_burst(self) -> np.ndarray:
        """The run's progress at the middle of each of the next steps. Advances the position's."""
        at, seconds_left = self._position, self._limits.seconds - self._position.seconds
        steps = min(max(int(_BURST_SECONDS / self._step_seconds), 1), self._steps - at.step)
        edges = np.full(steps + 1, float(at.progress))
        if max(seconds_left, self._step_seconds) < math.inf:
            # What is left of the schedule is spread over the steps that there is time for.
            affordable = max(int(seconds_left / self._step_seconds), 1)
            shares = np.arange(min(steps, affordable) + 1) / affordable
            edges = 1 - (1 - at.progress) * (1 - shares)
        if self._recipe.epochs:
            counted = (at.steps_taken + np.arange(len(edges))) / (self._recipe.epochs * self._steps)
            edges = np.maximum(edges, counted)
        at.progress = float(edges[-1])
        return (edges[:-1] + edges[1:]) / 2

    def _end_epoch(self) -> None:
        at, batch, (since, first_step) = self._position, self._recipe.batch, self._epoch_start
        train = Score(at.loss / at.step, at.right, at.step * batch)
        speed = (at.step - first_step) * batch / (at.seconds - since)
        validation = self._validate()
        seconds = time.perf_counter() - self._started - since
        norms = layer_norms(self._spec.network, self._store, self._trainer.training.gradients)
        ended = EpochEnded(at.epoch, train, validation, seconds, speed, norms)
        self._state.history.append(ended)
        best, patience = self._state.best, self._limits.patience
        is_out_of_patience = (
            best and patience and at.epoch - best.epoch >= patience and at.progress < 1
        )
        at.progress = 1 if is_out_of_patience else at.progress
        at.epoch, at.step, at.loss, at.right = at.epoch + 1, 0, 0, 0
        due = self._checkpoint and self._checkpoint.is_due(True)
        if at.progress < 1 and self._team.broadcast(due):
            self._write_checkpoint()
        self._notify(ended)
        if best and is_out_of_patience:
            self._notify(f"Stopping: no better validation since epoch {best.epoch}.")
        at.seconds = self._team.broadcast(time.perf_counter() - self._started)
        self._epoch_start = at.seconds, 0
        if at.progress < 1:
            self._trainer.begin(draw_epoch(self._spec, at.epoch, self._team))

    def _validate(self) -> Score | None:
        """Score the present weights, and keep them if they are the best so far."""
        if self._team.size > 1:
            statistics = self._store.values[self._store.trained :]
            copy_in(statistics, np.mean(self._everyones_statistics(), axis=0))
        weights = from_store(self._spec.network, self._store)
        scored = self._validator() if self._validator else None
        present = Best.of(self._position.epoch, weights, scored, self._recipe.balanced)
        finite = all(np.isfinite(array).all() for array in weights.values())
        if not finite or (scored and math.isnan(scored.score.loss)):
            raise self._diverged()
        if present.beats(self._state.best):
            self._state.best = present
        return present.validation

    def _everyones_statistics(self) -> np.ndarray:
        """Each worker's batch norms see only its share of the batches."""
        mine = to_host(self._store.values[self._store.trained :])
        return np.stack(self._team.gather(mine.copy()))

    def _write_checkpoint(self) -> None:
        statistics = self._everyones_statistics()
        if self._checkpoint:
            arrays = {name: to_host(array) for name, array in self._shared_arrays().items()}
            self._checkpoint.write(replace(self._state, arrays=arrays | {"statistics": statistics}))

    def _restore(self, arrays: dict[str, np.ndarray]) -> None:
        everyones, team, store = arrays["statistics"], self._team, self._store
        sizes = *arrays["values"].shape, *everyones.shape[1:]
        if (
            sizes != (store.trained, len(store.values) - store.trained)
            or self._position.step >= self._steps
        ):
            raise CnnError(
                "the checkpoint does not fit this run", "Leave out --resume to start again."
            )
        for name, target in self._shared_arrays().items():
            copy_in(target, arrays[name])
        mine = everyones[team.rank] if len(everyones) == team.size else everyones.mean(axis=0)
        copy_in(self._store.values[self._store.trained :], mine)

    def _shared_arrays(self) -> dict[str, np.ndarray]:
        training = self._trainer.training
        return {
            "values": self._store.values[: self._store.trained],
            "first_moments": training.first_moments,
            "second_moments": training.second_moments,
        }

    def _diverged(self) -> CnnError:
        return CnnError(
            f"training diverged in epoch {self._position.epoch}, and no model was written",
            f"Use a smaller --lr than {self._recipe.rate:g}.",
        )
