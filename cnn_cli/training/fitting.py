"""The fit step of a run: any new head first, and then the layers that are not frozen."""

import time

from cnn_cli.interrupts import StopRequest
from cnn_cli.training.checkpoint import Checkpoint
from cnn_cli.training.events import Started
from cnn_cli.training.freezing import Stages
from cnn_cli.training.limits import check_batch
from cnn_cli.training.loop import Limits, Run
from cnn_cli.training.state import State, TrainSpec
from cnn_cli.training.transfer import cache_features, fit_head
from cnn_cli.training.workers import Worker


def announce(
    spec: TrainSpec, stages: Stages, start: str | None, state: State, worker: Worker
) -> None:
    """Say what will be trained, once the batch size is known to suit it."""
    backend, team, notify = worker
    trained = spec.network.split(stages.cut)[1]
    check_batch(trained, stages.recipe.batch, team.size)
    recipe = None if stages.is_head_only else stages.recipe
    epochs = recipe.epochs and recipe.epochs + bool(stages.head_recipe) if recipe else 1
    device = backend.description if team.size == 1 else f"{team.size} x {backend.description}"
    notify(Started(spec.dataset, spec.network, trained, start, recipe, epochs, device))
    if state.is_resumed:
        notify(f"Resuming in epoch {state.position.epoch}.")


def fit(
    spec: TrainSpec,
    stages: Stages,
    state: State,
    limits: Limits,
    checkpoint: Checkpoint | None,
    stop: StopRequest,
    worker: Worker,
) -> bool:
    """Leaves the best weights in `state`. False if it was asked to stop before the end."""
    state.position.frozen_layers = spec.network.cuts().index(stages.cut)
    spec = cache_features(spec._replace(recipe=stages.recipe), stages.cut, worker)
    if head_recipe := None if state.is_resumed else stages.head_recipe:
        weights = fit_head(spec._replace(recipe=head_recipe), state, worker)
        spec = spec._replace(weights=weights)
    # From here on there is work to lose, so Ctrl-C saves it.
    stop.listen()
    if head_recipe:
        worker.notify(state.history[0])
    if stages.is_head_only:
        return True
    run = Run(spec, worker, state)
    if not state.is_resumed:
        # Loading counts towards --time, but a new network always gets half of the time to train.
        spent = worker.team.broadcast(time.perf_counter() - state.started)
        state.position.seconds = spent if stages.is_fine_tuning else min(spent, limits.seconds / 2)
    return run.fit(limits, checkpoint, stop)
