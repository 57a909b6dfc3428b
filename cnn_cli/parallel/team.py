"""The communicator. Every worker runs the same code, and calls these methods in the same order."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from cnn_cli.errors import CnnError

Value = TypeVar("Value")
Item = TypeVar("Item")


class Team:
    """A team of one. Larger ones override the first group of methods, on which the rest build."""

    rank = 0
    size = 1

    @property
    def on_host(self) -> "Team":
        """The workers that share this one's memory and devices."""
        return ALONE

    def gather(self, value: Value) -> list[Value]:
        """Every worker's value, in order of rank."""
        return [value]

    def add_up(self, array: Any) -> None:
        """Replace a flat NumPy array by the sum of every worker's."""

    def in_turn(
        self, items: Sequence[Item], work: Callable[[Sequence[Item]], Iterator[Value]]
    ) -> Iterator[Value]:
        """Share the items round-robin. The leader gets `work`'s result for each, in order."""
        return work(items)

    def on_failure(self, release: Callable[[], None]) -> None:
        """If a worker fails, call `release`, which stops this one's device from waiting for it."""

    @property
    def leads(self) -> bool:
        """Only the leader prints, and writes the model."""
        return self.rank == 0

    def share(self, count: int) -> slice:
        """This worker's part of `count` things."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def broadcast(self, value: Any) -> Any:
        """The leader's value, for all."""
        return self.gather(value if self.leads else None)[0]

    def from_leader(self, work: Callable[[], Value]) -> Value:
        """The leader does the work, and everyone gets a copy of its result or its error."""
        if self.size == 1:
            return work()
        result: Any = None
        try:
            result = work() if self.leads else None
        except CnnError as error:
            result = error
        # Threads would otherwise share one object.
        result = copy.deepcopy(self.broadcast(result))
        if isinstance(result, CnnError):
            raise result
        return result

    def leader_first(self, work: Callable[[], Value]) -> Value:
        """The leader does the work before the others do, so that they find what it has cached."""
        results: list[Value] = []
        self.from_leader(lambda: results.append(work()))
        return results[0] if results else work()


ALONE = Team()
