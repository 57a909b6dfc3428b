"""Which GPU each worker gets."""

from cnn_cli.backends.devices import select_card, visible_cards
from cnn_cli.errors import UsageError
from cnn_cli.parallel.team import Team


def named_cards(devices: str) -> list[int]:
    """What a --devices value stands for."""
    present, wanted = visible_cards(), devices.strip().lower()
    if wanted == "all":
        return list(range(present))
    names = wanted.replace(",", " ").split()
    if not names or len(set(names)) < len(names) or set(names) - set(map(str, range(present))):
        raise UsageError(
            f"--devices takes 'all' or different numbers from 0 to {present - 1}, not '{devices}'"
        )
    return list(map(int, names))


def take_card(team: Team, devices: str | None = None) -> int:
    """Select a GPU for this thread. The ranks of one host get them round-robin."""
    cards = named_cards(devices or "all")
    select_card(card := cards[team.on_host.rank % len(cards)])
    return card
