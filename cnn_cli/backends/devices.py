"""Choosing between NumPy and CuPy, and moving arrays between them."""

import os
from typing import Any

from cnn_cli.backends.cpu_quota import quota_in_cores

Array = Any
"""A NumPy or a CuPy array."""

_core_limit = 0


def array_module(gpu: bool) -> Any:
    """CuPy if `gpu`, else NumPy. It never falls back to the CPU."""
    if not gpu:
        import numpy

        return numpy
    from cnn_cli.backends import gpu_errors

    try:
        import cupy
    except Exception as error:  # A broken installation surfaces as many types.
        raise gpu_errors.import_failure(error) from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise gpu_errors.device_failure(error) from error
    return cupy


def visible_cards() -> int:
    return array_module(gpu=True).cuda.runtime.getDeviceCount()


def select_card(number: int) -> None:
    """For the calling thread."""
    array_module(gpu=True).cuda.Device(number).use()


def to_host(array: Array) -> Any:
    """`array` as a NumPy array; no copy if it is one."""
    return array.get() if hasattr(array, "get") else array


def copy_in(target: Array, values: Any) -> None:
    """Fill `target` from NumPy values of its shape. On a device this compiles no kernel."""
    if hasattr(target, "set"):
        target.set(values.astype(target.dtype, order="C", copy=False))
    else:
        target[...] = values


def allowed_cores() -> set[int]:
    """Those that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def limit_cores(count: int) -> None:
    """Use no more than this many. BLAS heeds it only if NumPy is not yet loaded."""
    global _core_limit
    _core_limit = count
    os.environ.setdefault("OPENBLAS_NUM_THREADS", str(count))


def usable_cores() -> int:
    cores = _core_limit or len(allowed_cores())
    return min(cores, quota_in_cores() or cores)
