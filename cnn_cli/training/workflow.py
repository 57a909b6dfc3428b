"""From a request to a model file."""

import gc
import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from cnn_cli.cores import usable_cores
from cnn_cli.errors import CnnError
from cnn_cli.graph.tensors import Tensor
from cnn_cli.io.files.atomic import is_special
from cnn_cli.models.file import save_model
from cnn_cli.models.model import Model
from cnn_cli.parallel.team import ALONE, Team
from cnn_cli.training import transfer
from cnn_cli.training.checkpoint import FORMAT_VERSION, Checkpoint, first_format
from cnn_cli.training.events import EpochEnded, Event, Finished, Started
from cnn_cli.training.freezing import choose_freezing
from cnn_cli.training.limits import check_batch
from cnn_cli.training.loop import Limits, Run, TrainSpec, Worker, evaluate
from cnn_cli.training.output import check_room, claim
from cnn_cli.training.preparation import Prepared, prepare
from cnn_cli.training.recipes import Recipe, choose_recipe, fine_tuning_recipe, head_recipe
from cnn_cli.training.settings import TrainSettings
from cnn_cli.training.state import State
from cnn_cli.training.stopping import StopRequest
from cnn_cli.training.workers import check_devices, on_each_device


def train(
    request: TrainSettings, output: Path, notify: Callable[[Event], None], team: Team = ALONE
) -> Finished:
    """Train and save a model. Ctrl-C saves the best weights so far, and is raised again."""
    started = time.perf_counter()
    check_devices(request)
    with ExitStack() as stack:
        team.from_leader(lambda: stack.enter_context(claim(output, Path(request.data))))
        began = team.from_leader(lambda: first_format(output)) if request.resume else FORMAT_VERSION
        job = prepare(request, request.threads or usable_cores(), team, notify, began)
        team.from_leader(lambda: check_room(output, job.network.params))
        return on_each_device(
            lambda worker: _Training(job, output, worker, started).carry_out(),
            request,
            team,
            notify,
        )


class _Training:
    """One worker's part in a run."""

    def __init__(self, job: Prepared, output: Path, worker: Worker, started: float) -> None:
        self._job, self._output, self._worker, self._started = job, output, worker, started
        request, team = job.request, worker.team
        identity = job.identity()
        if any(other != identity for other in team.gather(identity)):
            raise CnnError(
                "the ranks do not all have the same data and settings",
                "Give every host the same files at the same path.",
            )
        is_kept = team.leads and not is_special(output)
        kept = Checkpoint(output, identity, worker.notify, job.first_format) if is_kept else None
        self._checkpoint = kept
        earlier = team.from_leader(lambda: kept.read() if kept and request.resume else None)
        self._is_resumed, self._state = earlier is not None, earlier or State()
        # Ranks on unlike machines might otherwise round their way to different augmentations.
        recipe = team.from_leader(
            lambda: choose_recipe(request, job.network, job.dataset.train, job.first_format > 1)
        )
        self._whole = TrainSpec(
            job.network, job.weights, job.dataset, job.preprocessing, recipe, request.seed
        )

    def carry_out(self) -> Finished:
        state, notify = self._state, self._worker.notify
        spec, starts_with_head = self._choose_spec()
        is_head_only = starts_with_head and self._cut is spec.network.nodes[-1].input
        self._announce(spec.recipe, starts_with_head, is_head_only)
        spec = transfer.cache_features(spec, self._cut, self._worker)
        if fits_head := starts_with_head and not self._is_resumed:
            spec = self._fit_head(spec, is_head_only)
        # From here on there is work to lose.
        with StopRequest() as stop:
            if fits_head:
                notify(state.history[0])
            finished = is_head_only or self._fit(spec, stop)
            # The training step's memory would add to the peak of scoring and saving.
            gc.collect()
            ending = self._save(finished)
            if finished and self._checkpoint:
                self._checkpoint.remove()
            notify(ending)
        if finished:
            return ending
        if self._checkpoint and self._checkpoint.is_ours:
            notify("To carry on, give the same command with --resume.")
        raise KeyboardInterrupt

    def _choose_spec(self) -> tuple[TrainSpec, bool]:
        """Also whether a new head is fitted first. It sets how many layers are frozen."""
        job = self._job
        if not job.start:
            return self._whole, False
        cuts = transfer.possible_cuts(job.network, job.dataset)
        starts_with_head = job.has_new_head and job.network.nodes[-1].input in cuts
        return self._with_depth(self._whole, cuts, starts_with_head), starts_with_head

    def _announce(self, recipe: Recipe, starts_with_head: bool, is_head_only: bool) -> None:
        job, position, (backend, team, notify) = self._job, self._state.position, self._worker
        trained = job.network.split(self._cut)[1]
        check_batch(trained, recipe.batch, team.size)
        epochs = 1 if is_head_only else recipe.epochs and recipe.epochs + starts_with_head
        device = backend.description if team.size == 1 else f"{team.size} x {backend.description}"
        shown = None if is_head_only else recipe
        notify(Started(job.dataset, job.network, trained, job.start_name, shown, epochs, device))
        if self._is_resumed:
            notify(f"Resuming in epoch {position.epoch}.")

    def _with_depth(self, spec: TrainSpec, cuts: list[Tensor], starts_with_head: bool) -> TrainSpec:
        request, network, dataset = self._job.request, spec.network, spec.dataset
        work = None
        if request.time and not self._is_resumed:
            speed = transfer.forward_speed(spec, self._worker)
            features = (len(dataset.train) + len(dataset.validation or ())) * network.macs
            work = self._worker.team.leaders((request.time - self._spent()) * speed - features)
        is_geometric = any(it.classes for it in spec.recipe.doubts)
        depth = choose_freezing(self._job, cuts, starts_with_head, work, is_geometric)
        if not self._is_resumed:
            self._state.position.cut = network.cuts().index(depth.cut)
        cut = self._cut
        recipe = fine_tuning_recipe(request, spec.recipe, network, cut, spec.weights)
        recipe = recipe._replace(epochs=depth.epochs, rate=recipe.rate * depth.strength)
        return spec._replace(recipe=recipe if cut is network.input else recipe.unaugmented())

    def _fit_head(self, spec: TrainSpec, is_all: bool) -> TrainSpec:
        """The user's settings are for fine-tuning, unless the head `is_all` that is trained."""
        recipe = head_recipe(self._job.request if is_all else TrainSettings(), spec.recipe)
        head, train, norms = transfer.fit_head(spec._replace(recipe=recipe), self._worker)
        weights = {it.name: spec.weights[it.name] for it in spec.network.parameters}
        weights |= head.weights
        seconds = self._spent()
        ended = EpochEnded(1, train, head.validation, seconds, train.total / seconds, norms)
        self._state.best, self._state.position.epoch = head._replace(weights=weights), 2
        self._state.history.append(ended)
        return spec._replace(weights=weights)

    def _fit(self, spec: TrainSpec, stop: StopRequest) -> bool:
        request, position = self._job.request, self._state.position
        run = Run(spec, self._worker, self._state)
        seconds = request.time or math.inf
        if not self._is_resumed:
            # Loading counts towards --time, but a slow start may not leave a new network untrained.
            spent = self._worker.team.leaders(self._spent())
            position.seconds = spent if self._job.start else min(spent, seconds / 2)
        return run.fit(Limits(seconds, request.patience), self._checkpoint, stop)

    def _save(self, finished: bool) -> Finished:
        job, best, team = self._job, self._state.best, self._worker.team
        assert best
        dataset, digests = job.dataset, np.unique(job.dataset.train.digests)
        origin = f"{dataset.name}, {len(dataset.train):,} pictures"
        if job.start:
            origin += f", from {Path(job.start_name or '').name}"
        weights = job.weights | best.weights
        model = Model(job.network, weights, dataset.task, job.preprocessing, origin)
        if job.start:
            model = replace(model, seen=job.start.seen, seen_count=job.start.seen_count)
        count = model.seen_count + int((~model.has_seen(digests)).sum())
        model = replace(model.remembering(dataset.train.fingerprinted()), seen_count=count)
        split = dataset.test or (dataset.validation if job.request.assess else None)
        title, spec = (
            "test" if dataset.test else "validation",
            self._whole._replace(weights=weights),
        )
        evaluation = evaluate(spec, split, title, self._worker) if split and finished else None
        test = evaluation if dataset.test else None
        # Saving comes last, so that until then the checkpoint still leads to this model.
        path = self._output if finished else self._unfinished_path()
        if earlier := team.from_leader(lambda: save_model(model, path)):
            self._worker.notify(f"The earlier {path} is now {earlier}.")
        return Finished(
            path,
            best.epoch,
            best.validation,
            test.score if test else None,
            test.balanced_accuracy if test and spec.recipe.balanced else best.balanced_accuracy,
            self._spent(),
            model,
            evaluation,
            self._state.history,
        )

    def _unfinished_path(self) -> Path:
        """Resuming needs the model that the run started from to be where it was."""
        output, start = self._output, self._job.request.from_
        if start and Path(start).resolve() == output.resolve():
            return output.with_stem(f"{output.stem}.unfinished")
        return output

    @property
    def _cut(self) -> Tensor:
        return self._job.network.cuts()[self._state.position.cut]

    def _spent(self) -> float:
        return time.perf_counter() - self._started
