"""The networks that speed is judged on."""

import random
from typing import NamedTuple

from cnn_cli.errors import CnnError
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.ops.activations import ACTIVATIONS
from cnn_cli.graph.tensors import Shape
from cnn_cli.nn.layers import build
from cnn_cli.nn.presets import resolve

CLASSES = 10


class Job(NamedTuple):
    name: str
    arch: str
    shape: Shape
    batch: int = 128

    @property
    def network(self) -> Graph:
        return build(resolve(self.arch, self.shape), self.shape, CLASSES)


def _b(*widths: int) -> str:
    return ", ".join(f"conv({width},3,pad=1), bn, relu" for width in widths)


_GREY, _COLOUR = Shape(28, 28, 1), Shape(32, 32, 3)

FIVE = [
    Job(
        "lenet",
        "conv(6,5,pad=2), relu, maxpool(2), conv(16,5), relu, maxpool(2), flatten, "
        "dense(120), relu, dense(84), relu, dense",
        _GREY,
    ),
    Job(
        "keras",
        "conv(32,3), relu, maxpool(2), conv(64,3), relu, maxpool(2), flatten, dropout(0.5), dense",
        _GREY,
    ),
    Job(
        "wide",
        "conv(32,3), relu, conv(64,3), relu, maxpool(2), dropout(0.25), flatten, "
        "dense(128), relu, dropout(0.5), dense",
        _GREY,
    ),
    Job(
        "vgg",
        f"{_b(32, 32)}, maxpool(2), {_b(64, 64)}, maxpool(2), {_b(128, 128)}, gap, dense",
        _COLOUR,
    ),
    Job(
        "resnet",
        f"{_b(32, 64)}, maxpool(2), res({_b(64, 64)}), {_b(128)}, maxpool(2), {_b(256)}, "
        f"maxpool(2), res({_b(256, 256)}), gap, dense",
        _COLOUR,
    ),
]
ZOO = [Job(it, it, Shape(64, 64, 3)) for it in ("mobilenet_v2", "densenet121", "convnext_tiny")]


def random_job(name: str, rng: random.Random) -> Job:
    """A network that nobody tuned for. Those that do not fit their input are drawn again."""
    while True:
        shape = Shape(rng.randint(16, 128), rng.randint(16, 128), rng.choice([1, 3]))
        layers, channels = [], shape.channels
        for _ in range(rng.randint(2, 6)):
            size = rng.choice([1, 3, 3, 3, 5, 7])
            strided, dilated, depthwise = (rng.random() < 0.2 for _ in range(3))
            groups, channels = (channels, channels) if depthwise else (1, rng.randint(8, 160))
            pad = size // 2 * (1 + dilated)
            layers.append(f"conv({channels},{size},{1 + strided},{pad},{1 + dilated},{groups})")
            layers += ["bn"] * (rng.random() < 0.5) + [rng.choice(ACTIVATIONS)]
            layers += [rng.choice(["maxpool(2)", "avgpool(2)"])] * (rng.random() < 0.5)
        arch = ", ".join([*layers, rng.choice(["gap", "flatten"]), "dense"])
        job = Job(name, arch, shape, rng.choice([8, 32, 128, 512]))
        try:
            assert job.network
        except CnnError:
            continue
        return job
