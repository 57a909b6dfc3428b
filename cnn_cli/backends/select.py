"""Choosing a back end. On a GPU, the tuned kernels are used only once they have passed a check."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from cnn_cli.backends import code_cache, gpu_errors
from cnn_cli.backends.devices import array_module
from cnn_cli.backends.plan import Backend
from cnn_cli.backends.reference import ReferenceBackend
from cnn_cli.cores import usable_cores
from cnn_cli.errors import CnnError, UsageError

Announce = Callable[[str], None]
Kernels = Literal["network", "filter"]
"""The two sets of GPU kernels, which are checked separately."""

_OLDEST_CAPABILITY = 80
"""Older cards have no bfloat16 tensor cores."""


def choose_backend(
    *, gpu: bool, threads: int | None, precision: str, check: Callable[[], bool], notify: Announce
) -> Backend:
    """The tuned back end, or plain CuPy on a card where the tuned kernels fail `check`."""
    if gpu and not is_approved(cupy := array_module(gpu), "network", check, notify):
        return ReferenceBackend(cupy)
    return tuned_backend(gpu=gpu, threads=threads, precision=precision, notify=notify)


def tuned_backend(*, gpu: bool, threads: int | None, precision: str, notify: Announce) -> Backend:
    if gpu:
        from cnn_cli.backends.cuda.backend import CudaBackend

        return CudaBackend(array_module(gpu), precision, notify)
    if precision == "bf16":
        raise UsageError("--precision bf16 needs --gpu", "The CPU kernels compute in float32.")
    from cnn_cli.backends.cpu.backend import CpuBackend

    return CpuBackend(threads or usable_cores(), notify)


def obstacle(cupy: Any) -> str | None:
    """Why the tuned kernels cannot run on this card, if they cannot."""
    capability = int(cupy.cuda.Device().compute_capability)
    if capability < _OLDEST_CAPABILITY:
        return f"this card is sm_{capability}, and they need sm_{_OLDEST_CAPABILITY}"
    if not find_spec("triton"):
        return "they need Triton, which the cuda extras install on Linux"
    return None


def is_approved(cupy: Any, kernels: Kernels, check: Callable[[], bool], notify: Announce) -> bool:
    """`check` runs once for each kind of card, driver and version of the kernels."""
    reason = obstacle(cupy)
    if not (reason or _passes(cupy, kernels, check, notify)):
        reason = "they have not passed their check on this card; cnn doctor runs it again"
    if reason:
        notify(f"Using plain CuPy in fp32, which is slower than the tuned kernels: {reason}.")
    return not reason


def save_verdict(cupy: Any, kernels: Kernels, passed: bool) -> None:
    code_cache.write(_verdict_path(cupy, kernels), {"passed" if passed else "failed": b""})


def _passes(cupy: Any, kernels: Kernels, check: Callable[[], bool], notify: Announce) -> bool:
    if verdict := code_cache.read(_verdict_path(cupy, kernels)):
        return "passed" in verdict
    notify(f"Checking the tuned {kernels} kernels on this card; later runs skip this.")
    try:
        passed = check()
    except Exception as error:
        if isinstance(error, MemoryError) or gpu_errors.explain(error):
            raise  # A full card or a missing library says nothing about the kernels.
        if isinstance(error, CnnError):
            # They did not compile or load. A full disk can cause that, so no verdict is saved.
            notify(f"The check did not run: {error.message}.")
            return False
        # After a kernel crashes, CUDA may be unusable in this process. The next run avoids it.
        passed = False
    save_verdict(cupy, kernels, passed)
    return passed


def _verdict_path(cupy: Any, kernels: Kernels) -> Path:
    runtime, device = cupy.cuda.runtime, cupy.cuda.Device()
    card = runtime.getDeviceProperties(device.id)["name"]
    sources = "*.py", "../graph/**/*.py", "cuda/**/*.py"
    name = code_cache.digest((kernels, card, runtime.driverGetVersion()), sources)
    return code_cache.folder() / f"sm{device.compute_capability}-checks" / f"{name}.zip"
