"""Spreading work over the cores: on threads if it releases the GIL, else on forked processes."""

import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from cnn_cli.errors import CnnError

Item = TypeVar("Item")
Result = TypeVar("Result")

_ITEMS_A_MESSAGE = 8
_may_fork = sys.platform == "linux"
"""Only on Linux is a fork without an exec safe."""
_inherited: list[Any] = []
"""In a forked process: the work, the items, and a shared byte that asks it to stop."""


def forbid_forks() -> None:
    global _may_fork
    _may_fork = False


def in_flight(threads: int) -> int:
    """The most items that `in_order` has started and not yet handed on."""
    return 1 if threads == 1 else 2 * threads + 1


def in_order(
    work: Callable[[Item], Result], items: Sequence[Item], workers: int, fork: bool = False
) -> Iterator[Result]:
    """Each item's result, in order, with only a few waiting in memory at a time.

    With `fork`, the workers are processes if that is safe. Ask for it when the results are small
    and the work is mostly Python, as with small files, since threads would only take turns.
    """
    # A fork copies any lock that another thread holds, and libvips hangs in a fork once it has run.
    if fork and _may_fork and threading.active_count() == 1 and "pyvips" not in sys.modules:
        return _in_processes(work, items, workers)
    return _in_threads(work, items, workers)


def _in_threads(
    work: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> Iterator[Result]:
    if threads == 1 or len(items) == 1:
        yield from map(work, items)
        return
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(threads)
    try:
        yield from _results(pool, work, items, in_flight(threads))
    finally:
        pool.shutdown(cancel_futures=True)


def _results(
    pool: Any, work: Callable[[Any], Any], items: Iterable[Any], most: int
) -> Iterator[Any]:
    """Unlike the pool's own map, this submits only a few items ahead."""
    waiting: deque[Any] = deque()
    for item in items:
        waiting.append(pool.submit(work, item))
        if len(waiting) == most:
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()


def _in_processes(
    work: Callable[[Item], Result], items: Sequence[Item], processes: int
) -> Iterator[Result]:
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from mmap import mmap
    from multiprocessing import active_children, get_context

    stop = mmap(-1, 1)
    pool = ProcessPoolExecutor(processes, get_context("fork"), _start_worker, (work, items, stop))
    size = min(_ITEMS_A_MESSAGE, len(items) // (4 * processes) + 1)
    shares = (slice(first, first + size) for first in range(0, len(items), size))
    try:
        for results in _results(pool, _work_on, shares, 4 * processes):
            yield from results
    except BrokenProcessPool as error:
        for worker in active_children():
            worker.kill()
        raise CnnError("a worker was killed, perhaps for memory", "Try fewer --threads.") from error
    finally:
        stop[0] = 1
        pool.shutdown(cancel_futures=True)


def _start_worker(*inherited: Any) -> None:
    from multiprocessing import parent_process

    def end_with(parent: Any) -> None:
        parent.join()
        os._exit(1)

    _inherited[:] = inherited
    # The parent decides when to stop, so that a worker finishes its present file.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=end_with, args=(parent_process(),), daemon=True).start()


def _work_on(share: slice) -> list[Any]:
    work, items, stop = _inherited
    return [work(item) for item in items[share] if not stop[0]]
