"""A team of threads in one process, each of which drives a device."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from cnn_cli.parallel.team import Team, Value


@dataclass
class _Table:
    """Where the threads meet."""

    barrier: threading.Barrier
    places: list[Any]
    errors: list[BaseException] = field(default_factory=list)
    releases: list[Callable[[], None]] = field(default_factory=list)


class ThreadTeam(Team):
    def __init__(self, rank: int, table: _Table) -> None:
        self.rank, self.size, self._table = rank, table.barrier.parties, table

    @property
    def on_host(self) -> Team:
        return self

    def gather(self, value: Value) -> list[Value]:
        self._table.places[self.rank] = value
        self._table.barrier.wait()
        values = list(self._table.places)
        self._table.barrier.wait()
        return values

    def add_up(self, array: Any) -> None:
        # Each thread sums one part of every array.
        first, *others = (it[self.share(len(array))] for it in self.gather(array))
        for other in others:
            first += other
        for other in others:
            other[...] = first
        self._table.barrier.wait()

    def on_failure(self, release: Callable[[], None]) -> None:
        self._table.releases.append(release)


def run_on_threads(work: Callable[[Team], Value], count: int) -> Value:
    """The leader's result. It runs on this thread, where Ctrl-C arrives. A failure ends all."""
    table = _Table(threading.Barrier(count), [None] * count)
    results: dict[int, Value] = {}

    def take_part(rank: int) -> None:
        try:
            results[rank] = work(ThreadTeam(rank, table))
        except BaseException as error:
            table.errors.append(error)
            table.barrier.abort()
            with suppress(IndexError):
                while True:
                    table.releases.pop()()

    others = [
        threading.Thread(target=take_part, args=(rank,), daemon=True) for rank in range(1, count)
    ]
    for thread in others:
        thread.start()
    take_part(0)
    for thread in others:
        thread.join()
    if table.errors:
        raise table.errors[0]
    return results[0]
