"""The checks that `cnn doctor` runs on each back end of this machine."""

from collections.abc import Callable, Iterator

import numpy as np

from cnn_cli.backends.devices import array_module
from cnn_cli.backends.plan import Backend
from cnn_cli.backends.reference import ReferenceBackend
from cnn_cli.backends.select import obstacle, save_verdict, tuned_backend
from cnn_cli.errors import CnnError
from cnn_cli.graph.ops.activations import ACTIVATIONS
from cnn_cli.runtime.check_cases import Case, between
from cnn_cli.runtime.self_check import BF16_CHECKS, FP32_CHECKS, Check, Finding, measure
from cnn_cli.runtime.trainer import OptimizerConfig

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
    Check("gate", between("gate(tanh), gate(conv(17,7x5), sigmoid)")),
    Check("layer norm", between("ln, scale(0.5)")),
    Check("global max pool", between("gmp")),
    Check("conv, transposed", between("convt(9,3,stride=2,pad=1,output_pad=1)")),
    Check("upsample", between("upsample(2), upsample(2,bilinear)", extent=(3, 2))),
    Check("attention", between("tokens, attention(2), token_pool(both)", 18, (3, 2))),
    Check("dropout", between("dropout(0.3)")),
    Check("augmentation", Case("conv(4,3), dense", (9, 12, 3)), warped=True),
    *(
        Check(name, _UPDATED, OptimizerConfig(name, 0.3, 0.99), steps=4)
        for name in ("sgd", "adamw")
    ),
)
"""Between them they use every kernel of the tuned back ends."""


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
        cases = [("gpu", fp32, check) for check in (*CHECKS, *FP32_CHECKS)]
        for case in cases + [("gpu bf16", bf16, check) for check in BF16_CHECKS]:
            yield (finding := examine(*case))
            passed &= finding.ok
        save_verdict(cupy, "network", passed)


def examine(name: str, backend: Backend, check: Check) -> Finding:
    try:
        return measure(name, backend, check)
    except CnnError as error:
        return Finding(name, check.name, check.tolerance, np.nan, np.nan, error.message)
