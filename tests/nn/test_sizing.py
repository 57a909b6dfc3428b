import random

import pytest

from cnn_cli.errors import CnnError
from cnn_cli.geometry import Window
from cnn_cli.nn.sizing import ENDLESS, Setup, solve, substitute


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def random_pair(rng, least, most):
    return rng.randint(least, most), rng.randint(least, most)


def outcome(compute, failure):
    try:
        return tuple(compute())
    except failure:
        return None


@pytest.mark.parametrize("transpose", [False, True])
def test_convolutions_agree_with_pytorch(torch, transpose):
    rng = random.Random(2)
    outcomes = []
    for _ in range(300):
        groups = rng.randint(1, 2)
        setup = Setup(
            *random_pair(rng, 1, 20),
            channels=groups * rng.randint(1, 3),
            filters=groups * rng.randint(1, 3),
            size=random_pair(rng, 1, 6),
            stride=random_pair(rng, 1, 4),
            padding=random_pair(rng, 0, 4),
            dilation=random_pair(rng, 1, 3),
            groups=groups,
            bias=rng.random() < 0.5,
            transpose=transpose,
            output_padding=rng.randint(0, 1) * transpose,
        )
        names = ["stride", "padding", "dilation", "groups", "bias", *["output_padding"] * transpose]
        layer = (torch.nn.ConvTranspose2d if transpose else torch.nn.Conv2d)(
            setup.channels, setup.filters, setup.size, **{n: getattr(setup, n) for n in names}
        )
        x = torch.zeros(1, setup.channels, *setup.extent)
        try:
            expected = tuple(layer(x)[0].permute(1, 2, 0).shape)
        except RuntimeError:
            expected = (0,)
        outcomes.append(expected if all(expected) else None)
        assert outcome(setup.output, CnnError) == outcomes[-1], setup
        assert setup.weight_shape == layer.weight.shape
        assert setup.params == sum(parameter.numel() for parameter in layer.parameters())
    assert 5 < outcomes.count(None) < 150


@pytest.mark.parametrize("ceil", [False, True])
def test_pooling_agrees_with_pytorch(torch, ceil):
    rng = random.Random(3)
    for _ in range(500):
        extent, size, stride = (random_pair(rng, 1, most) for most in (14, 6, 5))
        padding = tuple(rng.randint(0, side // 2) for side in size)
        try:
            pooled = torch.max_pool2d(torch.zeros(1, *extent), size, stride, padding, 1, ceil)
            expected = pooled.shape[1:]
        except RuntimeError:
            expected = None
        window = Window.over(extent, size, stride, padding, ceil=ceil)
        assert outcome(lambda w=window, e=extent: w.output(e), CnnError) == expected


def test_same_padding_depends_on_the_stride_alone():
    rng = random.Random(4)
    for _ in range(200):
        length, size, stride, dilation = (rng.randint(1, most) for most in (30, 7, 5, 3))
        setup = Setup(length, length, size=size, stride=stride, padding="same", dilation=dilation)
        assert setup.output()[0] == len(range(0, length, stride))
        assert setup._replace(transpose=True).output()[0] == length * stride


def test_solving_finds_what_trying_every_value_finds():
    rng = random.Random(5)
    kinds = set()
    for _ in range(400):
        unknown, transpose = rng.choice("hfsp"), rng.random() < 0.3
        setup = Setup(
            *[rng.randint(1, 16)] * 2,
            size=rng.randint(1, 5),
            stride=rng.randint(1, 4),
            padding=rng.choice([0, 1, 2, 6, "same", "full"]),
            dilation=rng.randint(1, 2),
            ceil=not transpose and rng.random() < 0.4,
            transpose=transpose,
        )
        wanted = rng.randint(1, 12)
        tried = range(unknown != "p", 100)
        expected = [v for v in tried if substitute(setup, unknown, v).lengths()[0] == wanted]
        try:
            values = solve(setup, unknown, (wanted,))
        except CnnError:
            values = range(0)
        assert [value for value in tried if value in values] == expected, (setup, unknown)
        kinds.add("endless" if values.stop == ENDLESS else min(len(values), 2))
    assert kinds == {0, 1, 2, "endless"}
