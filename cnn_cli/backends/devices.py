"""Choosing between NumPy and CuPy, and moving arrays between them."""

from typing import Any

Array = Any
"""A NumPy or a CuPy array."""


def array_module(gpu: bool) -> Any:
    """CuPy if `gpu`, else NumPy. It never falls back to the CPU."""
    if not gpu:
        import numpy

        return numpy
    from cnn_cli.backends import gpu_errors

    try:
        import cupy
    except Exception as error:  # A broken installation can raise many types of error.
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
