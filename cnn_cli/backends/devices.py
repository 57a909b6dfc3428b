"""Choosing between NumPy and CuPy, and moving arrays between them."""

import os
from typing import Any

from cnn_cli.errors import CnnError

Array = Any
"""A NumPy or a CuPy array."""

_core_limit = 0


def array_module(gpu: bool) -> Any:
    """CuPy if `gpu`, else NumPy. It never falls back to the CPU."""
    if not gpu:
        import numpy

        return numpy
    try:
        import cupy
    except ImportError as error:
        raise CnnError(
            "--gpu needs CuPy, which is not installed or cannot be loaded",
            "In cnn's folder run pip install '.[cuda13]', or '.[cuda12]' for a CUDA 12 driver.",
        ) from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise CnnError(
            f"--gpu found no usable CUDA device ({error})",
            "Install NVIDIA's driver, and the extra (cuda12 or cuda13) for the CUDA version that "
            "nvidia-smi shows.",
        ) from error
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
    """Leave the rest to the other processes of this job."""
    global _core_limit
    _core_limit = count


def usable_cores() -> int:
    return _core_limit or len(allowed_cores())
