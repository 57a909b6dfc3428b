import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from cnn_cli.backends import code_cache
from cnn_cli.backends.cpu.backend import CpuBackend
from cnn_cli.backends.reference import ReferenceBackend
from cnn_cli.doctor import checks
from cnn_cli.doctor.checks import CHECKS
from cnn_cli.errors import CnnError
from cnn_cli.graph.ops.losses import CrossEntropy


@pytest.fixture(autouse=True)
def no_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)


def test_a_sound_machine_without_a_gpu_passes(cnn):
    status, _, err = outcome = cnn("doctor")
    assert status == 0, err
    assert "needs CuPy" in outcome.out
    assert f"numpy=={np.__version__}" in outcome.out
    rows = [line for line in outcome.out.splitlines() if line.endswith("  ok")]
    assert len(rows) == 2 * len(CHECKS)


def test_json_measures_the_cache(cnn, tmp_path, monkeypatch):
    for name, size in ("cpu.zip", 2), ("sm90-0a/b", 3), ("models/a", 70), ("models/deep/b", 300):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(bytes(size))
    monkeypatch.setattr(code_cache, "folder", lambda: tmp_path)
    monkeypatch.setattr(checks, "tuned_backend", lambda **_: ReferenceBackend())
    record = json.loads(cnn("doctor", "--json").out)
    assert record["cache_bytes"] == {"kernels": 5, "models": 370}
    assert (record["ok"], record["gpus"]) == (True, [])
    assert all(0 < it["training"] <= it["tolerance"] for it in record["checks"])


class Faulty(ReferenceBackend):
    """Right, except in networks that have an average pool."""

    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def compile(self, plan):
        if any(node.op.kind in ("avgpool", "gap") for node in plan.network.nodes):
            plan = self.fault(plan)
        return super().compile(plan)


def wrong_forwards(plan):
    return replace(plan, feed=replace(plan.feed, gain=plan.feed.gain * 1.05))


def wrong_in_training(plan):
    return replace(plan, training=plan.training and replace(plan.training, loss=CrossEntropy(0.11)))


def nan_after_the_update(plan):
    return replace(plan, training=plan.training and replace(plan.training, weight_decay=np.nan))


def does_not_compile(plan):
    raise CnnError("a kernel did not compile")


@pytest.mark.parametrize(
    "fault", [wrong_forwards, wrong_in_training, nan_after_the_update, does_not_compile]
)
def test_a_wrong_back_end_fails_on_its_own_line(cnn, monkeypatch, fault):
    monkeypatch.setattr(checks, "tuned_backend", lambda **_: Faulty(fault))
    outcome = cnn("doctor")
    assert outcome.status == 1
    failed = [line.split()[:3] for line in outcome.out.splitlines() if "FAILED" in line]
    assert failed == [["cpu", "average", "pool"]]
    assert "1 of" in outcome.err
    outcome = cnn("doctor", "--json")
    assert (outcome.status, json.loads(outcome.out)["ok"]) == (1, False)


def test_a_gpu_is_listed_and_checked(cnn, strict_cupy):
    card = {"name": b"Stand-in", "major": 7, "minor": 5, "totalGlobalMem": 16 * 10**9}
    strict_cupy.cuda.runtime.getDeviceProperties = lambda _: card
    outcome = cnn("doctor")
    assert outcome.status == 0, outcome.err
    assert "Stand-in, sm_75, 16.0 GB" in outcome.out
    assert sum(line.startswith("cupy") for line in outcome.out.splitlines()) == len(CHECKS)
    assert strict_cupy.calls


def test_cupy_without_a_device_is_no_failure(cnn, strict_cupy):
    def no_device():
        raise strict_cupy.cuda.runtime.CUDARuntimeError("no device")

    strict_cupy.cuda.runtime.getDeviceCount = no_device
    outcome = cnn("doctor", "--json")
    assert outcome.status == 0
    assert "no usable CUDA device" in json.loads(outcome.out)["no_gpu"]


def test_the_checks_use_every_cpu_kernel():
    used = {"run"}

    class Watched(CpuBackend):
        def compile(self, plan):
            program = super().compile(plan)
            used.update(program.setup.kernels, program.step.kernels)
            return program

    backend = Watched(2, print)
    assert all(checks.examine("cpu", backend, check).ok for check in CHECKS)
    assert used == backend.library.kernels.keys()


@pytest.mark.parametrize("pyvips", [None, SimpleNamespace(version=[8, 14, 1].__getitem__)])
def test_a_missing_or_old_libvips_fails_with_the_cure(cnn, monkeypatch, pyvips):
    monkeypatch.setitem(sys.modules, "pyvips", pyvips)
    monkeypatch.delitem(sys.modules, "cnn_cli.io.images.libvips", raising=False)
    monkeypatch.setattr(checks, "findings", lambda *_: [])
    outcome = cnn("doctor", "--json")
    assert (outcome.status, json.loads(outcome.out)["ok"]) == (1, False)
    assert "--force-reinstall --no-deps pyvips-binary" in outcome.err
