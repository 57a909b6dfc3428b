"""How many cores this process may use, given its affinity and any container's CPU quota."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_core_limit = 0


def allowed_cores() -> set[int]:
    """The numbers of the cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def limit_cores(count: int) -> None:
    """Use no more than this many. BLAS heeds it only if NumPy is not yet loaded."""
    global _core_limit
    _core_limit = count
    os.environ.setdefault("OPENBLAS_NUM_THREADS", str(count))


def usable_cores() -> int:
    cores = _core_limit or len(allowed_cores())
    return min(cores, quota_in_cores() or cores)


@cache
def quota_in_cores(root: Path = Path("/")) -> int | None:
    """The tightest cgroup quota, as `docker run --cpus` sets it, rounded up; or None."""
    quotas = []
    for files in _quota_files(root):
        # Version 2 writes "max" for no quota, and version 1 writes -1.
        with suppress(OSError, ValueError):
            allowed, period = (int(word) for file in files for word in file.read_bytes().split())
            if allowed > 0:
                quotas.append(math.ceil(allowed / period))
    return min(quotas, default=None)


def _quota_files(root: Path) -> Iterator[list[Path]]:
    """The files of our cgroup and of each above it: a container may see its own as the root."""
    try:
        memberships = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:
        return
    for line in memberships:
        _, controllers, name = line.split(":", 2)
        group = PurePosixPath(name.lstrip("/"))
        for each in group, *group.parents:
            if not controllers:
                yield [root / "sys/fs/cgroup" / each / "cpu.max"]
            elif "cpu" in controllers.split(","):
                folder = root / "sys/fs/cgroup/cpu" / each
                yield [folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"]
