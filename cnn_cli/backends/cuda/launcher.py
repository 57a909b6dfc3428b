"""Loading compiled kernels onto a card through CuPy, and starting them."""

from collections.abc import Callable, Iterable
from threading import Lock
from typing import Any

from cnn_cli.backends import gpu_errors
from cnn_cli.backends.cuda.compiler import Binary, binaries
from cnn_cli.backends.cuda.launch import Launch, Variant
from cnn_cli.errors import CnnError

_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
"""The driver's number for that attribute of a function."""


class Launcher:
    """For the calling thread's card. `announce` is called before anything is compiled."""

    def __init__(self, cupy: Any, announce: Callable[[], None]) -> None:
        self._cuda, self._announce = cupy.cuda, announce
        self._capability = int(cupy.cuda.Device().compute_capability)
        self._kernels: dict[Variant, tuple[Any, Binary]] = {}
        self._loading = Lock()

    def load(self, variants: Iterable[Variant]) -> None:
        with self._loading:
            missing = set(variants) - self._kernels.keys()
            for variant, binary in binaries(missing, self._capability, self._announce).items():
                self._kernels[variant] = self._function(variant.kernel, binary), binary

    def __call__(self, launch: Launch, stream: Any = None) -> None:
        if (variant := launch.variant) not in self._kernels:
            self.load([variant])
        function, binary = self._kernels[variant]
        # Triton's kernels take two scratch pointers after their own arguments.
        arguments = (*(launch.arguments[name] for name in binary.parameters), None, None)
        function(launch.grid, (32 * launch.warps,), arguments, binary.shared, stream)

    def _function(self, name: str, binary: Binary) -> Any:
        module = self._cuda.Module()
        try:
            module.load(binary.cubin)
        except self._cuda.driver.CUDADriverError as error:
            if gpu_errors.explain(error):
                raise
            hint = "Update NVIDIA's driver to one for CUDA 12 or later."
            raise CnnError(f"the driver refused a GPU kernel ({error})", hint) from error
        function = module.get_function(name)
        self._cuda.driver.funcSetAttribute(
            function.ptr, _MAX_DYNAMIC_SHARED_SIZE_BYTES, binary.shared
        )
        return function
