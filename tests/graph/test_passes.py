import random
from itertools import combinations

import pytest

from cnn_cli.graph.ops.pooling import AvgPool
from cnn_cli.graph.passes.fusion import NormActivatePool, fuse, is_normed
from cnn_cli.graph.passes.gradients import differentiate
from cnn_cli.graph.passes.lifetimes import Lifetime, lay_out, lifetimes
from tests.backends.cases import CASES, Case, Crossing


def kinds(node):
    if not isinstance(op := node.op, NormActivatePool):
        return op.kind
    return "+".join(part.kind for part in (op.norm, op.activation, op.pool) if part)


@pytest.mark.parametrize(
    ("arch", "training", "expected"),
    [
        ("conv(4,3), bn, relu, maxpool(2), dense", True, "conv bn+relu+maxpool dense"),
        ("maxpool(2), tanh, bn, dense", True, "tanh+maxpool bn dense"),
        ("bn, gelu, maxpool(2), dense", True, "bn+gelu maxpool dense"),
        ("relu, relu, maxpool(2), maxpool(2), dense", True, "relu relu+maxpool maxpool dense"),
        ("bn, res(relu), dense", True, "bn relu add dense"),
        ("flatten, relu, dropout, dense", True, "relu dropout dense"),
        ("flatten, bn, dense", True, "flatten bn dense"),
        ("flatten, res(tanh), dense", True, "flatten tanh add dense"),
        ("relu, dropout, maxpool(2), gap", False, "relu+maxpool avgpool"),
        ("dropout", False, ""),
    ],
)
def test_fusion(arch, training, expected):
    assert " ".join(map(kinds, fuse(Case(arch).network, training).nodes)) == expected


@pytest.mark.parametrize("case", CASES, ids=str)
def test_fusion_keeps_the_parameters_and_the_output(case):
    graph = case.network
    fused = fuse(graph, training=True)
    assert (fused.parameters, fused.output.shape) == (graph.parameters, graph.output.shape)


def test_fusion_keeps_the_numbers_that_dropout_draws_from():
    fused = fuse(Case("bn, relu, gap, dropout, dense").network, training=True)
    assert [(it.name, it.number) for it in fused.nodes[1:3]] == [("gap1", 2), ("dropout1", 3)]
    assert fused.nodes[1].op == AvgPool((7, 5))


def test_a_bias_cancels_only_if_the_norm_alone_reads_it():
    fused = fuse(Case("conv(3,1), bn, conv(3,1), res(bn), conv(3,1), relu").network, True)
    normed = [is_normed(fused, node) for node in fused.nodes if kinds(node) == "conv"]
    assert normed == [True, False, False]


def test_only_what_a_parameter_affects_has_a_gradient():
    graph = Case("maxpool(2), res(conv(3,1)), relu, dense").network
    steps = differentiate(graph).steps
    assert [step.node.name for step in steps] == ["dense1", "relu1", "res1", "conv1"]
    assert [[dx is not None for dx in step.dxs] for step in steps[2:]] == [[True, False], [False]]
    assert steps[2].dxs[0] is steps[2].dy is steps[3].dy
    assert graph.input in differentiate(graph, of_input=True).gradients


@pytest.mark.parametrize("case", [Crossing(), Case("conv(3,1), res(res(res(bn))), dense")], ids=str)
def test_each_gradient_is_the_sum_over_all_paths(case):
    """With every op taken as a sum of its inputs, a gradient counts the paths to the output."""
    graph = case.network
    order = differentiate(graph, of_input=True)
    counts = {order.gradients[graph.output]: 1}
    for step in order.steps:
        counts |= dict.fromkeys(step.dxs, counts[step.dy])
        for node in step.sums:
            counts[node.output] = sum(counts[x] for x in node.inputs)

    def paths(tensor):
        return sum(paths(node.output) for node in graph.readers[tensor]) or 1

    assert paths(graph.input) > 3
    assert {it: counts[order.gradients[it]] for it in graph.readers} == {
        it: paths(it) for it in graph.readers
    }


def test_a_tensor_lives_until_its_last_reader():
    graph = Case("relu, res(tanh, gelu), dense").network
    assert list(lifetimes(graph).values()) == [(-1, 0), (0, 3), (1, 2), (2, 3), (3, 4), (4, 5)]


def test_a_chain_needs_the_room_of_two_buffers():
    lives = lifetimes(Case("relu, " * 20).network)
    assert lay_out({tensor: (10, life) for tensor, life in lives.items()})[1] == 20


@pytest.mark.parametrize("seed", range(20))
def test_buffers_in_use_together_never_overlap(seed):
    rng = random.Random(seed)
    times = [sorted(rng.choices(range(30), k=2)) for _ in range(40)]
    buffers = {key: (rng.randint(1, 9), Lifetime(*it)) for key, it in enumerate(times)}
    starts, total = lay_out(buffers)
    cells = {key: set(range(starts[key], starts[key] + it[0])) for key, it in buffers.items()}
    for one, other in combinations(buffers, 2):
        together = max(times[one][0], times[other][0]) <= min(times[one][1], times[other][1])
        assert not (together and cells[one] & cells[other])
    assert max(map(max, cells.values())) + 1 == total < sum(size for size, _ in buffers.values())
