"""Finds the command, runs it, and turns every failure into one line and an exit status."""

import errno
import os
import sys
from importlib import import_module
from io import TextIOWrapper
from typing import Annotated, cast

import typer

from cnn_cli import __version__
from cnn_cli.cli.binding import for_typer
from cnn_cli.cli.startup import lasting_imports
from cnn_cli.cli.typer_internals import complete_if_asked, leave_values_as_text
from cnn_cli.cores import limit_cores, quota_in_cores, usable_cores
from cnn_cli.errors import CnnError, UsageError
from cnn_cli.interrupts import INTERRUPTED, die_after_ctrl_c, handle_interrupts
from cnn_cli.parallel.launcher import launched, under_mpirun
from cnn_cli.views.terminal import report

COMMANDS = (
    "convolve",
    "pool",
    "kernels",
    "shape",
    "train",
    "predict",
    "eval",
    "inspect",
    "export",
    "doctor",
)
"""Each is a module of commands/ with a function of that name. The module may also define a Typer
`COMMAND_CLASS`, and `LISTED_BEFORE` to reorder its help."""

CLOSED_PIPE = 141


def _print_version(asked: bool) -> None:
    if asked:
        print(f"cnn {__version__}")
        raise typer.Exit


def cnn(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Filter images, work out layer shapes, and train and run small CNNs.

    \b
      cnn convolve photo.png --kernel edge
      cnn pool photo.png --size 2
      cnn shape --h 32 --f 5 --p 1
      cnn train
      cnn predict digit.png

    Add --debug to any command to see the traceback of an error.
    """


def build(arguments: list[str]) -> typer.Typer:
    """The application, with only the options that this run needs: building them takes time."""
    app = typer.Typer(
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"max_content_width": 100},
    )
    app.callback()(cnn)
    only_listed = arguments[0] in ("--help", "--version") and "_CNN_COMPLETE" not in os.environ
    for name in arguments[:1] if arguments[0] in COMMANDS else COMMANDS:
        with lasting_imports():
            module = import_module(f"cnn_cli.cli.commands.{name}")
        function = getattr(module, name)
        if only_listed:
            app.command(name, help=function.__doc__)(lambda: None)
        else:
            command = for_typer(function, getattr(module, "LISTED_BEFORE", {}))
            command_class = getattr(module, "COMMAND_CLASS", None)
            app.command(name, cls=command_class, help=function.__doc__)(command)
    return app


def run(arguments: list[str]) -> int:
    """Run a command line and return its exit status."""
    debug = "--debug" in arguments
    arguments = [argument for argument in arguments if argument != "--debug"] or ["--help"]
    # Only at the end, since `shape -h 32` is a slip for --h.
    arguments[-1] = "--help" if arguments[-1] == "-h" else arguments[-1]
    try:
        return _invoke(arguments)
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as exception:
        if _is_closed_pipe(exception):
            _discard_stdout()
            return CLOSED_PIPE
        if debug:
            raise
        error = _explain(exception)
        report(error)
        return error.status


def _is_closed_pipe(exception: Exception) -> bool:
    """Windows reports a closed pipe as an invalid argument."""
    nameless = isinstance(exception, OSError) and not exception.filename and exception.errno
    return nameless == errno.EPIPE or (nameless == errno.EINVAL and sys.platform == "win32")


def _discard_stdout() -> None:
    """Python flushes stdout again at exit, and would report the same error a second time."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _invoke(arguments: list[str]) -> int:
    # Typer's own main() would turn a closed pipe into status 1.
    command = typer.main.get_command(build(arguments))
    leave_values_as_text(command)
    try:
        complete_if_asked(command)
        with command.make_context("cnn", arguments) as context:
            command.invoke(context)
    except typer.Exit as finished:
        return finished.exit_code
    finally:
        try:
            sys.stdout.flush()
        except OSError:
            _discard_stdout()
            raise
    return 0


def _explain(exception: Exception) -> CnnError:
    if sys.modules.get("cupy"):
        from cnn_cli.backends import gpu_errors

        if error := gpu_errors.explain(exception):
            return error
    match exception:
        case CnnError():
            return exception
        case typer.TyperException():
            return UsageError(" ".join(exception.format_message().split()))
        case MemoryError():
            message = f"out of memory: {exception}".removesuffix(": ")
            return CnnError(message, "Try a smaller input or --batch-size.")
        case ImportError():
            return CnnError(f"the install is broken: {exception}")
        case OSError(filename=filename, strerror=reason) if reason:
            return CnnError(f"{filename}: {reason}" if filename else reason)
    return CnnError(
        f"unexpected {type(exception).__name__}: {exception}",
        "This is a fault in cnn; --debug shows where.",
    )


def main() -> None:
    place = launched()
    # An MPI launcher takes death by a signal for a crash: MPICH's then kills the other ranks.
    if not (place or under_mpirun()):
        die_after_ctrl_c()
    handle_interrupts()
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        # Python gives None for a stream that a daemon or `>&-` has closed.
        setattr(sys, name, getattr(sys, name) or open(os.devnull, mode))  # noqa: SIM115
    # A file name need not be valid text, nor a label fit the terminal's encoding.
    # The encoding of file names is UTF-8 even on Windows, where a pipe gets a legacy code page.
    encoding = sys.getfilesystemencoding()
    cast(TextIOWrapper, sys.stdout).reconfigure(encoding=encoding, errors="backslashreplace")
    if place:
        from cnn_cli.cli.ranks import run_as_rank

        sys.exit(run_as_rank(place, run, sys.argv[1:]))
    if quota_in_cores():
        limit_cores(usable_cores())
    sys.exit(run(sys.argv[1:]))
