"""A team of threads in one process, each of which drives a device."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from cnn_cli.parallel.team import Team, Value


@dataclass
class _Shared:
    """What the threads of one team share."""

    barrier: threading.Barrier
    values: list[Any]
    errors: list[BaseException] = field(default_factory=list)
    releases: list[Callable[[], None]] = field(default_factory=list)


class ThreadTeam(Team):
    def __init__(self, rank: int, shared: _Shared) -> None:
        self.rank, self.size, self._shared = rank, shared.barrier.parties, shared

    @property
    def on_host(self) -> Team:
        return self

    def gather(self, value: Value) -> list[Value]:
        self._shared.values[self.rank] = value
        self._shared.barrier.wait()
        values = list(self._shared.values)
        self._shared.barrier.wait()
        return values

    def add_up(self, array: Any) -> None:
        # Each thread sums one part of every array.
        first, *others = (it[self.share(len(array))] for it in self.gather(array))
        for other in others:
            first += other
        for other in others:
            other[...] = first
        self._shared.barrier.wait()

    def on_failure(self, release: Callable[[], None]) -> None:
        self._shared.releases.append(release)


def run_on_threads(work: Callable[[Team], Value], count: int) -> Value:
    """The leader's result. It runs on this thread, where Ctrl-C arrives. A failure ends all."""
    shared = _Shared(threading.Barrier(count), [None] * count)
    results: dict[int, Value] = {}

    def take_part(rank: int) -> None:
        try:
            results[rank] = work(ThreadTeam(rank, shared))
        except BaseException as error:
            shared.errors.append(error)
            shared.barrier.abort()
            with suppress(IndexError):
                while True:
                    shared.releases.pop()()

    others = [
        threading.Thread(target=take_part, args=(rank,), daemon=True) for rank in range(1, count)
    ]
    for thread in others:
        thread.start()
    take_part(0)
    for thread in others:
        thread.join()
    if shared.errors:
        raise shared.errors[0]
    return results[0]
