"""Run as a program: compiles the variants pickled on stdin, and packs their cubins to stdout."""

import json
import os
import pickle
import sys
import tempfile
from importlib import import_module
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from cnn_cli.backends import code_cache
from cnn_cli.backends.cuda.launch import Variant

_FAMILIES = "activate", "attention", "convolve", "correlate", "elementwise", "layer_norm", "loss"


def find_kernel(name: str) -> Any:
    modules = (import_module(f"cnn_cli.backends.cuda.kernels.{it}") for it in _FAMILIES)
    return next(vars(it)[name] for it in modules if name in vars(it))


def compile_variant(variant: Variant, capability: int) -> Any:
    kernel, types = find_kernel(variant.kernel), dict(variant.types)
    signature = {name: types.get(name, "constexpr") for name in kernel.arg_names}
    pointers = (name for name, kind in variant.types if kind.startswith("*"))
    aligned = {(kernel.arg_names.index(name),): [["tt.divisibility", 16]] for name in pointers}
    return triton.compile(
        ASTSource(kernel, signature, dict(variant.constants), aligned),
        GPUTarget("cuda", capability, 32),
        {"num_warps": variant.warps, "num_stages": variant.stages},
    )


def main() -> None:
    capability, variants = pickle.load(sys.stdin.buffer)
    members = {}
    with tempfile.TemporaryDirectory() as os.environ["TRITON_CACHE_DIR"]:
        for index, variant in enumerate(variants):
            compiled = compile_variant(variant, capability)
            assert not compiled.metadata.global_scratch_size
            given = dict(variant.types)
            parameters = [name for name in compiled.src.fn.arg_names if name in given]
            about = {"parameters": parameters, "shared": compiled.metadata.shared}
            members[f"{index}.cubin"], members[f"{index}.json"] = (
                compiled.kernel,
                json.dumps(about).encode(),
            )
    sys.stdout.buffer.write(code_cache.pack(members))


if __name__ == "__main__":
    main()
