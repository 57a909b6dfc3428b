import os
import shutil
import signal
import subprocess
import sys
from typing import Annotated, Literal

import pytest
import typer

from cnn_cli import __version__
from cnn_cli.cli.binding import for_typer
from cnn_cli.cli.main import COMMANDS
from cnn_cli.cli.typer_internals import leave_values_as_text
from cnn_cli.errors import UsageError
from cnn_cli.options.declaration import Option
from tests.training.bars import save_bars

CNN = [sys.executable, "-m", "cnn_cli"]


def test_version(cnn):
    assert cnn("--version") == (0, f"cnn {__version__}\n".encode(), "")


@pytest.mark.parametrize("command", COMMANDS)
def test_help_opens_with_examples(cnn, command):
    assert f"\n  {command} " in cnn().out
    result = cnn(command, "--help")
    assert (result.status, result) == (0, cnn(command, "-h"))
    assert f"    cnn {command}" in result.out.split("Options:")[0]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("shap", "'shape'"),
        ("shape --strde 2", "--stride"),
        ("shape --h", "requires an argument"),
        ("shape --h x", "'x' is not a whole number"),
        ("shape a b", "extra argument"),
        ("shape --h \x1b[2J", r"\x1b[2J"),
    ],
)
def test_wrong_usage_is_one_line_and_status_2(cnn, line, words):
    result = cnn(*line.split())
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert words in result.err


def test_a_fault_shows_a_traceback_only_with_debug(cnn, monkeypatch):
    monkeypatch.setattr("cnn_cli.cli.commands.shape.format_shape", lambda _: 1 / 0)
    result = cnn("shape", "--h", 5, "--f", 3)
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert "--debug" in result.err
    with pytest.raises(ZeroDivisionError):
        cnn("shape", "--h", 5, "--f", 3, "--debug")


@pytest.mark.parametrize(
    "line", ["--help", "shape --h 5 --f 3", "shape --f 1 --s 50000 --out 2 --solve h"]
)
def test_a_closed_pipe_is_silent(line):
    reader, writer = os.pipe()
    os.close(reader)
    finished = subprocess.run([*CNN, *line.split()], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (finished.returncode, finished.stderr) == (141, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_under_stdout_is_one_line():
    with open("/dev/full", "wb") as full:
        finished = subprocess.run([*CNN, "kernels", "edge"], stdout=full, stderr=subprocess.PIPE)
    assert (finished.returncode, finished.stderr) == (1, b"error: No space left on device\n")


@pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")
def test_closed_streams_do_not_stop_a_job(samples, tmp_path):
    job = [*CNN, "pool", samples / "camera.png", "-o", tmp_path / "small.png"]
    subprocess.run(["sh", "-c", '"$@" <&- >&- 2>&-', "sh", *job], check=True)
    assert (tmp_path / "small.png").read_bytes().startswith(b"\x89PNG")


def test_a_terminal_gets_long_lines_broken_between_words(cnn, monkeypatch):
    line = "shape", "--arch", "a-file-with-a-long-name.txt", "--input", "28x28x1"
    logged = cnn(*line).err
    monkeypatch.setattr("cnn_cli.views.terminal.on_terminal", lambda: True)
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setenv("NO_COLOR", "1")
    shown = cnn(*line).err
    assert shown.split() == logged.split()
    assert max(map(len, shown.splitlines())) <= 40 < len(logged)


@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGINT, -signal.SIGINT), (signal.SIGTERM, 130)]
)
def test_a_signal_stops_cleanly(stop, status, tmp_path):
    os.mkfifo(pipe := tmp_path / "arch.txt")
    process = subprocess.Popen(
        [*CNN, "shape", "--h", "8", "--arch", pipe],
        stderr=subprocess.PIPE,
        # A shell starts background jobs, and so perhaps these tests, with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with pipe.open("wb", buffering=0) as stream:
        # More than a pipe holds, so this waits until the command is reading.
        stream.write(b" " * 90_000)
        process.send_signal(stop)
    assert (process.communicate()[1], process.returncode) == (b"", status)


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_ctrl_c_saves_a_training_run_and_stops_the_shells_loop(tmp_path):
    save_bars(tmp_path / "bars.npz", 200)
    train = *CNN, "train", "bars.npz", "--arch", "dense", "--epochs", "99999", "--json"
    with subprocess.Popen(
        ["bash", "-c", 'for i in 1 2; do "$@"; touch went-on; break; done', "bash", *train],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as shell:
        shell.stdout.readline()
        os.killpg(shell.pid, signal.SIGINT)
        shell.communicate()
    assert shell.returncode == -signal.SIGINT
    assert sorted(os.listdir(tmp_path)) == ["bars.npz", "model.checkpoint.npz", "model.safetensors"]


def test_an_interrupt_during_the_first_imports_is_quiet(tmp_path):
    (tmp_path / "typer.py").write_text("raise KeyboardInterrupt")
    finished = subprocess.run(CNN, cwd=tmp_path, capture_output=True)
    assert (finished.returncode, finished.stderr) == (-signal.SIGINT, b"")


def test_an_interrupt_while_taking_a_lock_waits_until_it_can_be_released():
    script = """if True:
        import functools, signal, threading, time, types
        from cnn_cli.cli import main

        def command(arguments):
            lock = types.SimpleNamespace(acquire=None, release=None)
            lock.__enter__ = functools.partial(signal.raise_signal, signal.SIGTERM)
            lock.__exit__ = lambda *_: print("released")
            with threading.Condition(lock):
                time.sleep(20)

        main._invoke = command
        main.main()
    """
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (finished.returncode, finished.stdout.strip()) == (130, b"released")


def test_an_interrupt_inside_a_finaliser_is_not_lost():
    script = """if True:
        import signal, time, weakref
        from cnn_cli.cli import main

        def command(arguments):
            doomed = set()
            watcher = weakref.ref(doomed, lambda _: signal.raise_signal(signal.SIGTERM))
            del doomed
            time.sleep(20)

        main._invoke = command
        main.main()
    """
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (finished.returncode, finished.stderr) == (130, b"")


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("cnn p", ["pool", "predict"]),
        ("cnn convolve -k sobel-", ["sobel-x", "sobel-y"]),
        ("cnn convolve --border r", ["reflect"]),
        ("cnn shape --str", ["--stride"]),
        ("cnn shape --solve ", ["h", "f", "s", "p"]),
    ],
)
def test_shell_completion(words, offered):
    request = {"COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    environment = {**os.environ, "_CNN_COMPLETE": "complete_bash", **request}
    assert subprocess.check_output(CNN, env=environment, text=True).split() == offered


@pytest.mark.parametrize(
    "line",
    [
        "",
        "--count 3 --rate 1e-3 --mode b --quiet one two",
        "--count 0",
        "--count 10",
        "--count 2.5",
        "--rate 0",
        "--rate x",
        "--mode c",
    ],
)
def test_values_are_converted_as_typer_would(line):
    seen = []

    def theirs(
        names: Annotated[list[str] | None, typer.Argument()] = None,
        count: Annotated[int | None, typer.Option(min=1, max=9)] = None,
        rate: Annotated[float, typer.Option(gt=0)] = 0.5,
        mode: Literal["a", "b"] = "a",
        quiet: bool = False,
    ):
        seen.append((names or None, count, rate, mode, quiet))

    def ours(
        names: Annotated[list[str] | None, Option("", positional=True)] = None,
        count: Annotated[int | None, Option("", min=1, max=9)] = None,
        rate: Annotated[float, Option("", gt=0)] = 0.5,
        mode: Annotated[Literal["a", "b"], Option("")] = "a",
        quiet: Annotated[bool, Option("")] = False,
    ):
        theirs(names, count, rate, mode, quiet)

    for function in theirs, for_typer(ours, {}):
        app = typer.Typer(add_completion=False)
        app.command()(function)
        command = typer.main.get_command(app)
        if function is not theirs:
            leave_values_as_text(command)
        try:
            command.main(line.split(), standalone_mode=False)
        except (typer.BadParameter, UsageError):
            seen.append("refused")
    assert seen[0] == seen[1]
