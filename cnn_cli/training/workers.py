"""Giving each worker its device, and a voice if it leads."""

from collections.abc import Callable
from functools import partial

from cnn_cli.backends.select import choose_backend
from cnn_cli.errors import UsageError
from cnn_cli.parallel.cards import named_cards, take_card
from cnn_cli.parallel.team import Team, Value
from cnn_cli.parallel.threads import run_on_threads
from cnn_cli.runtime.self_check import tuned_step_is_right
from cnn_cli.training.events import Event
from cnn_cli.training.loop import Worker
from cnn_cli.training.settings import TrainSettings


def check_devices(request: TrainSettings) -> None:
    if request.devices and not request.gpu:
        raise UsageError("--devices needs --gpu")


def on_each_device(
    work: Callable[[Worker], Value],
    request: TrainSettings,
    team: Team,
    notify: Callable[[Event], None],
) -> Value:
    """The leader's result. In one process, each of several --devices gets a thread."""
    cards = named_cards(request.devices) if request.devices else []

    def take_part(team: Team) -> Value:
        voice = notify if team.leads else lambda _: None
        start = partial(
            choose_backend,
            gpu=request.gpu,
            threads=request.threads,
            precision=request.precision,
            check=tuned_step_is_right,
            notify=voice,
        )
        if request.gpu:
            take_card(team, request.devices)
        return work(Worker(team.leader_first(start), team, voice))

    if team.size == 1 and len(cards) > 1:
        return run_on_threads(take_part, len(cards))
    return take_part(team)
