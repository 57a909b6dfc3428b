"""The communicator. Every worker runs the same code, and calls these methods in the same order."""

import copy
from collections.abc import Callable
from typing import Any, TypeVar

Value = TypeVar("Value")


class Team:
    """A team of one; the others override `gather` and `add_up`."""

    rank = 0
    size = 1
    local_rank = 0
    local_size = 1
    """Among the processes on this host."""

    @property
    def leads(self) -> bool:
        """Only the leader prints and writes."""
        return self.rank == 0

    def gather(self, value: Value) -> list[Value]:
        """Every worker's value, in order of rank."""
        return [value]

    def add_up(self, array: Any) -> None:
        """Replace a flat NumPy array by the sum of every worker's, the same for all to the bit."""

    def on_failure(self, release: Callable[[], None]) -> None:
        """`release` frees this worker from waiting on its device for one that has failed."""

    def leaders(self, value: Any) -> Any:
        """The leader's value, for all."""
        return self.gather(value if self.leads else None)[0]

    def copy_of_leaders(self, value: Value) -> Value:
        """For a value that each worker will change: threads would otherwise share it."""
        return self.leaders(value) if self.size == 1 else copy.deepcopy(self.leaders(value))

    def share(self, count: int) -> slice:
        """This worker's part of `count` things."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)


ALONE = Team()
