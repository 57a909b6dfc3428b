"""A folder of photos, scored on five held-out folds: python -m benchmarks.photos FOLDER"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import mean, median

import numpy as np

from benchmarks.measure import CNN, KEEP_MEMORY, describe_machine, run
from cnn_cli.data.datasets import find_dataset

FOLDS = 5


def deal_folds(labels: np.ndarray) -> np.ndarray:
    """Each picture's fold. Every class is spread evenly."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    folds = np.empty(len(labels), int)
    folds[shuffled[np.argsort(labels[shuffled], kind="stable")]] = np.arange(len(labels)) % FOLDS
    return folds


def ours(paths: list[str], held: np.ndarray, options: list[str]) -> tuple[float, float]:
    """The accuracy, and the seconds of the whole training process. Nothing is decoded before."""
    with tempfile.TemporaryDirectory() as scratch:
        for path, is_held in zip(map(Path, paths), held, strict=True):
            link = Path(scratch, "held" if is_held else "photos", path.parent.name, path.name)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path.resolve())
        model = f"{scratch}/model"
        seconds = run([*CNN, "train", f"{scratch}/photos", "-o", model, *options]).seconds
        scored = run([*CNN, "eval", f"{scratch}/held", "-m", model, "--split", "all", "--json"])
    return scored.records[-1]["accuracy"], seconds


def report(name: str, seconds: float, accuracies: list[float]) -> None:
    each = " ".join(f"{it:.1%}" for it in accuracies)
    print(f"{name:24} {seconds:6.1f} s  {mean(accuracies):.2%}  ({each})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--time", help="Run cnn with this --time, and without the peer.")
    options = parser.parse_args()
    print(describe_machine("torch"))
    paths, labels = find_dataset(options.folder, print).train
    folds = deal_folds(labels)
    run([*CNN, "predict", *paths[:8], "-m", "resnet18"])
    if not options.time:
        with tempfile.NamedTemporaryFile("w") as job:
            json.dump([paths, labels.tolist(), folds.tolist()], job)
            job.flush()
            command = [sys.executable, "-m", "benchmarks.peers.photos", job.name]
            (peer,) = run(command, KEEP_MEMORY).records
        report("PyTorch, features alone", peer["seconds"], peer["accuracies"])
        print(f"{'the same in bfloat16':24} {peer['bf16_seconds']:6.1f} s", flush=True)
    settings = ["--time", options.time] if options.time else []
    accuracies, seconds = zip(
        *(ours(paths, folds == fold, settings) for fold in range(FOLDS)), strict=True
    )
    report(" ".join(["cnn train", *settings]), median(seconds), accuracies)


if __name__ == "__main__":
    main()
