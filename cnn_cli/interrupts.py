"""Ctrl-C and SIGTERM as a KeyboardInterrupt, raised only where the program can unwind from it."""

import _thread
import atexit
import os
import signal
import sys
import threading
import time
from contextlib import ExitStack
from types import FrameType
from typing import Any

INTERRUPTED = 130

_LOCKING = ("threading", "queue", "concurrent", "multiprocessing")
_WAITING = ("wait", "join", "_wait_for_tstate_lock")
_DELAY_SECONDS = 0.01
_ECHO_SECONDS = 1.0
"""A second signal this soon is an MPI launcher passing on the one that the terminal sent."""

received: set[int] = set()
"""The signals that have asked this process to stop."""


def handle_interrupts() -> None:
    sys.unraisablehook = _repeat_if_lost
    signal.signal(signal.SIGTERM, interrupt)
    # A background job is meant to go on ignoring it.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)


def die_after_ctrl_c() -> None:
    """At exit, re-raise any SIGINT received: a shell ends a loop only if the signal killed us.

    Call it early, since exit handlers run last to first.
    """

    def die() -> None:
        if signal.SIGINT in received:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)

    # On Windows that would be status 3.
    if sys.platform != "win32":
        atexit.register(die)


def interrupt(number: int, frame: FrameType | None) -> None:
    """Waits if the standard library is handling a lock, since raising there hangs a pool."""
    received.add(number)
    package = frame.f_globals.get("__name__", "").partition(".")[0] if frame else ""
    if not frame or package not in _LOCKING or frame.f_code.co_name in _WAITING:
        raise KeyboardInterrupt
    _thread.start_new_thread(_send_again, ())


class StopRequest(ExitStack):
    """From `listen` to the end of the block, a first signal only asks for an orderly stop."""

    made_at: float | None = None

    def listen(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) in (signal.default_int_handler, interrupt):
                    self.callback(signal.signal, number, signal.signal(number, self._note))

    def _note(self, number: int, _frame: FrameType | None) -> None:
        received.add(number)
        if self.made_at is None:
            self.made_at = time.monotonic()
        elif time.monotonic() - self.made_at > _ECHO_SECONDS:
            raise KeyboardInterrupt


def _repeat_if_lost(unraisable: Any) -> None:
    """Python drops a Ctrl-C that lands in a finaliser, and every import runs one."""
    if isinstance(unraisable.exc_value, KeyboardInterrupt):
        _thread.start_new_thread(_send_again, ())
    else:
        sys.__unraisablehook__(unraisable)


def _send_again() -> None:
    time.sleep(_DELAY_SECONDS)
    if sys.platform == "win32":
        # There, os.kill would end the process at once.
        signal.raise_signal(signal.SIGTERM)
    else:
        os.kill(os.getpid(), signal.SIGTERM)
