"""Cubins for kernel variants: from the user's cache, or compiled on every core."""

import json
import pickle
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cnn_cli.backends import code_cache
from cnn_cli.backends.cuda.launch import Variant
from cnn_cli.cores import usable_cores

_MOST_COMPILERS = 16
_FEWEST_EACH = 4
"""Starting a compiler takes as long as compiling a few kernels."""


class Binary(NamedTuple):
    cubin: bytes
    parameters: list[str]
    """Those that are not compile-time constants, in order."""
    shared: int
    """Bytes of shared memory."""


def binaries(
    variants: Iterable[Variant], capability: int, announce: Callable[[], None]
) -> dict[Variant, Binary]:
    """`announce` is called before anything is compiled."""
    found = {variant: code_cache.read(_path(variant, capability)) for variant in set(variants)}
    if missing := sorted((variant for variant, it in found.items() if not it), key=repr):
        announce()
        count = min(usable_cores(), _MOST_COMPILERS, len(missing) // _FEWEST_EACH + 1)
        with ThreadPoolExecutor(count) as pool:
            for compiled in pool.map(
                lambda n: _compile(missing[n::count], capability), range(count)
            ):
                found |= compiled
    return {
        variant: Binary(it["cubin"], **json.loads(it["json"]))
        for variant, it in found.items()
        if it
    }


def _compile(variants: list[Variant], capability: int) -> dict[Variant, code_cache.Members]:
    request = pickle.dumps((capability, variants))
    members = code_cache.build(
        "cnn_cli.backends.cuda.kernels.build", request, {"TRITON_INTERPRET": "0"}
    )
    compiled = {}
    for index, variant in enumerate(variants):
        compiled[variant] = {part: members[f"{index}.{part}"] for part in ("cubin", "json")}
        code_cache.write(_path(variant, capability), compiled[variant])
    return compiled


def _path(variant: Variant, capability: int) -> Path:
    return (
        code_cache.folder()
        / f"sm{capability}-{_source_digest()}"
        / f"{code_cache.digest(variant)}.zip"
    )


@cache
def _source_digest() -> str:
    return code_cache.digest(None, ("*.py", "../graph/ops/*.py", "cuda/kernels/*.py"))
