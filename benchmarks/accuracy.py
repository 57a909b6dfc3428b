"""Time to accuracy, whole process, beside a PyTorch reference run: python -m benchmarks.accuracy"""

import argparse
import sys
import tempfile
from statistics import median

from benchmarks.measure import CNN, KEEP_MEMORY, Outcome, run


def reference(folder: str, epochs: int, gpu: bool, seed: int) -> Outcome:
    module = [sys.executable, "-m", "benchmarks.peers.mnist"]
    return run([*module, folder, epochs, "cuda" if gpu else "cpu", seed], KEEP_MEMORY)


def ours(folder: str, gpu: bool, seed: int, *options: object) -> Outcome:
    with tempfile.TemporaryDirectory() as scratch:
        command = [*CNN, "train", folder, "--seed", seed, "--json", "-o", f"{scratch}/model"]
        return run([*command, *options, *["--gpu"] * gpu])


def report(name: str, outcomes: list[Outcome]) -> float:
    seconds = median(it.seconds for it in outcomes)
    accuracies = " ".join(f"{it.records[-1]['test_accuracy']:.2%}" for it in outcomes)
    print(f"{name:28} {seconds:5.1f} s {outcomes[0].megabytes:5.0f} MB  {accuracies}", flush=True)
    return seconds


def mnist(folder: str, gpu: bool, seeds: int) -> None:
    ours(folder, gpu, 0, "--epochs", 1)
    pairs = [(reference(folder, 2, gpu, seed), ours(folder, gpu, seed)) for seed in range(seeds)]
    theirs = report("MNIST, PyTorch", [pair[0] for pair in pairs])
    print(f"{theirs / report('MNIST, cnn', [pair[1] for pair in pairs]):.2f}x")


def fashion(folder: str) -> None:
    half = round(report("Fashion-MNIST, PyTorch", [reference(folder, 8, False, 0)]) / 2, 1)
    for seconds in (half, 60):
        report(f"cnn --time {seconds}", [ours(folder, False, 0, "--time", seconds)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", metavar="IDX_FOLDER")
    parser.add_argument("--fashion", metavar="IDX_FOLDER")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    if options.mnist:
        mnist(options.mnist, False, options.seeds)
    if options.fashion:
        fashion(options.fashion)


if __name__ == "__main__":
    main()
