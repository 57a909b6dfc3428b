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
_REDRAW_SECONDS = 0.1


class ProgressView(ExitStack):
    """Workflows are given its `notify`. Leaving the `with` block removes the bar."""

    def __init__(self) -> None:
        super().__init__()
        self._bar: rich.progress.Progress | None = None
        self._task, self._next_draw = "", 0.0

    def notify(self, event: str | Progress) -> None:
        if isinstance(event, str):
            notice(event)
        elif on_terminal():
            self._advance(event)

    def _advance(self, event: Progress) -> None:
        now = time.monotonic()
        if event.task != self._task or event.done >= event.total:
            self.close()
            self._bar, self._task, self._next_draw = None, event.task, now + _QUIET_SECONDS
        if now < self._next_draw:
            return
        self._next_draw = now + _REDRAW_SECONDS
        bar = self._bar = self._bar or self.enter_context(progress_bar(event.task))
        bar.update(bar.task_ids[0], completed=event.done, total=event.total, refresh=True)


def progress_bar(description: str) -> "rich.progress.Progress":
    """A bar on stderr, with one task. No thread redraws it, since a batch of files may fork."""
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
        console=Console(stderr=True, highlight=False, soft_wrap=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task(plain(description), total=1)
    return bar
