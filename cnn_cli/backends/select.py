"""The tuned back end for a device."""

from collections.abc import Callable

from cnn_cli.backends.devices import array_module, usable_cores
from cnn_cli.backends.plan import Backend
from cnn_cli.errors import UsageError


def tuned_backend(
    *, gpu: bool, threads: int | None, precision: str, notify: Callable[[str], None]
) -> Backend:
    if gpu:
        from cnn_cli.backends.cuda.backend import CudaBackend

        return CudaBackend(array_module(gpu), precision, notify)
    if precision == "bf16":
        raise UsageError("--precision bf16 needs --gpu", "The CPU kernels compute in float32.")
    from cnn_cli.backends.cpu.backend import CpuBackend

    return CpuBackend(threads or usable_cores(), notify)
