"""Random rearrangements between layers are refused, or mean what they do in ONNX Runtime."""

import math
import random

import numpy as np
import onnx

from cnn_cli.errors import CnnError
from cnn_cli.models.onnx.file import OnnxFile
from cnn_cli.models.onnx.tracing import trace
from tests.models.onnx_helpers import graph, onnx_runtime, outputs

GRAPHS = 600


def random_sides(rng, size):
    sides = []
    for _ in range(rng.randint(1, 3)):
        sides.append(rng.choice([n for n in range(1, size + 1) if size % n == 0]))
        size //= sides[-1]
    return [*sides, size]


def random_node(rng, shapes):
    """Its text, with `k` for the one array that it stores; that array; and its output's shape."""
    x, shape = list(shapes.items())[-1]
    axis, rank = rng.randrange(len(shape)), len(shape)
    side, other = shape[axis], rng.choice([it for it in shapes if len(shapes[it]) == rank])

    def with_side(length, at=axis):
        return [length if index == at else it for index, it in enumerate(shape)]

    order, picked = rng.sample(range(rank), rank), rng.sample(range(side), rng.randint(1, side))
    kept = rng.randrange(rank)
    sides = [*shape[:kept], *random_sides(rng, math.prod(shape[kept:]))]
    axes = rng.sample(range(rank), rng.randint(1, min(rank, 2)))
    reduced = [1 if at in axes else it for at, it in enumerate(shape)]
    along = tuple(side if at == axis else 1 for at in range(rank))
    choices = [
        (f"Transpose<perm={order}>({x})", 0, [shape[at] for at in order]),
        (f"Reshape({x}, k)", sides, sides),
        (f"Gather<axis={axis}>({x}, k)", picked, with_side(len(picked))),
        (f"{rng.choice(['Add', 'Mul'])}({x}, k)", along, shape),
        (f"Reduce{rng.choice(['Mean', 'Max'])}({x}, k)", axes, reduced),
        (f"MatMul({x}, k)", (shape[-1], 2), with_side(2, rank - 1)),
        (f"LayerNormalization<epsilon=0.1>({x}, k)", (shape[-1],), shape),
        (f"Tanh({x})", 0, shape),
    ]
    if all(a == b or 1 in (a, b) for a, b in zip(shape, shapes[other], strict=True)):
        joined = list(map(max, shape, shapes[other]))
        choices.append((f"{rng.choice(['Add', 'Mul'])}({x}, {other})", 0, joined))
    if with_side(shapes[other][axis]) == shapes[other]:
        longer = with_side(side + shapes[other][axis])
        choices.append((f"Concat<axis={axis}>({x}, {other})", 0, longer))
    if rank == 4:
        choices.append((f"Conv<pads=[1,0,0,0]>({x}, k)", (2, shape[1], 2, 1), with_side(2, 1)))
    return rng.choice(choices)


def test_random_graphs(tmp_path):
    compared = 0
    for seed in range(GRAPHS):
        rng, nodes, arrays = random.Random(seed), ["v0 = Conv(x, first)"], {}
        source = [rng.choice([1, 2]), *(rng.choice([1, 2, 2, 3, 4]) for _ in range(3))]
        shapes = {"v0": source}
        for index in range(1, rng.randint(3, 6)):
            text, arrays[f"k{index}"], shapes[f"v{index}"] = random_node(rng, shapes)
            nodes.append(f"v{index} = {text.replace('k)', f'k{index})')}")
        if math.prod(shapes[f"v{index}"]) % source[0]:
            continue
        nodes += [f"y = Reshape(v{index}, rows)"]
        text = " ".join(nodes)
        first = source[1], source[1], 1, 1
        file = graph(text, f"float{source}", first=first, rows=[source[0], -1], **arrays)
        onnx.save(file, tmp_path / "m.onnx")
        try:
            traced = trace(OnnxFile(tmp_path / "m.onnx"))
        except CnnError:
            continue
        pixels = np.random.default_rng(seed).standard_normal(source, np.float32)
        expected = onnx_runtime(file.SerializeToString(), pixels)
        actual = outputs(traced, pixels.transpose(0, 2, 3, 1))
        if traced.network.output.shape.pixels == 1:
            np.testing.assert_allclose(
                actual.reshape(len(pixels), -1), expected, 1e-4, 1e-4, err_msg=text
            )
            compared += 1
    assert compared > GRAPHS / 8
