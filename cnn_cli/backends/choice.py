"""Which back end a job runs on."""

from collections.abc import Callable

from cnn_cli.backends.devices import array_module, usable_cores
from cnn_cli.backends.plan import Backend
from cnn_cli.backends.reference import ReferenceBackend
from cnn_cli.errors import UsageError


def choose_backend(
    *, gpu: bool, threads: int | None, precision: str, notify: Callable[[str], None]
) -> Backend:
    """The fastest one for the device. `notify` hears of anything that takes a while."""
    if gpu:
        from cnn_cli.backends.cuda.backend import CudaBackend, obstacle

        cupy = array_module(gpu)
        if not (reason := obstacle(cupy)):
            return CudaBackend(cupy, precision, notify)
        notify(f"Using plain CuPy in fp32, which is slower than the tuned kernels: {reason}.")
        return ReferenceBackend(cupy)
    if precision == "bf16":
        raise UsageError("--precision bf16 needs --gpu", "The CPU kernels compute in float32.")
    from cnn_cli.backends.cpu.backend import CpuBackend

    return CpuBackend(threads or usable_cores(), notify)
