"""PyTorch training `vgg` for a fixed time: AdamW, one cycle, flips and shifts, in bfloat16."""

import json
import sys
import time

import numpy as np
import torch

from benchmarks.networks import FIVE
from cnn_cli.data.datasets import find_dataset
from cnn_cli.data.loading import load
from cnn_cli.graph.tensors import Shape
from tests.torch_network import build

BATCH, SHIFT, PEAK_RATE = 128, 3, 0.01


def augmented(padded: torch.Tensor) -> torch.Tensor:
    """Each NxHxWxC picture, cropped at its own place and perhaps mirrored."""
    count, side = len(padded), padded.shape[1] - 2 * SHIFT
    rows, columns = (torch.randint(2 * SHIFT + 1, (count, 1)) + torch.arange(side) for _ in "yx")
    columns = torch.where(torch.rand(count, 1) < 0.5, columns.flip(1), columns)
    return padded[torch.arange(count)[:, None, None], rows[:, :, None], columns[:, None]]


def main() -> None:
    """Only training counts towards the time, and it sees all of the training split."""
    folder, seconds = sys.argv[1], float(sys.argv[2])
    shape = Shape(32, 32, 3)
    dataset = load(find_dataset(folder, print), shape, threads=1, notify=lambda _: None)
    train, test = (it.images[it.rows] for it in (dataset.train, dataset.test))
    mean, std = (torch.tensor(it(train[::9], axis=(0, 1, 2))).float() for it in (np.mean, np.std))
    margins = [(0, 0), (SHIFT, SHIFT), (SHIFT, SHIFT), (0, 0)]
    padded = torch.from_numpy(np.pad(train, margins, "reflect"))
    labels = torch.from_numpy(dataset.train.targets).long()
    torch.manual_seed(0)
    network = next(job for job in FIVE if job.name == "vgg").network
    module = build(network)[0].to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(module.parameters(), weight_decay=0.05, fused=True)

    def logits(pixels: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu"):
            return module(((pixels - mean) / std).permute(0, 3, 1, 2))

    started, seen = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        for chosen in torch.randperm(len(padded)).split(BATCH):
            if (progress := (time.perf_counter() - started) / seconds) >= 1:
                break
            optimizer.param_groups[0]["lr"] = PEAK_RATE * np.interp(
                progress, [0, 0.2, 1], [0.04, 1, 0]
            )
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(
                logits(augmented(padded[chosen])), labels[chosen]
            )
            loss.backward()
            optimizer.step()
            seen += len(chosen)
    module.eval()
    with torch.no_grad():
        guesses = torch.cat([logits(it).argmax(1) for it in torch.from_numpy(test).split(500)])
    accuracy = float(np.mean(guesses.numpy() == dataset.test.targets))
    print(json.dumps({"test_accuracy": accuracy, "epochs": seen / len(padded)}))


if __name__ == "__main__":
    main()
