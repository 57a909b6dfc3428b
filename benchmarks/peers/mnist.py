"""The recipe of tuomaso/train_mnist_fast, the quickest published run to 99% on MNIST, in PyTorch.

python -m benchmarks.peers.mnist IDX_FOLDER EPOCHS DEVICE SEED
"""

import gzip
import json
import sys
from pathlib import Path

import torch
from torch import nn

BATCH = 256


def read(folder: str, split: str, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    def contents(name: str, header: int) -> torch.Tensor:
        whole = bytearray(gzip.decompress(Path(folder, f"{split}-{name}-ubyte.gz").read_bytes()))
        return torch.frombuffer(whole, dtype=torch.uint8, offset=header).to(device)

    images = (contents("images-idx3", 16).view(-1, 1, 28, 28) / 255 - 0.1307) / 0.3081
    return images, contents("labels-idx1", 8).long()


def main() -> None:
    folder, epochs, device, seed = sys.argv[1], int(sys.argv[2]), sys.argv[3], int(sys.argv[4])
    torch.manual_seed(seed)
    (x, y), (x_test, y_test) = read(folder, "train", device), read(folder, "t10k", device)
    module = nn.Sequential(
        *(nn.Conv2d(1, 24, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(24, 32, 3), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(800, 256), nn.ReLU(), nn.Linear(256, 10)),
    ).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(module.parameters(), betas=(0.7, 0.9), fused=True)
    steps = epochs * -(-len(x) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, steps, cycle_momentum=False)
    for _ in range(epochs):
        for chosen in torch.randperm(len(x), device=device).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(module(x[chosen]), y[chosen]).backward()
            optimizer.step()
            schedule.step()
    with torch.no_grad():
        guesses = torch.cat([module(part).argmax(1) for part in x_test.split(BATCH)])
    print(json.dumps({"test_accuracy": (guesses == y_test).float().mean().item()}))


if __name__ == "__main__":
    main()
