"""Running a job on each device, with a back end for each. Only the leader's notices are shown."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from cnn_cli.backends.plan import Backend
from cnn_cli.backends.select import choose_backend
from cnn_cli.parallel.cards import named_cards, take_card
from cnn_cli.parallel.team import Team, Value
from cnn_cli.parallel.threads import run_on_threads
from cnn_cli.runtime.self_check import tuned_step_is_right
from cnn_cli.training.events import Event
from cnn_cli.training.settings import TrainSettings


class Worker(NamedTuple):
    backend: Backend
    team: Team
    notify: Callable[[Event], None]


def on_each_device(
    work: Callable[[Worker], Value],
    settings: TrainSettings,
    team: Team,
    notify: Callable[[Event], None],
) -> Value:
    """The leader's result. In one process, each of several --devices gets a thread."""
    gpu, devices = settings.gpu, settings.devices
    cards = named_cards(devices) if devices else []
    choose = partial(
        choose_backend, gpu=gpu, threads=settings.threads, precision=settings.precision
    )

    def take_part(team: Team) -> Value:
        own_notify = notify if team.leads else lambda _: None
        if gpu:
            take_card(team, devices)
        backend = team.leader_first(lambda: choose(check=tuned_step_is_right, notify=own_notify))
        return work(Worker(backend, team, own_notify))

    if team.size == 1 and len(cards) > 1:
        return run_on_threads(take_part, len(cards))
    return take_part(team)
