"""--gpu uses the tuned kernels only on a card where they have passed a check."""

from types import SimpleNamespace

import pytest

from cnn_cli.backends import code_cache, select
from cnn_cli.backends.reference import ReferenceBackend
from cnn_cli.doctor import checks
from cnn_cli.runtime import self_check
from tests.cli.test_doctor import Faulty, does_not_compile, wrong_in_training


@pytest.fixture
def machine(strict_cupy, monkeypatch, tmp_path):
    """A card that could run the tuned kernels, which `backend` stands in for."""
    state = SimpleNamespace(backend=ReferenceBackend(), driver=13000, precisions=[], notices=[])

    def tuned(precision, **_):
        state.precisions.append(precision)
        return state.backend

    def gets_tuned():
        state.notices.clear()
        settings = {
            "gpu": True,
            "threads": None,
            "precision": "auto",
            "check": self_check.tuned_step_is_right,
        }
        return select.choose_backend(**settings, notify=state.notices.append) is state.backend

    state.gets_tuned = gets_tuned
    strict_cupy.cuda.runtime.getDeviceProperties = lambda _: {"name": b"Stand-in"}
    strict_cupy.cuda.runtime.driverGetVersion = lambda: state.driver
    monkeypatch.setattr(code_cache, "folder", lambda: tmp_path)
    for module in (select, checks):
        monkeypatch.setattr(module, "obstacle", lambda _: None)
    for module in (select, self_check, checks):
        monkeypatch.setattr(module, "tuned_backend", tuned)
    return state


def test_the_check_runs_once_for_a_driver(machine):
    assert machine.gets_tuned()
    assert machine.gets_tuned()
    assert (machine.precisions, machine.notices) == (["fp32", "bf16", "auto", "auto"], [])
    machine.driver += 10
    assert machine.gets_tuned()
    assert "Checking" in machine.notices[0]


def crashes(plan):
    raise RuntimeError("cudaErrorIllegalAddress")


@pytest.mark.parametrize("fault", [wrong_in_training, crashes])
def test_wrong_kernels_are_not_used_until_the_doctor_passes_them(machine, fault):
    machine.backend = Faulty(fault)
    assert not machine.gets_tuned()
    machine.backend = ReferenceBackend()
    assert not machine.gets_tuned()
    assert "plain CuPy" in machine.notices[0]
    found = list(checks.findings(True, None, print))
    assert self_check.STEP_CHECK.name in {it.name for it in found}
    assert (found[-1].backend, machine.precisions[-1]) == ("gpu bf16", "bf16")
    assert machine.gets_tuned()


def test_a_failed_compilation_is_no_verdict(machine):
    machine.backend = Faulty(does_not_compile)
    assert not machine.gets_tuned()
    machine.backend = ReferenceBackend()
    assert machine.gets_tuned()


def test_a_full_card_is_no_verdict(machine):
    def no_room(plan):
        raise MemoryError

    machine.backend = Faulty(no_room)
    with pytest.raises(MemoryError):
        machine.gets_tuned()
    machine.backend = ReferenceBackend()
    assert machine.gets_tuned()
