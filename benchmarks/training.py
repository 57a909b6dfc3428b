"""Training speed on the CPU beside PyTorch: python -m benchmarks.training [NETWORK...]"""

import argparse
import random
import sys
import tempfile
from statistics import geometric_mean, median

from benchmarks.measure import CNN, KEEP_MEMORY, describe_machine, run, save_learnable
from benchmarks.networks import FIVE, ZOO, Job, random_job
from cnn_cli.cores import usable_cores

EPOCHS = 3
PEER = [sys.executable, "-m", "benchmarks.peers.training"]
WITHOUT_AVX512 = {
    "CNN_VECTOR_BITS": "256",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
SLOWEST_STEP = 2
"""A random network that takes PyTorch more seconds than this for a step is drawn again."""


SGEMM = """
import json, timeit, numpy
a = numpy.random.default_rng(0).random((3072, 3072), numpy.float32)
print(json.dumps({"flops": 2 * 3072**3 / min(timeit.repeat(lambda: a @ a, number=1, repeat=5))}))
"""


def sgemm_peak(options) -> float:
    environment = {"OPENBLAS_NUM_THREADS": str(options.threads)}
    if options.avx2:
        environment["OPENBLAS_CORETYPE"] = "Haswell"
    return run([sys.executable, "-c", SGEMM], environment).records[0]["flops"]


def speed(outcome) -> float:
    """The first epoch warms up."""
    return median(it["images_per_second"] for it in outcome.records[1:EPOCHS])


def attempt(name: str, command: list, environment: dict):
    """PyTorch dies on some networks in one memory format, and is then timed in the other."""
    try:
        return run(command, environment)
    except RuntimeError:
        if name == "cnn":
            raise
        print(f"PyTorch failed with {' '.join(map(str, command[4:]))}")
        return None


def compare(job: Job, options) -> dict | None:
    """Medians over interleaved rounds. PyTorch gets whichever memory format is faster."""
    environment = WITHOUT_AVX512 if options.avx2 else {}
    steps = min(round(2e10 / (job.batch * (job.network.macs + 1e6))), 100)
    with tempfile.TemporaryDirectory() as folder:
        data = save_learnable(job, steps, folder)
        common = [data, "--arch", job.arch, "--batch-size", job.batch, "--epochs", EPOCHS]
        common += ["--lr", 0.001, "--threads", options.threads]
        plain = ["--augment", "none", "--val", 0, "--json", "-o", f"{folder}/model"]
        commands = {"cnn": [([*CNN, "train", *common, *plain], environment)]}
        for mode, flags in {"float32": [], "bfloat16": ["--bf16"]}.items():
            if mode == "float32" or options.bf16:
                peers = [[*PEER, *common, *flags, "--layout", it] for it in ("last", "first")]
                commands[mode] = [(peer, environment | KEEP_MEMORY) for peer in peers]
        rounds = []
        for _ in range(options.rounds):
            rounds.append({})
            for name, rivals in commands.items():
                outcomes = dict(enumerate(attempt(name, *rival) for rival in rivals))
                if not (finished := [index for index, outcome in outcomes.items() if outcome]):
                    return None
                fastest = max(finished, key=lambda index: speed(outcomes[index]))
                commands[name], rounds[-1][name] = [rivals[fastest]], outcomes[fastest]
            if options.random and job.batch / speed(rounds[0]["float32"]) > SLOWEST_STEP:
                return None
    for name, outcome in rounds[0].items():
        first, last = outcome.records[0]["loss"], outcome.records[EPOCHS - 1]["loss"]
        if not last < first:
            print(f"{job.name}: the loss of {name} went from {first:.3f} to {last:.3f}")
    return {
        name: (median(speed(it[name]) for it in rounds), rounds[0][name].megabytes)
        for name in commands
    }


def random_jobs(seed: int):
    rng = random.Random(seed)
    while True:
        job = random_job("", rng)
        # No CPU does this much arithmetic, or moves this many values, within the limit.
        values = job.network.activations
        if job.batch * max(job.network.macs / 6e10, values / 1e9) < usable_cores():
            yield job._replace(name=f"{job.batch} x {'x'.join(map(str, job.shape))}: {job.arch}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", help="some of them; all by default")
    parser.add_argument("--zoo", action="store_true", help="three presets instead of the five")
    parser.add_argument("--random", type=int, metavar="N", help="N random networks instead")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--bf16", action="store_true", help="also time PyTorch's bfloat16 autocast")
    parser.add_argument("--avx2", action="store_true", help="turn AVX-512 off on both sides")
    options = parser.parse_args()
    print(
        describe_machine("torch", "numba"),
        f"; {options.threads} threads; seed {options.seed}",
        sep="",
    )
    print(f"SGEMM: {(peak := sgemm_peak(options)) / 1e9:.0f} GFLOP/s")
    jobs = [job for job in FIVE + ZOO if job.name in options.networks]
    jobs = jobs or (ZOO if options.zoo else FIVE)
    ratios: dict[str, list[float]] = {}
    for job in random_jobs(options.seed) if options.random else jobs:
        if not (results := compare(job, options)):
            continue
        ours, megabytes = results.pop("cnn")
        share = ours * 6 * job.network.macs / peak
        line = f"cnn {ours:8,.0f}/s {megabytes:5.0f} MB {share:4.0%} of SGEMM"
        for mode, (theirs, megabytes) in results.items():
            ratios.setdefault(mode, []).append(ours / theirs)
            line += f" | {mode} {theirs:7,.0f}/s {megabytes:5.0f} MB {ours / theirs:5.2f}x"
        print(line, "|", job.name, flush=True)
        if len(ratios["float32"]) == options.random:
            break
    for mode, values in ratios.items():
        print(f"{mode}: geometric mean {geometric_mean(values):.2f}x, least {min(values):.2f}x")


if __name__ == "__main__":
    main()
