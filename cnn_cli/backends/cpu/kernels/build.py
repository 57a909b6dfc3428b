"""Run as a program, writes a zip file of every kernel's machine code to stdout."""

import json
import sys
import zipfile
from io import BytesIO

import llvmlite.binding as llvm
from numba import cfunc, types

from cnn_cli.backends.cpu.kernels import (  # noqa: F401
    activate,
    batch,
    control,
    copy,
    depthwise,
    learn,
    normalize,
    pool,
    product,
    winograd,
)
from cnn_cli.backends.cpu.kernels.registry import KERNELS, OPTIONS, parameter_types
from cnn_cli.backends.cpu.kernels.simd import entry_point
from cnn_cli.backends.cpu.library import C_FUNCTIONS, target_machine
from cnn_cli.backends.cpu.machine import host


def compile_kernels(archive: zipfile.ZipFile) -> None:
    target, index = target_machine(host()), {}
    for name, function in KERNELS.items():
        parameters = parameter_types(function)
        native = cfunc(types.void(*parameters.values()), **OPTIONS)(function)
        module = llvm.parse_assembly(native.inspect_llvm())
        entry = entry_point(f"cnn_{name}", native.native_name, list(parameters.values()))
        module.link_in(llvm.parse_assembly(entry))
        for defined in module.functions:
            if not defined.is_declaration and defined.name != f"cnn_{name}":
                defined.linkage = llvm.Linkage.internal
                defined.add_function_attribute("alwaysinline")
        _make_standalone(module, target)
        archive.writestr(name, target.emit_object(module))
        index[name] = list(parameters)
    archive.writestr("index.json", json.dumps(index))


def _make_standalone(module: llvm.ModuleRef, target: llvm.TargetMachine) -> None:
    """Inline the kernel into Numba's wrapper, whose code for raising exceptions then falls away."""
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_unrolling = tuning.loop_vectorization = False
    builder = llvm.create_pass_builder(target, tuning)
    builder.getModulePassManager().run(module, builder)
    needed = {it.name for it in module.functions if it.is_declaration}
    if foreign := {name for name in needed - set(C_FUNCTIONS) if not name.startswith("llvm.")}:
        raise RuntimeError(f"a kernel calls {sorted(foreign)}")


if __name__ == "__main__":
    contents = BytesIO()
    with zipfile.ZipFile(contents, "w") as output:
        compile_kernels(output)
    sys.stdout.buffer.write(contents.getvalue())
