"""Each back end that this machine has, against the float64 reference."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from cnn_cli.backends.cuda.approval import obstacle, remember
from cnn_cli.backends.devices import array_module
from cnn_cli.backends.plan import Backend
from cnn_cli.backends.reference import ReferenceBackend
from cnn_cli.backends.select import tuned_backend
from cnn_cli.errors import CnnError
from cnn_cli.graph.ops.activations import ACTIVATIONS
from cnn_cli.runtime.check_cases import FLOAT64, PLAIN_SGD, Case, between, differences
from cnn_cli.runtime.trainer import OptimizerConfig
from cnn_cli.runtime.weights import Weights


class Check(NamedTuple):
    name: str
    case: Case
    rule: OptimizerConfig = PLAIN_SGD
    steps: int = 1
    rate: float = 0.01
    warped: bool = False
    """Whether it trains on 8-bit pictures, turned and shifted."""
    tolerance: float = 1e-4


class Finding(NamedTuple):
    """The largest relative errors, which are NaN if any value is."""

    backend: str
    name: str
    tolerance: float
    forward: float
    training: float | None = None
    problem: str = ""
    """Why it did not run."""

    @property
    def ok(self) -> bool:
        return self.forward <= self.tolerance and (self.training or 0) <= self.tolerance


_UPDATED = Case("conv(9,3,bias=False), bn, tanh, conv(17,2), tanh, dense")
CHECKS = (
    Check("dense", between("flatten, tanh, dense(31)")),
    Check("conv, strided", between("conv(9,3,stride=2,pad=same)", extent=(8, 6))),
    Check("conv 3x3", between("conv(48,3)", 32, (10, 10), batch=19)),
    Check("conv 5x5", between("conv(33,5,pad=2)", 31, (11, 8))),
    Check("conv 7x7", between("conv(33,7,pad=3)", 47, (9, 8))),
    Check("conv, grouped", between("conv(9,3,groups=3)", 15)),
    Check("conv, depthwise", between("conv(17,3,pad=1,groups=17)")),
    Check("batch norm", between("bn, relu, maxpool(2)")),
    *(Check(name, between(name)) for name in ACTIVATIONS),
    Check("max pool", between("maxpool(3,stride=2,pad=1)")),
    Check("average pool", between("avgpool(3,stride=2,pad=1), tanh, gap")),
    Check("residual", between("res(conv(17,3,pad=1), bn, relu)")),
    Check("concat", between("concat([conv(5,3,pad=1), relu], [], [tanh])")),
    Check("gate", between("gate(tanh), gate(gap, conv(17,1), sigmoid)")),
    Check("dropout", between("dropout(0.3)")),
    Check("augmentation", Case("conv(4,3), dense", (9, 12, 3)), warped=True),
    *(
        Check(name, _UPDATED, OptimizerConfig(name, 0.3, 0.99), steps=4)
        for name in ("sgd", "adamw")
    ),
)
"""Between them they use every kernel of the tuned back ends."""

# Coarse rounding would flip a ReLU or a maximum here and there, so this network has neither.
_SMOOTH = "conv(32,3), tanh, conv(64,3), silu, avgpool(2), dense(130), tanh, dense"
BF16_CHECK = Check(
    "whole network", Case(_SMOOTH, (28, 28, 1), 67), PLAIN_SGD, 3, 0.001, False, 0.03
)
EVERY_KERNEL = (
    "conv(40,3,pad=1), bn, relu, maxpool(2), res(conv(40,3,pad=1), gelu), "
    "conv(9,3,stride=2), concat([], [gate(gap)]), avgpool(2), flatten, bn, dropout(0.1), dense"
)
STEP_CHECK = Check("whole step", Case(EVERY_KERNEL, (20, 20, 3), 8), warped=True, tolerance=1e-3)


def findings(gpu: bool, threads: int | None, notify: Callable[[str], None]) -> Iterator[Finding]:
    """Small jobs run on NumPy, so it is checked too."""

    def tuned(on_gpu: bool, precision: str) -> Backend:
        return tuned_backend(gpu=on_gpu, threads=threads, precision=precision, notify=notify)

    for name, backend in ("numpy", ReferenceBackend()), ("cpu", tuned(False, "fp32")):
        yield from (examine(name, backend, check) for check in CHECKS)
    if not gpu:
        return
    cupy = array_module(gpu)
    yield from (examine("cupy", ReferenceBackend(cupy), check) for check in CHECKS)
    if not obstacle(cupy):
        fp32, bf16, passed = tuned(True, "fp32"), tuned(True, "bf16"), True
        cases = [("gpu", fp32, check) for check in (*CHECKS, STEP_CHECK)]
        for case in *cases, ("gpu bf16", bf16, BF16_CHECK):
            yield (finding := examine(*case))
            passed &= finding.ok
        remember(cupy, "network", passed)


def tuned_step_is_right() -> bool:
    """A short form of the GPU's checks: two networks that between them use every kernel."""
    tuned = partial(tuned_backend, gpu=True, threads=None, notify=lambda _: None)
    return all(
        _measure("gpu", tuned(precision=precision), check).ok
        for precision, check in (("fp32", STEP_CHECK), ("bf16", BF16_CHECK))
    )


def examine(name: str, backend: Backend, check: Check) -> Finding:
    try:
        return _measure(name, backend, check)
    except CnnError as error:
        return Finding(name, check.name, check.tolerance, np.nan, np.nan, error.message)


def _measure(name: str, backend: Backend, check: Check) -> Finding:
    forward, *training = map(_largest_difference, _run(check, backend), _expected(check))
    return Finding(name, check.name, check.tolerance, forward, float(np.max(training)))


@cache
def _expected(check: Check) -> list[Weights]:
    return _run(check, FLOAT64)


def _run(check: Check, backend: Backend) -> list[Weights]:
    case = check.case
    feed: dict[str, Any] = {}
    if check.warped:
        feed["images"] = np.abs(case.images).astype(np.uint8)
        feed["warps"] = np.tile([0.9, 0.2, -1.3, -0.15, 1.1, 0.6], (case.batch, 1))
    step = case.train(backend, rule=check.rule, steps=check.steps, rate=check.rate, **feed)
    outputs = case.log_probabilities(backend)
    return [{"outputs": outputs}, {"losses": step.losses}, step.gradients, step.weights]


def _largest_difference(actual: Weights, expected: Weights) -> float:
    # Unlike Python's, NumPy's maximum does not step over a NaN.
    return float(np.max(list(differences(actual, expected).values())))
