"""The compiled kernels: built once, kept in the user's cache, and loaded without Numba.

Importing Numba and reading its own cache takes longer than a whole small job, and that cache misses
edits to other files and trusts damaged ones. This one is a zip file of machine code, whose CRCs
show damage, named by a hash of the source and the processor.
"""

import ctypes
import hashlib
import json
import os
import subprocess
import sys
import zipfile
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm
import platformdirs

from cnn_cli.backends.cpu.machine import Machine, host
from cnn_cli.errors import CnnError
from cnn_cli.formats.atomic import write_whole


class Kernel(NamedTuple):
    address: int
    """Of a C function that takes a pointer to its arguments, in 64-bit words."""
    parameters: list[str]


class Library(NamedTuple):
    kernels: dict[str, Kernel]
    engine: llvm.ExecutionEngine
    """Owns the machine code."""


Compiled = dict[str, tuple[list[str], bytes]]
"""Each kernel's parameter names and object file."""

C_FUNCTIONS = ("bzero", "exp", "floorf", "log", "memcpy", "memmove", "memset", "sqrt")
"""All that the machine code may call. LLVM links any other name to address 0 without a word."""

_loaded: dict[Path, Library] = {}


def cache_file() -> Path:
    backends = Path(__file__).parent.parent
    sources = [
        *backends.glob("*.py"),
        *backends.glob("cpu/kernels/*.py"),
        backends / "cpu/machine.py",
    ]
    digest = hashlib.sha256(repr((host(), llvmlite.__version__)).encode())
    for source in sorted(sources):
        digest.update(source.read_bytes())
    return platformdirs.user_cache_path("cnn") / f"cpu-{digest.hexdigest()[:16]}.zip"


def load(notify: Callable[[str], None]) -> Library:
    path = cache_file()
    if path not in _loaded:
        compiled = _read(path)
        if compiled is None:
            notify("Compiling the CPU kernels for this machine; later runs skip this.")
            archive = _compile()
            with suppress(OSError, CnnError):
                path.parent.mkdir(parents=True, exist_ok=True)
                with write_whole(path) as stream:
                    stream.write(archive)
            compiled = _unpack(BytesIO(archive))
        _loaded[path] = _link(compiled)
    return _loaded[path]


def target_machine(machine: Machine) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(machine.triple)
    return target.create_target_machine(machine.cpu, machine.features, opt=3, jit=True)


def _compile() -> bytes:
    """In another process, which takes Numba's memory with it and stops at once on Ctrl-C."""
    build = [sys.executable, "-P", "-m", "cnn_cli.backends.cpu.kernels.build"]
    search = os.pathsep.join([str(Path(__file__).parents[3]), *filter(None, sys.path)])
    result = subprocess.run(
        build,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=os.environ | {"PYTHONPATH": search},
    )
    if result.returncode:
        reason = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise CnnError(
            f"the CPU kernels did not compile: {reason}", f"To see more: {' '.join(build)}"
        )
    return result.stdout


def _read(path: Path) -> Compiled | None:
    try:
        return _unpack(path)
    except Exception:  # Damage surfaces as many types, and the remedy is the same for all.
        return None


def _unpack(source: Path | BytesIO) -> Compiled:
    with zipfile.ZipFile(source) as archive:
        index = json.loads(archive.read("index.json"))
        return {name: (parameters, archive.read(name)) for name, parameters in index.items()}


def yield_address() -> int:
    """Of the C function that offers this thread's core to another."""
    if sys.platform == "win32":
        return _address(ctypes.windll.kernel32.SwitchToThread)
    return _address(ctypes.CDLL(None).sched_yield)


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _link(compiled: Compiled) -> Library:
    runtime = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    for name in C_FUNCTIONS:
        if hasattr(runtime, name):
            llvm.add_symbol(name, _address(getattr(runtime, name)))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine(host()))
    for _, code in compiled.values():
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    kernels = {
        name: Kernel(engine.get_function_address(f"cnn_{name}"), parameters)
        for name, (parameters, _) in compiled.items()
    }
    return Library(kernels, engine)
