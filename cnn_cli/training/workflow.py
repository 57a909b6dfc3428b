"""A training run from top to bottom: settings, data, model, recipe, fit, save."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from cnn_cli.data.datasets import Dataset, find_dataset
from cnn_cli.data.splitting import hold_out
from cnn_cli.interrupts import StopRequest
from cnn_cli.io.units import PixelRange
from cnn_cli.parallel.team import ALONE, Team
from cnn_cli.training import data, format_1, limits, model, recipes, saving
from cnn_cli.training.checkpoint import began_in_format_1, open_checkpoint, run_identity
from cnn_cli.training.events import Event, Finished
from cnn_cli.training.fitting import announce, fit
from cnn_cli.training.freezing import Stages, plan_fine_tuning
from cnn_cli.training.loop import Limits
from cnn_cli.training.settings import TrainSettings
from cnn_cli.training.starting_model import choose_start, open_start
from cnn_cli.training.state import TrainSpec
from cnn_cli.training.workers import Worker, on_each_device


def train(
    settings: TrainSettings, output: Path, notify: Callable[[Event], None], team: Team = ALONE
) -> Finished:
    """Train and save a model. Ctrl-C saves the best weights so far, and is raised again."""
    limits.check_settings(settings)
    with ExitStack() as stack:
        team.from_leader(lambda: stack.enter_context(saving.claim(output, Path(settings.data))))
        return _run(settings, output, notify, team)


def _run(
    settings: TrainSettings, output: Path, notify: Callable[[Event], None], team: Team
) -> Finished:
    # Settings.
    started = time.perf_counter()
    arch, seed, overrides = settings.arch_name, settings.seed, recipes.Overrides.of(settings)
    stated = None if settings.pixel_range is None else PixelRange.parse(settings.pixel_range)
    is_format_1 = settings.resume and team.from_leader(lambda: began_in_format_1(output))

    # Data. The network is chosen part-way, since the pictures are read at its input size.
    found = team.leader_first(
        lambda: find_dataset(settings.data, notify, label_column=settings.label_column)
    )
    name, size = choose_start(settings.from_, arch, settings.size, found)
    start = team.leader_first(
        lambda: (
            open_start(name, size, stated, settings.bgr, settings.data, notify) if name else None
        )
    )
    network = model.choose_network(arch, size, overrides, found, start, not is_format_1)
    limits.check_early(network, found, overrides, settings.val, team, not (start or settings.gpu))
    shape, rng = network.input.shape, np.random.default_rng(seed)
    dataset, inherited = data.read(found, shape, stated, start, settings.threads, team, notify)
    unresized = found if isinstance(found, Dataset) else dataset
    start = start and start.recognising(unresized)
    split = partial(
        hold_out, fraction=settings.val, rng=rng, notify=notify, start=start and start.model
    )
    if is_format_1:
        dataset, digests = format_1.split_by_bytes(dataset, unresized, split)
    else:
        dataset = split(dataset)
        digests = data.stable_digests(dataset)
    data.check_validation(dataset, settings.patience, notify)

    # Model.
    preprocessing = data.choose_preprocessing(dataset, inherited, rng)
    weights = model.choose_weights(arch, network, seed, start, dataset.labels)
    team.from_leader(lambda: saving.check_room(output, network.params))
    identity = run_identity(settings, dataset, digests, network, weights if start else None)

    def on_device(worker: Worker) -> Finished:
        """The remaining steps, which each GPU or MPI rank runs on its share of every batch."""
        checkpoint, state = open_checkpoint(output, identity, settings.resume, worker)
        state.started = started

        # Recipe. Only the leader chooses, since rounding could lead unlike machines to disagree.
        recipe = worker.team.from_leader(
            lambda: recipes.choose_recipe(overrides, network, dataset, not is_format_1)
        )
        spec = TrainSpec(network, weights, dataset, preprocessing, recipe, seed)
        stages = Stages(recipe, cut=network.input)
        if start:
            stages = plan_fine_tuning(spec, start, overrides, state, worker)
        announce(spec, stages, name, state, worker)

        with StopRequest() as stop:
            # Fit.
            until = Limits(settings.time or math.inf, settings.patience)
            is_complete = fit(spec, stages, state, until, checkpoint, stop, worker)

            # Save.
            if is_complete:
                path = output
                scored = dataset.test or (dataset.validation if settings.assess else None)
            else:
                path, scored = saving.unfinished_path(output, settings.from_), None
            finished = saving.save(spec, start, state, scored, path, worker)
            if is_complete and checkpoint:
                checkpoint.remove()
            worker.notify(finished)
        if is_complete:
            return finished
        if checkpoint and checkpoint.is_ours:
            worker.notify("To carry on, give the same command with --resume.")
        raise KeyboardInterrupt

    return on_each_device(on_device, settings, team, notify)
