"""A thread for each device, with CPU back ends and the stand-in for CuPy as the devices."""

import json
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from cnn_cli.errors import CnnError
from cnn_cli.parallel.gradients import averaging
from cnn_cli.parallel.team import ALONE
from cnn_cli.parallel.threads import run_on_threads
from tests.parallel.short_runs import assert_alike, results
from tests.training.bars import save_bars


@pytest.fixture
def two_cards(strict_cupy, monkeypatch):
    """The numbers of the cards that threads have taken."""
    taken, device = {}, strict_cupy.cuda.Device

    def card(id=None):
        number = taken.get(threading.get_ident(), 0) if id is None else id
        found = device(number)
        found.use = lambda: taken.update({threading.get_ident(): number})
        return found

    monkeypatch.setattr(strict_cupy.cuda, "Device", card)
    monkeypatch.setattr(strict_cupy.cuda.runtime, "getDeviceCount", lambda: 2)
    return taken


@pytest.mark.parametrize("count", [2, 3])
def test_threads_end_where_one_worker_does(count):
    assert_alike(run_on_threads(lambda team: team.gather(results(team)), count), results(ALONE))


@pytest.mark.parametrize("culprit", [0, 2])
def test_a_failure_on_one_thread_ends_them_all(culprit):
    released = []

    def work(team):
        team.on_failure(lambda: released.append(team.rank))
        team.gather(None)
        if team.rank == culprit:
            raise CnnError("out of memory")
        team.add_up(np.ones(8))

    with pytest.raises(CnnError, match="out of memory"):
        run_on_threads(work, 3)
    assert sorted(released) == [0, 1, 2]


def test_devices_trains_on_each_card_and_speaks_once(cnn, two_cards):
    save_bars("bars.npz")
    arch = "conv(8,3), bn, relu, maxpool(2), dense"
    outcome = cnn(
        "train", "bars.npz", "--arch", arch, "--epochs", 6, "--gpu", "--devices", "all", "--json"
    )
    *epochs, done = map(json.loads, outcome.out.splitlines())
    assert (len(epochs), done["test_accuracy"]) == (6, 1)
    assert sorted(two_cards.values()) == [0, 1]
    assert outcome.err.count("on 2 x") == 1


@pytest.mark.parametrize("devices", ["2", "0,0", "first", ","])
def test_devices_that_are_not_there_are_refused(cnn, two_cards, devices):
    outcome = cnn("train", "--gpu", "--devices", devices)
    assert outcome.status == 2
    assert "from 0 to 1" in outcome.err


def test_devices_needs_gpu(cnn):
    assert "needs --gpu" in cnn("train", "--devices", "0").err


def test_nccl_is_given_each_cards_weighted_gradients(two_cards, strict_cupy, monkeypatch):
    calls = {}

    class Communicator:
        def __init__(self, size, name, rank):
            self.identity = size, name, rank

        def allReduce(self, *arguments):
            calls[self.identity] = arguments

        def abort(self):
            raise AssertionError

    nccl = SimpleNamespace(
        available=True,
        get_unique_id=threading.get_ident,
        NcclCommunicator=Communicator,
        NCCL_FLOAT32="float32",
        NCCL_SUM="sum",
    )
    monkeypatch.setitem(sys.modules, "cupy.cuda", SimpleNamespace(nccl=nccl))
    strict_cupy.cuda.get_current_stream = lambda: SimpleNamespace(ptr=7)

    class Gradients(SimpleNamespace):
        def __imul__(self, weight):
            self.data = SimpleNamespace(ptr=weight)
            return self

    def work(team):
        strict_cupy.cuda.Device(team.rank).use()
        averaging(team, strict_cupy, 5)(Gradients(size=9))

    run_on_threads(work, 2)
    assert calls == {
        (2, threading.get_ident(), rank): (weight, weight, 9, "float32", "sum", 7)
        for rank, weight in enumerate([0.4, 0.6])
    }
