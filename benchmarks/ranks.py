"""Two ranks beside one, and an estimate for more: python -m benchmarks.ranks"""

import argparse
import math
import shutil
import sysconfig
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.measure import CNN, describe_machine, run, save_learnable
from benchmarks.networks import FIVE, Job

MPIRUN = shutil.which("mpirun", path=sysconfig.get_path("scripts")) or "mpirun"
VGG = next(job for job in FIVE if job.name == "vgg")

RANKS = (4, 16, 64)
LINKS = {10: 30e-6, 100: 5e-6}
"""Gigabits a second, and the latency that is assumed for each."""


def training(job: Job, data: Path, *options: object) -> list:
    settings = "--arch", job.arch, "--batch-size", job.batch, "--augment", "none", "--val", 0
    output = data.with_name("model")
    return [*CNN, "train", data, *settings, "--epochs", 3, "--json", "-o", output, *options]


def speed(command: list) -> float:
    """Images a second. The first epoch warms up."""
    return median(it["images_per_second"] for it in run(command).records[1:-1])


def two_beside_one(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        data = save_learnable(VGG, 30, folder)
        commands = {
            "one rank": training(VGG, data, "--threads", 1),
            "two ranks": [MPIRUN, "-n", 2, *training(VGG, data, "--threads", 1)],
            "two threads": training(VGG, data, "--threads", 2),
        }
        speeds = [[speed(command) for command in commands.values()] for _ in range(rounds)]
    medians = [median(each) for each in zip(*speeds, strict=True)]
    for name, each in zip(commands, medians, strict=True):
        print(f"{name:12} {each:6,.0f} images/s  {each / medians[0]:.2f}x", flush=True)


def all_reduce_seconds(size: int, ranks: int, gigabits: int) -> float:
    """A reduce-scatter and an all-gather, each by halving, with a host for each rank."""
    sent = 2 * size * (ranks - 1) / ranks
    return 2 * math.log2(ranks) * LINKS[gigabits] + 8 * sent / (gigabits * 1e9)


def estimate(job: Job) -> None:
    """Speed-ups over one rank, for a batch that is the same whatever the number of ranks."""
    steps = {}
    for ranks in (1, *RANKS):
        share = job._replace(batch=job.batch // ranks)
        with tempfile.TemporaryDirectory() as folder:
            data = save_learnable(share, 2 * ranks, folder)
            steps[ranks] = share.batch / speed(training(share, data, "--threads", 2))
    size = 4 * job.network.params
    times = " / ".join(f"{1000 * seconds:.1f}" for seconds in steps.values())
    cells = [
        f"{steps[1] / (steps[ranks] + all_reduce_seconds(size, ranks, gigabits)):.1f}"
        for gigabits in LINKS
        for ranks in RANKS
    ]
    print(f"| {job.name} | {size / 1e6:.2f} | {times} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--estimate", action="store_true", help="Time steps for the estimate.")
    options = parser.parse_args()
    print(describe_machine("mpi4py"))
    if not options.estimate:
        return two_beside_one(options.rounds)
    for job in FIVE:
        if job.name in ("keras", "vgg", "resnet"):
            estimate(job._replace(batch=1024))


if __name__ == "__main__":
    main()
