"""Ctrl-C as a request to stop after the steps in hand, which leaves a run in a state to save."""

import signal
import threading
import time
from contextlib import ExitStack
from typing import Any

from cnn_cli.interrupts import interrupt, received

_ECHO_SECONDS = 1.0
"""A launcher passes on the signal that the terminal has already sent."""


class StopRequest(ExitStack):
    """Inside the block, a first Ctrl-C or SIGTERM sets `made`, and a second one interrupts."""

    def __enter__(self) -> "StopRequest":
        self._since: float | None = None
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) in (signal.default_int_handler, interrupt):
                    self.callback(signal.signal, number, signal.signal(number, self._note))
        return self

    @property
    def made(self) -> bool:
        return self._since is not None

    def _note(self, number: int, _frame: Any) -> None:
        received.add(number)
        if self._since is None:
            self._since = time.monotonic()
        elif time.monotonic() - self._since > _ECHO_SECONDS:
            raise KeyboardInterrupt
