import threading

import pytest
from PIL import Image

from cnn_cli.progress import Progress
from cnn_cli.views import progress


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setattr(progress, "on_terminal", lambda: True)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", 0)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")


def test_the_bar_starts_no_thread_so_that_a_batch_may_fork(terminal, capsys):
    before = set(threading.enumerate())
    with progress.ProgressView() as view:
        view.notify(Progress("Reading [red]", 1, 4))
        assert set(threading.enumerate()) <= before
    shown = capsys.readouterr().err
    assert "Reading [red]" in shown
    assert "25%" in shown


def test_a_batch_has_a_bar_and_one_picture_has_none(terminal, cnn):
    for name in "a.png", "b.png":
        Image.new("L", (4, 4)).save(name)
    assert "50%" in cnn("pool", "a.png", "b.png", "-o", "both/").err
    assert "%" not in cnn("pool", "a.png", "-o", "one/").err
