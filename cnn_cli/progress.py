"""How work that takes a while reports to whoever is watching."""

from collections.abc import Callable
from typing import NamedTuple


class Progress(NamedTuple):
    """The task is over when `done` reaches `total`."""

    task: str
    done: float
    total: float


Notify = Callable[[str | Progress], None]
"""Takes a notice for the user, or the progress of a task."""
