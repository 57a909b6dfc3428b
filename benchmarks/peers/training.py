"""PyTorch at its best, as a program that trains on an .npz and prints each epoch as JSON."""

import argparse
import json
import time

import numpy as np
import torch

from cnn_cli.graph.tensors import Shape
from cnn_cli.nn.layers import build
from cnn_cli.nn.presets import resolve
from tests.torch_network import TorchNetwork

LAYOUTS = {"first": torch.contiguous_format, "last": torch.channels_last}


def epochs(network, images, labels, *, batch, rate, layout, bf16, device="cpu", compiled=False):
    """Yields each epoch's mean loss and images a second, for as long as it is asked."""
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    x = torch.from_numpy(images).to(device).permute(0, 3, 1, 2).float()
    x = ((x - x.mean()) / x.std()).contiguous(memory_format=LAYOUTS[layout])
    y = torch.from_numpy(labels).to(device).long()
    module = TorchNetwork(network).to(device, memory_format=LAYOUTS[layout])
    optimizer = torch.optim.AdamW(module.parameters(), rate, fused=True)

    def loss_of(inputs, targets):
        with torch.autocast(device, torch.bfloat16, enabled=bf16):
            return torch.nn.functional.cross_entropy(module(inputs), targets)

    if compiled:
        loss_of = torch.compile(loss_of, mode="reduce-overhead")
    while True:
        started, total = time.perf_counter(), torch.zeros((), device=device)
        for chosen in torch.randperm(len(x), device=device).view(-1, batch):
            optimizer.zero_grad()
            loss = loss_of(x[chosen].contiguous(memory_format=LAYOUTS[layout]), y[chosen])
            loss.backward()
            optimizer.step()
            total += loss.detach()
        yield total.item() * batch / len(x), len(x) / (time.perf_counter() - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--arch")
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--lr", type=float)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--layout", choices=LAYOUTS)
    parser.add_argument("--bf16", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    with np.load(options.data) as data:
        images, labels = data["x_train"], data["y_train"]
    shape = Shape(*images.shape[1:])
    network = build(resolve(options.arch, shape), shape, int(labels.max()) + 1)
    settings = {"batch": options.batch_size, "rate": options.lr, "layout": options.layout}
    run = epochs(network, images, labels, bf16=options.bf16, **settings)
    for _, (loss, speed) in zip(range(options.epochs), run, strict=False):
        print(json.dumps({"event": "epoch", "loss": loss, "images_per_second": speed}))


if __name__ == "__main__":
    main()
