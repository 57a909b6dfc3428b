"""Small networks at awkward sizes."""

import random
from dataclasses import dataclass

from cnn_cli.errors import CnnError
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.ops.activations import ACTIVATIONS, Tanh
from cnn_cli.graph.ops.branches import Add
from cnn_cli.graph.ops.linear import Conv, Dense
from cnn_cli.graph.ops.normalization import BatchNorm
from cnn_cli.graph.tensors import Shape, Tensor
from cnn_cli.runtime.check_cases import CLASSES, FLOAT64, PLAIN_SGD, Case, between, differences

__all__ = ["CLASSES", "FLOAT64", "PLAIN_SGD", "Case", "between"]


def assert_close(actual, expected, tolerance):
    if not isinstance(expected, dict):
        actual, expected = {"values": actual}, {"values": expected}
    assert actual.keys() == expected.keys()
    for name, error in differences(actual, expected).items():
        assert error <= tolerance, f"{name} is off by {error:.2e}"


@dataclass(frozen=True)
class Crossing(Case):
    """Branches that cross, which --arch cannot write, and a tensor that is added to itself."""

    arch: str = "crossing branches"

    @property
    def network(self):
        graph = Graph(Tensor(Shape(*self.shape)))
        x = graph.add(Conv(5, 1), graph.input)
        inner = graph.add(Conv(5, 3, pad=1), x)
        left = graph.add(Add(), graph.add(BatchNorm(), inner), x)
        right = graph.add(Tanh(), graph.add(Add(), inner, inner))
        graph.add(Dense(CLASSES), graph.add(Add(), left, right))
        return graph


def random_case(seed):
    rng = random.Random(seed)
    while True:
        layers = []
        for _ in range(rng.randint(1, 3)):
            filters, size = (
                rng.choice([1, 3, 8, 15, 16, 17, 33, 47, 70]),
                rng.choice([1, 2, 3, 3, 5]),
            )
            option = rng.choice(["", "", "", ",stride=2", ",dilation=2", ",bias=False"])
            layers.append(f"conv({filters},{size},pad={rng.choice([0, 1, 'same'])}{option})")
            extras = [
                "bn",
                rng.choice(ACTIVATIONS[:5]),
                rng.choice(["maxpool(2)", "avgpool(2)", "maxpool(3,2,1)"]),
            ]
            layers += rng.sample(extras, rng.randint(0, 3))
        arch = ", ".join([*layers, rng.choice(["tanh, gap", "flatten"]), "dense"])
        shape = rng.randint(6, 19), rng.randint(6, 19), rng.choice([1, 3, 17])
        case = Case(arch, shape, rng.choice([4, 7, 9]))
        try:
            assert case.network
        except CnnError:
            continue
        return case


LAYER_CASES = [
    Case("dense", (1, 1, 1), batch=1),
    Case("conv(1,1), dense", (1, 1, 1), batch=1),
    Case("conv(7,3), dense", (13, 11, 1)),
    Case("bn, relu, conv(4,3), dense"),
    Case("maxpool(2), tanh, res(relu), dense"),
    Case("res(conv(3,3,pad=1)), dense"),
    Case("conv(5,1), gap"),
    Crossing(),
    *(between(f"conv({n},3,pad=1)", n) for n in (1, 3, 5, 7, 9, 15, 16, 17)),
    *(between(f"conv({n + 2},3,pad=1)", n, (8, 11)) for n in (31, 33, 79)),
    between("conv(48,3)", 32, (10, 10), batch=19),
    between("conv(33,5,pad=2)", 31, (11, 8)),
    between("conv(33,7,pad=3)", 47, (9, 8)),
    between("conv(48,3,pad=2,dilation=2)", 47, (15, 16), batch=3),
    between("conv(9,3,stride=2,pad=same)", extent=(8, 6)),
    between("conv(9,(2,3),stride=(3,1),pad=(0,2,1,0),dilation=(2,1),bias=False)"),
    between("conv(19,1,stride=2)"),
    between("conv(37,3,stride=2,pad=2,dilation=2)", 1),
    between("conv(33,(1,2))", 2),
    between("conv(3,7,pad=full)"),
    between("conv(17,3,pad=1,groups=17)"),
    between("conv(17,3,stride=2,dilation=2,pad=2,groups=17)"),
    between("conv(34,2,groups=17)"),
    between("conv(9,3,groups=3)", 15),
    between("conv(64,3,pad=1,groups=2)", 32),
    between("conv(40,1,groups=5)", 120),
    *(between(name) for name in ACTIVATIONS),
    *(between(f"bn, {name}, maxpool(2)") for name in ACTIVATIONS),
    between("maxpool(2), relu", extent=(6, 4)),
    between("maxpool(3,stride=2,pad=1)"),
    between("maxpool(2,ceil=True)"),
    between("maxpool((1,2),stride=3)"),
    between("bn, maxpool(3,stride=1)"),
    between("avgpool(2)"),
    between("avgpool(3,stride=2,pad=1)"),
    between("avgpool(3,stride=2,pad=1,ceil=True,count_pad=True)", extent=(6, 8)),
    between("tanh, gap"),
    between("bn(eps=0.1)", 15),
    between("relu, bn, tanh, sigmoid", 1),
    between("flatten, tanh, dense(31), bn, relu"),
    between("flatten, bn, tanh"),
    between("flatten, res(dense(105), tanh)", 3),
    between("res(conv(17,3,pad=1), bn, relu)"),
    between("res(conv(9,3,stride=2,pad=1), res(tanh), skip=[conv(9,1,stride=2), bn]), relu"),
    between("concat([conv(5,3,pad=1), bn, relu], [], [maxpool(3,1,1), conv(33,1)]), bn, tanh"),
    between("concat([], []), concat([tanh]), concat([concat([], [conv(1,1)])], [conv(16,1)])", 16),
    between("gap, concat([flatten], [], [dense(3)]), tanh", 3),
    Case("concat([], [conv(2,1)]), gap"),
    between("bn, gate(gap, conv(5,1), relu, conv(17,1), sigmoid), conv(3,1)"),
    between("gate(conv(33,3,pad=1), tanh), gate(dense(33), tanh)", 33, (3, 2)),
    between("flatten, gate(dense(6))", 1, (3, 2)),
    Case("gate(gap, conv(3,1)), gate(tanh), dense"),
    Case("gate(tanh), res(gate(gap), skip=[conv(3,1)]), dense"),
    between("scale, leakyrelu(0.3), scale, relu6, scale, hardswish, gmp"),
    between("ln, tanh, conv(33,1), ln(eps=0.1), flatten, ln, scale", 5, (3, 2)),
    Case("ln, scale, dense"),
    between("convt(19,3)", extent=(3, 4)),
    between("convt(5,2,stride=2), bn, tanh", 33, (3, 2)),
    between("convt(18,(3,4),stride=(2,3),pad=(1,2),output_pad=1)", 3, (4, 3)),
    Case("convt(2,1,stride=3,output_pad=2), dense", (2, 3, 3)),
    between("upsample(2), tanh, upsample(3,bilinear)", extent=(2, 3)),
    between("upsample(2,bilinear)", 3, (1, 1)),
    between("select((16,0,3,2)), tanh, concat([select((1,))], [select((3,2,1,0))])"),
    between("attention(1)", 5, (1, 1)),
    between("res(ln, attention(3), scale)", 21, (3, 2)),
    between("attention(2)", 64, (9, 4), batch=3),
    between("tokens, attention(2), token_pool", 6, (2, 3)),
    between("tokens, tanh, token_pool(mean)", extent=(3, 1)),
    Case("tokens, repeat(2, res(ln, attention(1))), token_pool(both), ln, dense", (2, 2, 3)),
]
RANDOM_CASES = [random_case(seed) for seed in range(25)]
DROPOUT_CASES = [between("dropout(0.3)"), between("flatten, dropout(0.5), relu, dropout(0.25)")]
CASES = LAYER_CASES + RANDOM_CASES
