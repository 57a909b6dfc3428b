"""How work that takes a while tells whoever is watching."""

from collections.abc import Callable
from typing import NamedTuple


class Notice(NamedTuple):
    text: str


class Progress(NamedTuple):
    """The task is over when `done` reaches `total`."""

    task: str
    done: float
    total: float


Tell = Callable[[Notice | Progress], None]
