"""Running a command as one of a launcher's processes: one voice, and no rank left waiting."""

import math
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from io import StringIO
from typing import cast

from cnn_cli.errors import CnnError
from cnn_cli.interrupts import INTERRUPTED
from cnn_cli.parallel.launcher import Place, world
from cnn_cli.parallel.mpi import MpiTeam
from cnn_cli.views.terminal import report

_DIVIDED = ("train", "predict", "convolve", "pool")
_PATIENCE_SECONDS = 2.0
"""How long a rank that has failed waits for the others to fail too, which they mostly do."""
_FLUSH_SECONDS = 0.2
"""A launcher drops the output that it has not passed on when the job is aborted."""


def run_as_rank(place: Place, run: Callable[[list[str]], int], arguments: list[str]) -> int:
    command = next((it for it in arguments if it != "--debug"), None)
    if command not in _DIVIDED or {"--help", "-h"} & set(arguments):
        return 0 if place.rank else run(arguments)
    try:
        team = cast(MpiTeam, world())
    except CnnError as error:
        if place.rank:
            # Some launchers end the job at the first failure, before the leader has spoken.
            time.sleep(_PATIENCE_SECONDS / 2)
        else:
            report(error)
        return error.status
    except KeyboardInterrupt:
        return INTERRUPTED
    said, status = StringIO(), 1
    try:
        with ExitStack() as stack:
            if not team.leads:
                stack.enter_context(redirect_stdout(stack.enter_context(open(os.devnull, "w"))))
                stack.enter_context(redirect_stderr(said))
            status = run(arguments)
    except Exception:
        # Only --debug lets one through.
        sys.excepthook(*sys.exc_info())
    finally:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN if status else signal.SIG_DFL)
        status = _part(team, status, said.getvalue())
    return status


def _part(team: MpiTeam, status: int, said: str) -> int:
    """The job's status. The leader speaks for a rank that has failed, if it is there to."""
    errors = [line for line in said.splitlines() if line.startswith("error:")]
    words = f"rank {team.rank}: {errors[-1]}\n" if status and errors else ""
    patience = _PATIENCE_SECONDS * (1 if team.leads else 2) if status else math.inf
    if (everyones := team.part((status, words), patience)) is None:
        print(words, end="", file=sys.stderr, flush=True)
        time.sleep(_FLUSH_SECONDS)
        team.abort(status)
    status, words = next((it for it in everyones if it[0]), (0, ""))
    if team.leads:
        print(words, end="", file=sys.stderr)
    return status
