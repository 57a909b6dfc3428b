"""Ctrl-C and SIGTERM as a KeyboardInterrupt, raised only where the program can unwind from it."""

import _thread
import atexit
import os
import signal
import sys
import time
from types import FrameType
from typing import Any

INTERRUPTED = 130

_LOCKING = ("threading", "queue", "concurrent", "multiprocessing")
_WAITING = ("wait", "join", "_wait_for_tstate_lock")
_DELAY_SECONDS = 0.01

received: set[int] = set()
"""The signals that have asked this process to stop."""


def handle_interrupts() -> None:
    sys.unraisablehook = _repeat_if_lost
    signal.signal(signal.SIGTERM, interrupt)
    # A background job is meant to go on ignoring it.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)


def die_after_ctrl_c() -> None:
    """At exit, die by any Ctrl-C received. A shell stops its loop for that, not for a status.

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
    """An exception amid the standard library's locking leaves a lock held, and a pool hangs."""
    received.add(number)
    package = frame.f_globals.get("__name__", "").partition(".")[0] if frame else ""
    if not frame or package not in _LOCKING or frame.f_code.co_name in _WAITING:
        raise KeyboardInterrupt
    _thread.start_new_thread(_send_again, ())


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
