"""A run is never lost."""

import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cnn_cli.errors import CnnError
from cnn_cli.models.file import load_model
from cnn_cli.runtime.trainer import Trainer
from cnn_cli.training import checkpoint, loop, workflow
from cnn_cli.training.events import EpochEnded, Stepped
from cnn_cli.training.settings import TrainSettings
from tests.training.bars import save_bars

ARCH = "conv(8,3), bn, relu, maxpool(2), dropout(0.2), dense"
RUN = ("train", "bars.npz", "--arch", ARCH, "--epochs", 4, "--threads", 1)
CHECKPOINT = Path("model.checkpoint.npz")
MODEL = Path("model.safetensors")


class Killed(BaseException):
    """Nothing handles it, so the run has no chance to save."""


@pytest.fixture(autouse=True)
def data(cnn):
    save_bars("bars.npz", 200)


@pytest.fixture
def step_by_step(monkeypatch):
    """Every step is a burst, with a checkpoint after it."""
    monkeypatch.setattr(loop, "_BURST_SECONDS", 0)
    monkeypatch.setattr(checkpoint.Checkpoint, "is_due", lambda *_: True)


def train_until(kind, count, act, **settings):
    seen = []

    def notify(event):
        seen.extend([event] * isinstance(event, kind))
        if len(seen) == count and isinstance(event, kind):
            act()

    request = TrainSettings("bars.npz", **{"arch": ARCH, "epochs": 4, "threads": 1} | settings)
    workflow.train(request, MODEL, notify)


def kill():
    raise Killed


def killed_after(steps, **settings):
    with pytest.raises(Killed):
        train_until(Stepped, steps, kill, **settings)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
@pytest.mark.parametrize("steps", [1, 2, 6, 7, 16, 24])
def test_a_resumed_run_ends_where_an_unbroken_one_does(cnn, request, optimizer, steps):
    run = *RUN, "--optimizer", optimizer, "--augment", "shift,rotate"
    cnn(*run, "-o", "unbroken")
    request.getfixturevalue("step_by_step")
    killed_after(steps, optimizer=optimizer, augment="shift,rotate")
    outcome = cnn(*run, "--resume")
    assert ("Resuming" in outcome.err) == (steps > 1)
    assert MODEL.read_bytes() == Path("unbroken").read_bytes()
    assert sorted(os.listdir()) == ["bars.npz", "model.safetensors", "unbroken"]


def test_resuming_takes_only_the_steps_that_are_left(cnn, step_by_step, monkeypatch):
    killed_after(16)
    taken, take = [], Trainer.take
    monkeypatch.setattr(Trainer, "take", lambda self, rows: taken.extend(rows) or take(self, rows))
    *epochs, _ = map(json.loads, cnn(*RUN, "--resume", "--json").out.splitlines())
    assert ([it["epoch"] for it in epochs], len(taken)) == ([3, 4], 24 - 15)


def interrupted_after(steps, **settings):
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            train_until(Stepped, steps, lambda: signal.raise_signal(signal.SIGINT), **settings)
    finally:
        assert signal.signal(signal.SIGINT, earlier) is signal.default_int_handler


def test_a_run_that_continues_its_own_output_resumes_after_ctrl_c(cnn, step_by_step):
    cnn(*RUN)
    again = "train", "bars.npz", "--from", MODEL, "--epochs", 4, "--threads", 1
    cnn(*again, "-o", "unbroken")
    interrupted_after(2, arch="auto", from_=str(MODEL))
    assert load_model("model.unfinished.safetensors").labels == ("0", "1", "2")
    assert "Resuming" in cnn(*again, "--resume").err
    assert MODEL.read_bytes() == Path("unbroken").read_bytes()


def test_ctrl_c_in_the_first_epoch_leaves_a_model_and_a_way_on(cnn, monkeypatch):
    cnn(*RUN, "-o", "unbroken")
    monkeypatch.setattr(loop, "_BURST_SECONDS", 0)
    interrupted_after(2)
    assert load_model(MODEL).labels == ("0", "1", "2")
    assert "Resuming in epoch 1" in cnn(*RUN, "--resume").err
    assert MODEL.read_bytes() == Path("unbroken").read_bytes()


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM"])
def test_a_real_signal(cnn, name):
    long_run = [*map(str, RUN), "--epochs", "400", "--json"]
    cnn(*long_run, "-o", "unbroken")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-m", "cnn_cli", *long_run], **pipes) as process:
        process.stdout.readline()
        process.send_signal(getattr(signal, name))
        _, err = process.communicate()
    if name == "SIGTERM":
        assert process.returncode == 130
        assert "--resume" in err
        assert load_model(MODEL).labels == ("0", "1", "2")
    assert "Resuming" in cnn(*long_run, "--resume").err
    assert MODEL.read_bytes() == Path("unbroken").read_bytes()
    assert not [name for name in os.listdir() if name.startswith(".") or "checkpoint" in name]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (("--epochs", 5), "with --epochs 4"),
        (("--lr", 0.1), "with no --lr"),
        (("--seed", 1), "with --seed 0"),
        (("--arch", "dense"), "with --arch conv(8,3)"),
        ((), "with other data"),
    ],
)
def test_other_data_or_settings_are_refused(cnn, step_by_step, change, words):
    killed_after(8)
    before = CHECKPOINT.read_bytes()
    if not change:
        save_bars("bars.npz", 200, seed=7)
    outcome = cnn(*RUN, *change, "--resume")
    assert outcome.status == 1
    assert words in outcome.err
    assert CHECKPOINT.read_bytes() == before
    assert not MODEL.exists()


def test_a_damaged_checkpoint_is_refused_wherever_the_damage_is(cnn, step_by_step):
    cnn(*RUN, "-o", "unbroken")
    killed_after(8)
    whole, rng, refused = CHECKPOINT.read_bytes(), np.random.default_rng(0), 0
    for place in rng.integers(len(whole), size=12):
        flipped = whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :]
        CHECKPOINT.write_bytes(flipped if place % 3 else whole[:place])
        outcome = cnn(*RUN, "--resume")
        refused += "is damaged" in outcome.err
        # A zip file has bytes that nothing reads.
        assert "is damaged" in outcome.err or MODEL.read_bytes() == Path("unbroken").read_bytes()
    assert refused >= 9


def test_a_new_run_keeps_an_unfinished_one(cnn, step_by_step):
    killed_after(8)
    before = CHECKPOINT.read_bytes()
    assert "model.checkpoint.1.npz" in cnn(*RUN).err
    assert Path("model.checkpoint.1.npz").read_bytes() == before
    assert not CHECKPOINT.exists()


def test_a_full_disk_leaves_the_earlier_files_whole(cnn, step_by_step, monkeypatch):
    MODEL.write_text("earlier")

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(CnnError, match="No space left"):
        train_until(EpochEnded, 2, lambda: patch.setattr(os, "fsync", full))
    assert MODEL.read_text() == "earlier"
    assert sorted(os.listdir()) == ["bars.npz", CHECKPOINT.name, MODEL.name]
    assert "Resuming in epoch 3" in cnn(*RUN, "--resume").err


def test_a_timed_run_resumes_with_the_time_that_is_left(cnn, step_by_step):
    killed_after(8, epochs=None, time=1.5)
    outcome = cnn("train", "bars.npz", "--arch", ARCH, "--time", 1.5, "--resume", "--json")
    first, *_, done = map(json.loads, outcome.out.splitlines())
    assert first["epoch"] == 2
    assert done["val_accuracy"] is not None
