"""Running a command under an MPI launcher.

Only the leading rank prints, and a failure on any rank ends them all.
"""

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

_PARALLEL_COMMANDS = ("train", "predict", "convolve", "pool")
"""The other commands run on the leading rank alone."""
_WAIT_SECONDS = 2.0
"""How long a rank that has failed waits for the others to fail too, which they mostly do."""
_FLUSH_SECONDS = 0.2
"""A launcher drops the output that it has not passed on when the job is aborted."""


def run_as_rank(place: Place, run: Callable[[list[str]], int], arguments: list[str]) -> int:
    command = next((it for it in arguments if it != "--debug"), None)
    if command not in _PARALLEL_COMMANDS or {"--help", "-h"} & set(arguments):
        return 0 if place.rank else run(arguments)
    try:
        team = cast(MpiTeam, world())
    except CnnError as error:
        if place.rank:
            # Some launchers end the job at the first failure, before the leader prints the error.
            time.sleep(_WAIT_SECONDS / 2)
        else:
            report(error)
        return error.status
    except KeyboardInterrupt:
        return INTERRUPTED
    stderr, status = StringIO(), 1
    try:
        with ExitStack() as stack:
            if not team.leads:
                stack.enter_context(redirect_stdout(stack.enter_context(open(os.devnull, "w"))))
                stack.enter_context(redirect_stderr(stderr))
            status = run(arguments)
    except Exception:
        # An exception gets this far only with --debug.
        sys.excepthook(*sys.exc_info())
    finally:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN if status else signal.SIG_DFL)
        status = _finish(team, status, stderr.getvalue())
    return status


def _finish(team: MpiTeam, status: int, stderr: str) -> int:
    """The job's status. The leader prints a failed rank's error; if it does not answer, that
    rank prints the error itself and aborts the job.
    """
    errors = [line for line in stderr.splitlines() if line.startswith("error:")]
    message = f"rank {team.rank}: {errors[-1]}\n" if status and errors else ""
    timeout = _WAIT_SECONDS * (1 if team.leads else 2) if status else math.inf
    if (endings := team.part((status, message), timeout)) is None:
        print(message, end="", file=sys.stderr, flush=True)
        time.sleep(_FLUSH_SECONDS)
        team.abort(status)
    status, message = next((it for it in endings if it[0]), (0, ""))
    if team.leads:
        print(message, end="", file=sys.stderr)
    return status
