"""Notices as lines, and progress as a bar that only a terminal sees."""

import time
from contextlib import ExitStack
from typing import TYPE_CHECKING

from cnn_cli.progress import Progress
from cnn_cli.views.terminal import notice, on_terminal, plain

if TYPE_CHECKING:
    import rich.progress

_QUIET_SECONDS = 0.3
"""A task that ends sooner gets no bar."""


class ProgressView(ExitStack):
    """Its `notify` is what workflows are handed. Leaving the block takes a bar away."""

    def __init__(self) -> None:
        super().__init__()
        self._bar: rich.progress.Progress | None = None
        self._task, self._started = "", 0.0

    def notify(self, event: str | Progress) -> None:
        if isinstance(event, str):
            notice(event)
        elif on_terminal():
            self._advance(event)

    def _advance(self, event: Progress) -> None:
        if event.task != self._task or event.done >= event.total:
            self.close()
            self._bar, self._task, self._started = None, event.task, time.monotonic()
        if time.monotonic() - self._started < _QUIET_SECONDS:
            return
        self._bar = self._bar or self.enter_context(_bar(event.task))
        self._bar.update(self._bar.task_ids[0], completed=event.done, total=event.total)


def _bar(task: str) -> "rich.progress.Progress":
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task(plain(task))
    return bar
