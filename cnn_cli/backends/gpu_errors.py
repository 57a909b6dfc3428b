"""What CuPy's failures mean to a user, told without importing CuPy."""

import re
from traceback import walk_tb

from cnn_cli.errors import CnnError

_PACKAGES = ("cupy", "cupyx", "cupy_backends", "cuda")

_INSTALL = "In cnn's folder run pip install '.[cuda13]', or '.[cuda12]' for a CUDA 12 driver."
# Two CuPy wheels in one environment overwrite each other's files.
_USE_CUDA_12 = "pip uninstall cupy-cuda13x, then pip install '.[cuda12]' in cnn's folder"

_UNLOADABLE = (
    "--gpu cannot load CuPy or its CUDA libraries",
    f"Uninstall any CuPy for another CUDA version than nvidia-smi shows. {_INSTALL}",
)
_NO_DEVICE = (
    "--gpu found no usable CUDA device",
    "Check that nvidia-smi lists a free card and that CUDA_VISIBLE_DEVICES does not hide it.",
)
_MEANINGS = {
    "Out of memory allocating|cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY|_ALLOC_FAILED": (
        "the GPU is out of memory",
        "Try a smaller input or --batch-size, or end other programs that nvidia-smi lists.",
    ),
    # CUDA also reports an "insufficient driver" when there is no driver at all.
    "cudaError(InsufficientDriver|CallRequiresNewerDriver|UnsupportedPtxVersion|StubLibrary)"
    "|CUDA_ERROR_(CALL_REQUIRES_NEWER_DRIVER|UNSUPPORTED_PTX_VERSION|STUB_LIBRARY)"
    "|is an NVIDIA driver library": (
        "NVIDIA's driver is missing, or too old for this CuPy",
        f"Install the newest driver, or if nvidia-smi shows CUDA 12, {_USE_CUDA_12}.",
    ),
    "cudaError(SystemDriverMismatch|CompatNotSupportedOnDevice)"
    "|CUDA_ERROR_(SYSTEM_DRIVER_MISMATCH|COMPAT_NOT_SUPPORTED_ON_DEVICE)": (
        "NVIDIA's running driver does not match its libraries",
        "Restart the machine if the driver was just updated, or else install the newest one.",
    ),
    "cudaError(NoDevice|DevicesUnavailable)|CUDA_ERROR_(NO_DEVICE|DEVICE_UNAVAILABLE)": _NO_DEVICE,
    "cudaErrorNoKernelImageForDevice|CUDA_ERROR_NO_BINARY_FOR_GPU|CUBLAS_STATUS_ARCH_MISMATCH"
    "|invalid value for --gpu-architecture": (
        "this CuPy does not support the card",
        f"For a card older than Turing (sm_75), {_USE_CUDA_12}; for a new one, upgrade CuPy.",
    ),
    "Failure finding|Failed to (dlopen|load DLL|find CUDA headers)|CuPy failed to load"
    "|failed to open (lib)?nvrtc-builtins": _UNLOADABLE,
}


def explain(exception: BaseException) -> CnnError | None:
    """None unless CuPy raised it, for a cause that lies in the machine or the installation."""
    if not _is_from_cupy(exception):
        return None
    for pattern, (message, hint) in _MEANINGS.items():
        if re.search(pattern, str(exception)):
            return _error(exception, message, hint)
    return _error(exception, *_UNLOADABLE) if isinstance(exception, ImportError) else None


def import_failure(exception: BaseException) -> CnnError:
    """Why `import cupy` failed."""
    if isinstance(exception, ModuleNotFoundError) and exception.name == "cupy":
        return CnnError("--gpu needs CuPy, which is not installed", _INSTALL)
    # CuPy wraps the cause in a page of general advice.
    return _error(exception.__cause__ or exception, *_UNLOADABLE)


def device_failure(exception: BaseException) -> CnnError:
    """Why the devices could not be counted."""
    return explain(exception) or _error(exception, *_NO_DEVICE)


def _is_from_cupy(exception: BaseException) -> bool:
    """A missing library is a plain ImportError or RuntimeError, so the traceback counts too."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in walk_tb(exception.__traceback__)]
    return any(it.partition(".")[0] in _PACKAGES for it in (type(exception).__module__, *modules))


def _error(exception: BaseException, message: str, hint: str) -> CnnError:
    first_line = str(exception).strip().partition("\n")[0]
    # After this comes each place where the library was looked for.
    detail = first_line.partition(": No such file:")[0].rstrip(".")
    return CnnError(f"{message} ({detail or type(exception).__name__})", hint)
