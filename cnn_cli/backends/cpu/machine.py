"""The processor that kernels are compiled for."""

import os
from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm

from cnn_cli.errors import UsageError


class Machine(NamedTuple):
    triple: str
    cpu: str
    features: str
    lanes: int
    """Floats in a vector."""
    registers: int

    @property
    def tile_heights(self) -> dict[int, int]:
        """For each width of the product tile, in vectors, how many rows fit in registers."""
        return {1: 8, 2: 8, 3: 6, 4: 6} if self.registers >= 32 else {1: 8, 2: 6}


@cache
def host() -> Machine:
    """This processor. CNN_VECTOR_BITS narrows its vectors, to test or time other machines' code."""
    features = llvm.get_host_cpu_features()
    limit = os.environ.get("CNN_VECTOR_BITS", "512")
    if limit not in ("128", "256", "512"):
        raise UsageError(f"CNN_VECTOR_BITS is '{limit}'", "Use 128, 256 or 512.")
    if limit == "256":
        features.update({name: False for name in features if name.startswith(("avx512", "avx10"))})
    widest = 512 if features.get("avx512f") else 256 if features.get("avx") else 128
    triple = llvm.get_process_triple()
    roomy = features.get("avx512f") or triple.startswith(("aarch64", "arm64"))
    return Machine(
        triple,
        llvm.get_host_cpu_name(),
        features.flatten(),
        lanes=min(widest, int(limit)) // 32,
        registers=32 if roomy else 16,
    )
