"""What every benchmark shares: running a command, and naming the machine."""

import json
import os
import platform
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.networks import CLASSES, Job
from cnn_cli.backends.cpu.machine import host

CNN = [sys.executable, "-m", "cnn_cli"]

# PyTorch gains up to 40% when glibc keeps the memory that it frees.
KEEP_MEMORY = dict.fromkeys(
    ("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(2**32 - 1)
) | {"MALLOC_TOP_PAD_": str(2**28)}


class Outcome(NamedTuple):
    records: list[dict]
    seconds: float
    megabytes: float


# A process inherits its parent's peak memory, so a tiny one starts it and takes the measurements.
_METER = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{time.perf_counter() - started} {usage.ru_maxrss / 1024}")
sys.exit(status != 0)
"""


def run(command: list, environment: dict | None = None) -> Outcome:
    """A whole process: its JSON lines, its time and its peak memory."""
    inherited = {key: it for key, it in os.environ.items() if not key.startswith("OPENBLAS_")}
    result = subprocess.run(
        [sys.executable, "-S", "-c", _METER, *map(str, command)],
        env=inherited | (environment or {}),
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise RuntimeError(f"{command} failed: {result.stderr}")
    *lines, measured = result.stdout.splitlines()
    records = [json.loads(line) for line in lines if line.startswith("{")]
    return Outcome(records, *map(float, measured.split()))


def learnable(job: Job, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Noise over a pattern and a brightness for each class, so that the loss has to fall."""
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.arange(max(steps, 1) * job.batch) % CLASSES)
    patterns = (
        rng.integers(64, size=(CLASSES, *job.shape)) + 6 * np.arange(CLASSES)[:, None, None, None]
    )
    noise = rng.integers(128, size=(len(labels), *job.shape), dtype=np.uint8)
    return noise + patterns.astype(np.uint8)[labels], labels


def save_learnable(job: Job, steps: int, folder: str) -> Path:
    images, labels = learnable(job, steps)
    np.savez(path := Path(folder, "data.npz"), x_train=images, y_train=labels)
    return path


def describe_machine(*packages: str) -> str:
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    machine = host()
    python = platform.python_version()
    return f"{machine.cpu}, {machine.lanes * 32}-bit vectors; Python {python}, {versions}"
