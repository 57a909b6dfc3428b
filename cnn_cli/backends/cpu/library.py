"""The compiled kernels: built once, kept in the user's cache, and loaded without Numba.

Importing Numba and reading its own cache takes longer than a whole small job, and that cache misses
edits to other files and trusts damaged ones.
"""

import ctypes
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from cnn_cli.backends import code_cache
from cnn_cli.backends.cpu.machine import Machine, host

C_FUNCTIONS = ("bzero", "exp", "log", "memcpy", "memmove", "memset", "sqrt")
"""All that the machine code may call. LLVM silently links any other name to address 0."""

_SOURCES = (
    "*.py",
    "../graph/ops/activations.py",
    "../graph/ops/dropout.py",
    "cpu/kernels/*.py",
    "cpu/layout.py",
    "cpu/machine.py",
    "cpu/winograd_matrices.py",
)


class CompiledKernel(NamedTuple):
    address: int
    """The address of a C function that takes a pointer to its arguments, in 64-bit words."""
    parameters: list[str]


class Library(NamedTuple):
    kernels: dict[str, CompiledKernel]
    engine: llvm.ExecutionEngine
    """Owns the machine code."""


_loaded: dict[Path, Library] = {}


def cache_file() -> Path:
    return (
        code_cache.folder()
        / f"cpu-{code_cache.digest((host(), llvmlite.__version__), _SOURCES)}.zip"
    )


def load(notify: Callable[[str], None]) -> Library:
    path = cache_file()
    if path not in _loaded:
        if not (members := code_cache.read(path)):
            notify("Compiling the CPU kernels for this machine; later runs skip this.")
            members = code_cache.build("cnn_cli.backends.cpu.kernels.build")
            if not code_cache.write(path, members):
                notify(f"Cannot keep them in {path.parent}, so the next run will compile too.")
        _loaded[path] = _link(members)
    return _loaded[path]


def target_machine(machine: Machine) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(machine.triple)
    return target.create_target_machine(machine.cpu, machine.features, opt=3, jit=True)


def yield_address() -> int:
    """The address of the C function that yields this thread's core to another."""
    if sys.platform == "win32":
        return _address(ctypes.windll.kernel32.SwitchToThread)
    return _address(ctypes.CDLL(None).sched_yield)


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _link(members: code_cache.Members) -> Library:
    runtime = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    for name in C_FUNCTIONS:
        if hasattr(runtime, name):
            llvm.add_symbol(name, _address(getattr(runtime, name)))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine(host()))
    index = json.loads(members["index.json"])
    for name in index:
        engine.add_object_file(llvm.ObjectFileRef.from_data(members[name]))
    engine.finalize_object()
    kernels = {
        name: CompiledKernel(engine.get_function_address(f"cnn_{name}"), parameters)
        for name, parameters in index.items()
    }
    return Library(kernels, engine)
