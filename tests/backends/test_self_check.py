"""`cnn doctor`'s checks, on the GPU's kernels."""

import numpy as np
import pytest

from cnn_cli.doctor.checks import CHECKS, examine, findings
from cnn_cli.runtime.self_check import STEP_CHECK
from tests.backends.test_cuda import ADAMW, EVERY_KERNEL, Card, Recorder


def test_they_use_every_gpu_kernel():
    pytest.importorskip("triton")
    ours, all_of_them = (Recorder(Card(80, 108, 99 * 1024), np.float32) for _ in "12")
    for check in CHECKS:
        examine("gpu", ours, check)
    EVERY_KERNEL.train(all_of_them, rule=ADAMW)
    assert {it.kernel for it in ours.launches} >= {it.kernel for it in all_of_them.launches}


@pytest.mark.parametrize(
    "check", [it for it in (*CHECKS, STEP_CHECK) if it.warped], ids=lambda it: it.name
)
def test_those_that_no_layer_test_covers_pass_under_the_interpreter(check, interpreter):
    assert examine("gpu", interpreter(np.float32), check).ok


def test_they_pass_on_a_device(cupy):
    assert [it for it in findings(True, None, print) if not it.ok] == []
