"""Whether the tuned kernels may run on this card: it is new enough, and they passed a check."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from cnn_cli.backends import code_cache, gpu_errors
from cnn_cli.errors import CnnError

Part = Literal["network", "filter"]

_OLDEST_CAPABILITY = 80
"""Older cards have no bfloat16 tensor cores."""


def obstacle(cupy: Any) -> str | None:
    """Why the tuned kernels cannot run here, if they cannot."""
    capability = int(cupy.cuda.Device().compute_capability)
    if capability < _OLDEST_CAPABILITY:
        return f"this card is sm_{capability}, and they need sm_{_OLDEST_CAPABILITY}"
    return (
        None if find_spec("triton") else "they need Triton, which the cuda extras install on Linux"
    )


def is_approved(
    cupy: Any, part: Part, check: Callable[[], bool], notify: Callable[[str], None]
) -> bool:
    """`check` runs once for each kind of card, driver and version of the kernels."""
    reason = obstacle(cupy)
    if not (reason or _passes(cupy, part, check, notify)):
        reason = "they have not passed their check on this card; cnn doctor runs it again"
    if reason:
        notify(f"Using plain CuPy in fp32, which is slower than the tuned kernels: {reason}.")
    return not reason


def remember(cupy: Any, part: Part, passed: bool) -> None:
    code_cache.write(_path(cupy, part), {"passed" if passed else "failed": b""})


def _passes(
    cupy: Any, part: Part, check: Callable[[], bool], notify: Callable[[str], None]
) -> bool:
    if known := code_cache.read(_path(cupy, part)):
        return "passed" in known
    notify(f"Checking the tuned {part} kernels on this card; later runs skip this.")
    try:
        passed = check()
    except Exception as error:
        if isinstance(error, MemoryError) or gpu_errors.explain(error):
            raise  # A full card or a missing library says nothing about the kernels.
        if isinstance(error, CnnError):
            # They did not compile or load, which may be the fault of a full disk.
            notify(f"The check did not run: {error.message}.")
            return False
        # A fault in a kernel can spoil this process, but the next run avoids it.
        passed = False
    remember(cupy, part, passed)
    return passed


def _path(cupy: Any, part: Part) -> Path:
    runtime = cupy.cuda.runtime
    card = runtime.getDeviceProperties(cupy.cuda.Device().id)["name"]
    sources = "*.py", "../graph/**/*.py", "cuda/**/*.py"
    name = code_cache.digest((part, card, runtime.driverGetVersion()), sources)
    return code_cache.folder() / f"sm{cupy.cuda.Device().compute_capability}-checks" / f"{name}.zip"
