"""Run as a program, writes a zip file of every kernel's machine code to stdout."""

import json
import sys
from collections.abc import Callable

import llvmlite.binding as llvm
from numba import cfunc, types

from cnn_cli.backends import code_cache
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
    transformer,
    winograd,
)
from cnn_cli.backends.cpu.kernels.registry import KERNELS, OPTIONS, parameter_types
from cnn_cli.backends.cpu.kernels.simd import entry_point
from cnn_cli.backends.cpu.library import C_FUNCTIONS, target_machine
from cnn_cli.backends.cpu.machine import host


def compile_kernels() -> code_cache.Members:
    target = target_machine(host())
    index = {name: list(parameter_types(function)) for name, function in KERNELS.items()}
    return {"index.json": json.dumps(index).encode()} | {
        name: target.emit_object(standalone_module(name, function, target))
        for name, function in KERNELS.items()
    }


def standalone_module(
    name: str, function: Callable[..., None], target: llvm.TargetMachine
) -> llvm.ModuleRef:
    """The kernel as the single function `cnn_NAME`, which needs neither Numba nor Python."""
    parameters = list(parameter_types(function).values())
    native = cfunc(types.void(*parameters), **OPTIONS)(function)
    module = llvm.parse_assembly(native.inspect_llvm())
    module.link_in(llvm.parse_assembly(entry_point(f"cnn_{name}", native.native_name, parameters)))
    # Once the kernel is inlined into Numba's wrapper, the code for raising exceptions falls away.
    for defined in module.functions:
        if not defined.is_declaration and defined.name != f"cnn_{name}":
            defined.linkage = llvm.Linkage.internal
            defined.add_function_attribute("alwaysinline")
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_unrolling = tuning.loop_vectorization = False
    builder = llvm.create_pass_builder(target, tuning)
    builder.getModulePassManager().run(module, builder)
    needed = {it.name for it in module.functions if it.is_declaration}
    if foreign := {it for it in needed - set(C_FUNCTIONS) if not it.startswith("llvm.")}:
        raise RuntimeError(f"{name} calls {sorted(foreign)}")
    return module


if __name__ == "__main__":
    sys.stdout.buffer.write(code_cache.pack(compile_kernels()))
