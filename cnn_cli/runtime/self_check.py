"""Comparing a back end with the float64 reference, and the check before a GPU's first use."""

from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from cnn_cli.backends.plan import Backend
from cnn_cli.backends.select import tuned_backend
from cnn_cli.runtime.check_cases import FLOAT64, PLAIN_SGD, Case, differences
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


# Coarse rounding would flip a ReLU or a maximum here and there, so this network has neither.
_SMOOTH = "conv(32,3), tanh, conv(64,3), silu, avgpool(2), dense(130), tanh, dense"
_VIT = "convt(32,2,stride=2), tokens, res(ln, attention(2), scale), token_pool(mean), dense"
TRANSFORMER_CHECK = Check("transformer", Case(_VIT, (3, 3, 3), 4))
BF16_CHECKS = (
    Check("whole network", Case(_SMOOTH, (28, 28, 1), 67), PLAIN_SGD, 3, 0.001, False, 0.03),
    TRANSFORMER_CHECK._replace(tolerance=0.03),
)
EVERY_KERNEL = (
    "conv(40,3,pad=1), bn, relu, maxpool(2), res(conv(40,3,pad=1), gelu), "
    "conv(9,3,stride=2), concat([], [gate(gap)]), avgpool(2), flatten, bn, dropout(0.1), dense"
)
STEP_CHECK = Check("whole step", Case(EVERY_KERNEL, (20, 20, 3), 8), warped=True, tolerance=1e-3)
FP32_CHECKS = STEP_CHECK, TRANSFORMER_CHECK


def tuned_step_is_right() -> bool:
    """A short form of the GPU's checks: a few networks that between them use every kernel."""
    tuned = partial(tuned_backend, gpu=True, threads=None, notify=lambda _: None)
    fp32, bf16 = tuned(precision="fp32"), tuned(precision="bf16")
    return all(
        measure("gpu", backend, check).ok
        for backend, checks in ((fp32, FP32_CHECKS), (bf16, BF16_CHECKS))
        for check in checks
    )


def measure(name: str, backend: Backend, check: Check) -> Finding:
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
