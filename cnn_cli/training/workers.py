"""Giving each worker its device, and a voice if it leads."""

from collections.abc import Callable

from cnn_cli.backends.choice import choose_backend
from cnn_cli.backends.devices import select_card, visible_cards
from cnn_cli.errors import UsageError
from cnn_cli.parallel.team import Team
from cnn_cli.parallel.threads import run_on_threads
from cnn_cli.progress import Notice
from cnn_cli.training.events import Event
from cnn_cli.training.loop import Worker
from cnn_cli.training.recipes import Request


def on_each_device(
    work: Callable[[Worker], None], request: Request, team: Team, tell: Callable[[Event], None]
) -> None:
    """In one process, a thread for each of --devices. MPI's ranks on a host take them in turn."""
    cards = chosen_cards(request, team)

    def take_part(team: Team, card: int | None) -> None:
        voice = tell if team.leads else lambda _: None
        if card is not None:
            select_card(card)
        backend = choose_backend(
            gpu=request.gpu,
            threads=request.threads,
            precision=request.precision,
            notify=lambda text: voice(Notice(text)),
        )
        work(Worker(backend, team, voice))

    if team.size == 1 and len(cards) > 1:
        run_on_threads(lambda threads: take_part(threads, cards[threads.rank]), len(cards))
    else:
        take_part(team, cards[team.local_rank % len(cards)] if cards else None)


def chosen_cards(request: Request, team: Team) -> list[int]:
    if not request.gpu:
        if request.devices:
            raise UsageError("--devices needs --gpu")
        return []
    present = visible_cards()
    wanted = (request.devices or ("all" if team.size > 1 else "0")).strip().lower()
    if wanted == "all":
        return list(range(present))
    names = wanted.replace(",", " ").split()
    if not names or len(set(names)) < len(names) or set(names) - set(map(str, range(present))):
        raise UsageError(
            f"--devices takes 'all' or different numbers from 0 to {present - 1}, not '{wanted}'"
        )
    return list(map(int, names))
