"""How a kernel is declared. Its annotations are its C signature."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from numba import njit, types

Floats = Annotated[Any, types.CPointer(types.float32)]
Bytes = Annotated[Any, types.CPointer(types.uint8)]
Ints = Annotated[Any, types.CPointer(types.int32)]
Words = Annotated[Any, types.CPointer(types.int64)]

Function = TypeVar("Function", bound=Callable[..., Any])

KERNELS: dict[str, Callable[..., None]] = {}

# Nothing may raise or allocate, so that the machine code needs no Python or Numba runtime.
OPTIONS = {"error_model": "numpy", "_nrt": False}


def kernel(function: Callable[..., None], name: str = "") -> None:
    KERNELS[name or function.__name__] = function


def inlined(function: Function) -> Function:
    """A helper for kernels."""
    return njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)(
        function
    )


def parameter_types(function: Callable[..., None]) -> dict[str, Any]:
    scalars = {int: types.int64, bool: types.int64, float: types.float32}
    return {
        name: scalars.get(hint) or hint.__metadata__[0]
        for name, hint in function.__annotations__.items()
        if name != "return"
    }
