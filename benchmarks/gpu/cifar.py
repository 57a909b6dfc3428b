"""CIFAR-10 with default settings, beside airbench. Needs: pip install airbench torchvision"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.accuracy import ours
from benchmarks.measure import KEEP_MEMORY, run
from cnn_cli.cores import usable_cores
from cnn_cli.data.datasets import find_dataset
from cnn_cli.data.loading import load
from cnn_cli.graph.tensors import Shape


def convert(folder: str, scratch: Path) -> Path:
    """The same pixels as an .npz, which is returned, and as the files of airbench's cache."""
    import torch

    found = find_dataset(folder, print)
    dataset = load(found, Shape(32, 32, 3), threads=usable_cores(), notify=lambda event: None)
    (scratch / "cifar10").mkdir()
    arrays = {}
    for name, split in (("train", dataset.train), ("test", dataset.test)):
        if not split or split.images.dtype != np.uint8:
            raise ValueError(f"{folder} has no 8-bit {name} pictures")
        images, labels = split.images[split.rows], split.targets.astype(np.int64)
        arrays |= {f"x_{name}": images, f"y_{name}": labels}
        tensors = {"images": torch.from_numpy(images), "labels": torch.from_numpy(labels)}
        torch.save(tensors | {"classes": list(dataset.labels)}, scratch / f"cifar10/{name}.pt")
    np.savez(path := scratch / "cifar10.npz", **arrays)
    return path


def main(folder: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        data = str(convert(folder, Path(scratch)))
        command = [sys.executable, "-m", "benchmarks.gpu.cifar_peer", scratch]
        # Each side's first process warms its caches. airbench quotes its training time after a
        # warm-up in the same process, where cuDNN picks its algorithms, so that comes from here.
        their_training = run([*command, 2], KEEP_MEMORY).records[-1]["training_seconds"]
        ours(data, True, 0)
        peer, cnn = run([*command, 1], KEEP_MEMORY), ours(data, True, 0)
    (theirs,) = peer.records
    their_whole = peer.seconds - theirs["six_views_seconds"]
    training = sum(it["seconds"] for it in cnn.records if it["event"] == "epoch")
    accuracy = cnn.records[-1]["test_accuracy"]
    print(
        "| CIFAR-10 | whole process | training alone | one view | six views |",
        "|---|---|---|---|---|",
        f"| airbench | {their_whole:.2f} s | {their_training:.2f} s "
        f"| {theirs['one_view']:.2%} | {theirs['six_views']:.2%} |",
        f"| cnn | {cnn.seconds:.2f} s | {training:.2f} s | {accuracy:.2%} | |",
        f"| cnn's lead | {their_whole / cnn.seconds:.2f}x | {their_training / training:.2f}x "
        f"| {100 * (accuracy - theirs['one_view']):+.2f} points | |",
        sep="\n",
        flush=True,
    )


if __name__ == "__main__":
    main(sys.argv[1])
