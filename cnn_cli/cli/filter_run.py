"""Running `convolve` or `pool` on the inputs of a command line, alone or as an MPI rank."""

import sys
from dataclasses import replace

import typer

from cnn_cli.errors import UsageError
from cnn_cli.filtering import workflow
from cnn_cli.filtering.destinations import Target, WorkItem, is_stream, plan
from cnn_cli.filtering.settings import FilterSettings
from cnn_cli.io.files.inputs import Inputs
from cnn_cli.io.images.streams import Piped
from cnn_cli.io.matrices.text import SEPARATORS
from cnn_cli.parallel.cards import take_card
from cnn_cli.parallel.launcher import world
from cnn_cli.parallel.team import ALONE
from cnn_cli.views.filtering import FilterView
from cnn_cli.views.terminal import notice, on_terminal


def run_filters(names: list[str], settings: FilterSettings) -> None:
    team = world()
    if settings.gpu:
        take_card(team)
    engine = workflow.choose_engine(settings.gpu, settings.threads, notice)
    settings = replace(settings, preview=settings.preview and on_terminal())
    planned: list[tuple[list[WorkItem], Inputs]] = []

    def shared_plan() -> tuple[list[WorkItem], Inputs] | None:
        """None if the leader has to do all the work itself."""
        planned.append(plan(names, settings.files_from, settings))
        return None if any(map(_needs_leader, planned[0][0])) else planned[0]

    if (shared := team.from_leader(shared_plan)) is None:
        if not team.leads:
            return
        team = ALONE
    items, inputs = shared or planned[0]
    notice(*inputs.notes)
    _check_stdout(items, settings.as_json)
    outcomes = team.in_turn(items, lambda mine: workflow.run(mine, settings, engine))
    is_batch = len(items) > 1 or bool(inputs.folders)
    view = FilterView(settings, items, is_batch)
    try:
        with view:
            for outcome, item in zip(outcomes, items, strict=team.leads):
                view.show(item, outcome)
    except KeyboardInterrupt:
        if is_batch and view.counts["written"] and on_terminal():
            notice("stopped; add --skip-existing to resume")
        raise
    if is_batch:
        view.summarise(inputs.skipped)
    if view.failures:
        raise typer.Exit(1 if is_batch else view.failures[0].status)


def _needs_leader(item: WorkItem) -> bool:
    """Whether frames may pass through a pipe, which only the leading rank is connected to."""
    is_binary = item.format not in SEPARATORS
    return isinstance(item.data, Piped) or (is_binary and any(map(is_stream, item.targets)))


def _check_stdout(items: list[WorkItem], as_json: bool) -> None:
    for item in items:
        if Target(None) not in item.targets or item.format in SEPARATORS:
            continue
        if as_json:
            raise UsageError("--json and the result cannot share stdout", "Name a file with -o.")
        if sys.stdout.isatty():
            raise UsageError(f"{item.format} is not text for a terminal", "Name a file with -o.")
