"""Spreading work over the cores: on threads if it releases the GIL, else on forked processes."""

import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from cnn_cli.errors import CnnError

Item = TypeVar("Item")
Result = TypeVar("Result")

_ITEMS_A_MESSAGE = 8
_inherited: list[Any] = []
"""In a forked process: the work, the items, and a shared byte that asks it to stop."""


def in_flight(threads: int) -> int:
    """The most items that `in_order` has started and not yet handed on."""
    return 1 if threads == 1 else 2 * threads + 1


def in_order(
    work: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> Iterator[Result]:
    """Each item's result, in order, with only a few waiting in memory at a time."""
    if threads == 1 or len(items) == 1:
        yield from map(work, items)
        return
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(threads)
    waiting: deque[Any] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) == in_flight(threads):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def in_processes(
    work: Callable[[Item], Result], items: Sequence[Item], processes: int
) -> Iterator[Result]:
    """Each item's result, which must be small, in order. No other thread may be running."""
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from mmap import mmap
    from multiprocessing import get_context

    stop = mmap(-1, 1)
    pool = ProcessPoolExecutor(processes, get_context("fork"), _settle, (work, items, stop))
    size = min(_ITEMS_A_MESSAGE, len(items) // (4 * processes) + 1)
    try:
        yield from pool.map(_work_on, range(len(items)), chunksize=size)
    except BrokenProcessPool as error:
        raise CnnError("a worker was killed, perhaps for memory", "Try fewer --threads.") from error
    finally:
        stop[0] = 1
        pool.shutdown(cancel_futures=True)


def _settle(*inherited: Any) -> None:
    from multiprocessing import parent_process
    from threading import Thread

    def end_with(parent: Any) -> None:
        parent.join()
        os._exit(1)

    _inherited[:] = inherited
    # The parent decides when to stop, so that the file in hand is finished.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    Thread(target=end_with, args=(parent_process(),), daemon=True).start()


def _work_on(index: int) -> Any:
    work, items, stop = _inherited
    try:
        return None if stop[0] else work(items[index])
    except SystemExit:
        # The work has tidied up. The pool would report this and keep the process.
        os._exit(1)
