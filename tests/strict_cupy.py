"""A stand-in for CuPy that computes with NumPy and refuses to mix host and device arrays.

It is as strict as CuPy or stricter, so that code which passes here has a fair chance on a GPU.
"""

# ruff: noqa: SIM905
import operator
from collections import Counter
from types import ModuleType, SimpleNamespace

import numpy as np

# NumPy's names that CuPy 14 lacks.
MISSING = frozenset(
    """acos acosh asin asinh atan atan2 atanh bitwise_invert bitwise_left_shift bitwise_right_shift
    block concat dtypes einsum_path emath errstate frompyfunc geomspace geterr insert ma matrix
    matvec nanpercentile nanquantile ndenumerate nditer permute_dims pow seterr spacing typing
    unstack vecdot vecmat""".split()
)
# CuPy's generators give other numbers than NumPy's, so code that must agree cannot use them.
MISSING |= {"random"}
HOST_FUNCTIONS = frozenset({"broadcast_shapes", "issubdtype", "promote_types", "result_type"})
METHODS = frozenset(
    """all any argmax argmin argsort astype clip conj copy cumprod cumsum diagonal dot fill flatten
    max mean min nonzero prod ravel repeat reshape round sort squeeze std sum swapaxes take trace
    transpose var view""".split()
)
ATTRIBUTES = frozenset({"dtype", "flags", "itemsize", "nbytes", "ndim", "shape", "size", "strides"})

calls = Counter()
"""How often each function, method and operator has run on the device."""


class ndarray:
    # Makes `host + device` come here to be refused, and `numpy.exp(device)` an error.
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, memory):
        self._memory = memory

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed; use .get()")

    def __getattr__(self, name):
        if name in ATTRIBUTES:
            return getattr(self._memory, name)
        if name in ("T", "real", "imag"):
            return ndarray(getattr(self._memory, name))
        if name in METHODS:
            return _on_device(name, getattr(self._memory, name))
        raise AttributeError(f"a device array has no attribute {name!r}")

    def get(self):
        calls["get"] += 1
        return self._memory.copy(order="C")

    def set(self, array):
        if not isinstance(array, np.ndarray) or array.dtype != self.dtype:
            raise TypeError("set() takes a NumPy array of the same type")
        if array.shape != self.shape:
            raise ValueError(f"set() got shape {array.shape} for {self.shape}")
        if not (self.flags.c_contiguous or self.flags.f_contiguous):
            raise RuntimeError("set() needs a contiguous device array")
        calls["set"] += 1
        self._memory[...] = array

    def item(self):
        return self._memory.item()

    def tolist(self):
        return self._memory.tolist()

    def __getitem__(self, index):
        index = _unwrap(index, host_allowed=True)
        parts = index if isinstance(index, tuple) else (index,)
        # An ellipsis makes one element a view with no dimensions, as it is in CuPy.
        whole = parts if any(part is Ellipsis for part in parts) else (*parts, ...)
        return ndarray(self._memory[whole])

    def __setitem__(self, index, value):
        if isinstance(value, list | tuple):
            raise TypeError("a list cannot be assigned to a device array")
        calls["setitem"] += 1
        self._memory[_unwrap(index, host_allowed=True)] = _unwrap(value)

    def __len__(self):
        return len(self._memory)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __bool__(self):
        return bool(self._memory)

    def __int__(self):
        return int(self._memory)

    def __float__(self):
        return float(self._memory)

    def __repr__(self):
        return f"device {self._memory!r}"


def _unwrap(value, host_allowed=False):
    if isinstance(value, ndarray):
        return value._memory
    if isinstance(value, np.ndarray) and not host_allowed:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, list | tuple):
        items = [_unwrap(item, host_allowed) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def _wrap(value):
    # A reduction gives a device array with no dimensions, not a scalar.
    if isinstance(value, np.ndarray | np.generic):
        return ndarray(np.asarray(value))
    if isinstance(value, list | tuple):
        return tuple(map(_wrap, value))
    return value


def _on_device(name, function, elementwise=False):
    def call(*arguments, **options):
        if "where" in options or "initial" in options:
            raise TypeError(f"CuPy's {name} takes neither where= nor initial=")
        if elementwise and any(isinstance(each, list | tuple) for each in arguments):
            raise TypeError("Unsupported type <class 'list'>")
        calls[name] += 1
        # A GPU reports no overflow or invalid value.
        with np.errstate(all="ignore"):
            result = function(*_unwrap(arguments), **{k: _unwrap(v) for k, v in options.items()})
        return options["out"] if options.get("out") is not None else _wrap(result)

    return call


def _define_operators():
    def define(name, function):
        setattr(ndarray, f"__{name}__", _on_device(name, function, elementwise=True))

    def in_place(name, function):
        def method(self, other):
            _on_device(name, function, elementwise=True)(self, other)
            return self

        setattr(ndarray, f"__{name}__", method)

    for name in "lt le gt ge eq ne neg pos abs invert".split():
        define(name, getattr(operator, name))
    for name in "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split():
        function = getattr(operator, f"__{name}__")
        define(name, function)
        define(f"r{name}", lambda left, right, function=function: function(right, left))
        in_place(f"i{name}", getattr(operator, f"__i{name}__"))


_define_operators()


class CUDARuntimeError(RuntimeError):
    pass


def _upload(function):
    def upload(value, *arguments, **options):
        calls["upload"] += 1
        if isinstance(value, ndarray):
            return ndarray(function(value._memory, *arguments, **options))
        memory = np.array(_unwrap(value, host_allowed=True), *arguments, **options)
        if memory.dtype.kind not in "biufc":
            raise ValueError(f"Unsupported dtype {memory.dtype}")
        return ndarray(memory)

    return upload


def _as_strided(x, shape=None, strides=None):
    return np.lib.stride_tricks.as_strided(x, shape, strides)


class Namespace(ModuleType):
    """One of NumPy's modules, with its functions moved to the device."""

    def __init__(self, name, source):
        super().__init__(name)
        self._source = source

    def __getattr__(self, name):
        if name in MISSING or name.startswith("_"):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        value = getattr(self._source, name)
        if isinstance(value, ModuleType):
            return Namespace(f"{self.__name__}.{name}", value)
        if isinstance(value, type) or not callable(value) or name in HOST_FUNCTIONS:
            return value
        function = _on_device(name, value, elementwise=isinstance(value, np.ufunc))
        if name in ("add", "maximum", "minimum"):
            function.at = _on_device(f"{name}.at", value.at)
        return function


def module():
    """A new `cupy`, with its count of `calls` at zero."""
    calls.clear()
    cupy = Namespace("cupy", np)
    cupy.calls = calls
    cupy.ndarray = ndarray
    cupy.asarray, cupy.array = _upload(np.asarray), _upload(np.array)
    cupy.asnumpy = lambda array: array.get() if isinstance(array, ndarray) else np.asarray(array)
    cupy.lib = SimpleNamespace(stride_tricks=Namespace("stride_tricks", np.lib.stride_tricks))
    cupy.lib.stride_tricks.as_strided = _on_device("as_strided", _as_strided)
    cupy.cuda = SimpleNamespace(
        runtime=SimpleNamespace(
            getDeviceCount=lambda: 1,
            deviceSynchronize=lambda: None,
            CUDARuntimeError=CUDARuntimeError,
        ),
        Device=lambda id=0: SimpleNamespace(
            id=id,
            compute_capability="75",
            synchronize=lambda: None,
            use=lambda: None,
            pci_bus_id=str(id),
        ),
    )
    return cupy
