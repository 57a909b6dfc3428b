"""A container's limit on CPU time, as `docker run --cpus` and Kubernetes set it through cgroups."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath


@cache
def quota_in_cores(root: Path = Path("/")) -> int | None:
    """The tightest quota on this process, rounded up, or None if there is none."""
    quotas = []
    for files in _quota_files(root):
        # Version 2 writes "max" for no quota, and version 1 writes -1.
        with suppress(OSError, ValueError):
            allowed, period = (int(word) for file in files for word in file.read_bytes().split())
            if allowed > 0:
                quotas.append(math.ceil(allowed / period))
    return min(quotas, default=None)


def _quota_files(root: Path) -> Iterator[list[Path]]:
    """Of our group and each above it. A container may see its own group at the top of the tree."""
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
