"""A team of processes, over mpi4py."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NoReturn

from cnn_cli.concurrency import forbid_forks
from cnn_cli.cores import allowed_cores, limit_cores, quota_in_cores
from cnn_cli.errors import CnnError
from cnn_cli.parallel.launcher import Place
from cnn_cli.parallel.team import Item, Team, Value

_MOST_AHEAD = 256
"""How many of a rank's results may wait for the leader."""
_NAP_SECONDS = 0.002
_OR_ALONE = "or set CNN_MPI=0 if each process has a job of its own."


def join(place: Place) -> "MpiTeam":
    size = place.size if place.is_size_known else "several"
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise CnnError(
            f"cnn was started as one of {size} processes, and mpi4py or its MPI library is missing",
            f"In cnn's folder run pip install '.[mpi]' (or '.[mpich]', with an MPI), {_OR_ALONE}",
        ) from error
    seen = MPI.COMM_WORLD.size
    if seen < place.size or (place.is_size_known and seen > place.size):
        raise CnnError(
            f"the launcher started {size} processes, but mpi4py's MPI sees {seen}",
            f"Use that MPI's own mpirun or the right srun --mpi, {_OR_ALONE}",
        )
    team = MpiTeam(MPI, MPI.COMM_WORLD)
    # A launcher may have bound each rank to cores of its own, or left them all to share.
    mine = allowed_cores()
    users = Counter(core for cores in team.on_host.gather(mine) for core in cores)
    cores = int(sum(1 / users[core] for core in mine) + 1e-6)
    if quota := quota_in_cores():
        cores = min(cores, quota // team.on_host.size)
    limit_cores(max(cores, 1))
    # Some networks' drivers do not survive a fork.
    forbid_forks()
    return team


class MpiTeam(Team):
    def __init__(self, mpi: Any, communicator: Any) -> None:
        self._mpi, self._all = mpi, communicator
        self.rank, self.size = communicator.rank, communicator.size
        # A rank that fails leaves collective calls unmatched, so exiting has its own communicator.
        self._parting = communicator.Dup()

    @cached_property
    def on_host(self) -> Team:
        return MpiTeam(self._mpi, self._all.Split_type(self._mpi.COMM_TYPE_SHARED))

    def gather(self, value: Value) -> list[Value]:
        return self._all.allgather(value)

    def add_up(self, array: Any) -> None:
        self._all.Allreduce(self._mpi.IN_PLACE, array)

    def in_turn(
        self, items: Sequence[Item], work: Callable[[Sequence[Item]], Iterator[Value]]
    ) -> Iterator[Value]:
        dealt = items[self.rank :: self.size]
        mine = work(dealt) if dealt else iter(())
        return self._collect(mine, len(items)) if self.leads else self._hand_in(mine)

    def _collect(self, mine: Iterator[Value], count: int) -> Iterator[Value]:
        for index in range(count):
            source = index % self.size
            yield self._all.recv(source=source) if source else next(mine)

    def _hand_in(self, mine: Iterator[Value]) -> Iterator[Value]:
        for sent, result in enumerate(mine, 1):
            (self._all.send if sent % _MOST_AHEAD else self._all.ssend)(result, 0)
        yield from ()

    def part(self, outcome: Value, patience: float) -> list[Value] | None:
        """Every rank's `outcome`, or None if some are still at work after `patience` seconds."""
        request, deadline = self._parting.Ibarrier(), time.monotonic() + patience
        while not request.Test():
            if time.monotonic() > deadline:
                return None
            time.sleep(_NAP_SECONDS)
        return self._parting.allgather(outcome)

    def abort(self, status: int) -> NoReturn:
        """End every rank. One that merely exited would leave the others waiting for ever."""
        self._all.Abort(status)
        raise SystemExit(status)
