"""The engine for --gpu, and the check that its tuned kernels must pass."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from cnn_cli.backends.cuda.launcher import Launcher
from cnn_cli.backends.devices import array_module, to_host
from cnn_cli.backends.select import is_approved, obstacle, save_verdict
from cnn_cli.filtering.algorithms.correlation import Taps
from cnn_cli.filtering.algorithms.gpu import TunedBands, TunedTaps
from cnn_cli.filtering.strips import Engine, Start
from cnn_cli.geometry import Window
from cnn_cli.runtime.check_cases import differences
from cnn_cli.runtime.self_check import Finding

_CHECKS = ("small filter", TunedTaps, (3, 5)), ("large filter", TunedBands, (7, 21))


def gpu_engine(threads: int, notify: Callable[[str], None]) -> Engine:
    """An engine for the GPU that the calling thread has selected."""
    cupy = array_module(gpu=True)
    start = _launcher(cupy, notify)
    tuned = is_approved(cupy, "filter", lambda: all(it.ok for it in examine(cupy, start)), notify)
    return Engine(cupy, threads, cupy.cuda.Device().id, start if tuned else None)


def findings(notify: Callable[[str], None]) -> Iterator[Finding]:
    cupy = array_module(gpu=True)
    if not obstacle(cupy):
        yield from (found := list(examine(cupy, _launcher(cupy, notify))))
        save_verdict(cupy, "filter", all(it.ok for it in found))


def examine(xp: Any, start: Start) -> Iterator[Finding]:
    """Compare each kernel with float64 on the CPU, over several tiles, some of them partial."""
    rng = np.random.default_rng(0)
    for name, kind, size in _CHECKS:
        weights, window = rng.normal(size=size), Window.over((1, 1), size, (1, 2), 0, (2, 1))
        block = rng.random((window.rows.reach(141), window.columns.reach(45), 3), np.float32)
        actual = to_host(kind(weights, window, start)(xp, xp.asarray(block)))
        expected = Taps(weights, window)(np, block.astype(np.float64))
        yield Finding("gpu", name, 1e-4, differences({name: actual}, {name: expected})[name])


def _launcher(cupy: Any, notify: Callable[[str], None]) -> Start:
    return Launcher(cupy, cache(partial(notify, "Compiling a GPU filter; later runs skip this.")))
