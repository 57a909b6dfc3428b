"""Ctrl-C and SIGTERM as a KeyboardInterrupt, raised only where the program can unwind from it."""

import _thread
import os
import signal
import sys
import time
from types import FrameType
from typing import Any

_LOCKING = ("threading", "queue", "concurrent", "multiprocessing")
_WAITING = ("wait", "join", "_wait_for_tstate_lock")
_DELAY_SECONDS = 0.01


def handle_interrupts() -> None:
    sys.unraisablehook = _repeat_if_lost
    signal.signal(signal.SIGTERM, interrupt)
    # A background job is meant to go on ignoring it.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)


def interrupt(_number: int, frame: FrameType | None) -> None:
    """An exception amid the standard library's locking leaves a lock held, and a pool hangs."""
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
