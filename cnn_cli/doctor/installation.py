"""What cnn is running on: libraries, processor, GPUs and caches."""

import os
import platform
import re
from collections import Counter
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from cnn_cli import __version__
from cnn_cli.backends import code_cache
from cnn_cli.backends.cpu.machine import host
from cnn_cli.backends.devices import array_module
from cnn_cli.cores import usable_cores
from cnn_cli.errors import CnnError


def describe() -> dict[str, Any]:
    """Plain values, ready for JSON. `no_gpu` and `no_libvips` say why those are missing."""
    try:
        gpus, no_gpu = _gpus(array_module(gpu=True)), None
    except CnnError as error:
        gpus, no_gpu = [], f"{error.message}. {error.hint}"
    return {
        "cnn": __version__,
        "python": platform.python_version(),
        "system": platform.platform(),
        "libraries": _libraries(),
        **_libvips(),
        "cpu": host().cpu,
        "cores": usable_cores(),
        "vector_bits": 32 * host().lanes,
        "gpus": gpus,
        "no_gpu": no_gpu,
        "cache": str(code_cache.folder()),
        "cache_bytes": _sizes(code_cache.folder()),
    }


def _libraries() -> dict[str, str]:
    """Those of cnn's requirements that are installed, with the extras that users run."""
    versions = {}
    for requirement in metadata.requires("cnn-cli") or []:
        if not re.search("extra == .(test|lint)", requirement):
            name = re.split(r"[^\w.-]", requirement)[0]
            with suppress(metadata.PackageNotFoundError):
                versions[name] = metadata.version(name)
    return versions


def _libvips() -> dict[str, str | None]:
    """The version that loads need not be that of pyvips-binary."""
    try:
        from cnn_cli.io.images.libvips import VERSION
    except ImportError as error:
        return {"libvips": None, "no_libvips": str(error)}
    return {"libvips": VERSION, "no_libvips": None}


def _gpus(cupy: Any) -> list[dict[str, Any]]:
    runtime = cupy.cuda.runtime
    return [
        {
            "name": about["name"].decode(),
            "capability": f"sm_{about['major']}{about['minor']}",
            "bytes": about["totalGlobalMem"],
        }
        for about in map(runtime.getDeviceProperties, range(runtime.getDeviceCount()))
    ]


def _sizes(cache: Path) -> dict[str, int]:
    """For each folder of the cache. Kernels lie beside them, or in a folder for a kind of GPU."""
    sizes = Counter[str]()
    for folder, _, names in os.walk(cache):
        part = (*Path(folder).relative_to(cache).parts, "kernels")[0]
        part = re.sub(r"^sm\d+-.*", "kernels", part)
        for name in names:
            # Another run may remove a file meanwhile.
            with suppress(OSError):
                sizes[part] += Path(folder, name).lstat().st_size
    return dict(sorted(sizes.items()))
