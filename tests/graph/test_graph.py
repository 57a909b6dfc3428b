import json

import pytest

from cnn_cli.errors import CnnError
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.ops.activations import Relu
from cnn_cli.graph.ops.branches import Add
from cnn_cli.graph.ops.linear import Conv
from cnn_cli.graph.serialization import from_records, to_records
from cnn_cli.graph.tensors import Shape, Tensor
from tests.backends.cases import CASES, Case, Crossing

NESTED = Case("conv(4,1), res(relu, res(conv(4,1)), skip=[bn]), tanh, gap, dense")


def names_of(graph, tensors):
    names = {graph.input: "input"} | {node.output: node.name for node in graph.nodes}
    return [names[tensor] for tensor in tensors]


def test_cuts_are_the_tensors_that_no_branch_goes_around():
    graph = NESTED.network
    assert names_of(graph, graph.cuts()) == ["input", "conv1", "res1", "tanh1", "gap1", "dense1"]
    graph = Crossing().network
    assert names_of(graph, graph.cuts()) == ["input", "conv1", "res3", "dense1"]


def test_a_split_keeps_every_node_under_its_name():
    graph = NESTED.network
    for cut in graph.cuts():
        front, back = graph.split(cut)
        assert (front.output, back.input, back.output) == (cut, cut, graph.output)
        assert front.nodes + back.nodes == graph.nodes


def test_a_graph_is_rebuilt_for_another_input_or_without_a_node():
    graph = NESTED.network
    larger = graph.rebuilt({graph.nodes[1]: None}, Tensor(Shape(9, 11, 3)))
    assert [node.name for node in larger.nodes][:3] == ["conv1", "conv2", "res2"]
    assert larger.nodes[2].output.shape == (9, 11, 4)
    assert larger.parameters == graph.parameters
    larger.add(Relu(), larger.output)
    larger.add(Add(), larger.output, larger.output)
    assert [node.name for node in larger.nodes][-2:] == ["relu1", "res3"]


def test_an_op_that_does_not_fit_is_named():
    graph = Graph(Tensor(Shape(4, 4, 3)))
    with pytest.raises(CnnError, match="res1 gets 2x2x3: its layers give 2x2x3"):
        graph.add(Add(), graph.add(Conv(3, 3), graph.input), graph.input)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_records_come_back_through_json(case):
    graph = case.network
    back = from_records(json.loads(json.dumps(to_records(graph))), list(case.shape))
    assert [(it.name, it.op, it.output.shape, it.parameters) for it in back.nodes] == [
        (it.name, it.op, it.output.shape, it.parameters) for it in graph.nodes
    ]


@pytest.mark.parametrize(
    ("index", "change", "error", "words"),
    [
        (0, {"name": "../conv1"}, ValueError, "name is impossible"),
        (1, {"name": "conv1"}, ValueError, "two layers"),
        (0, {"op": "softplus"}, CnnError, "kind of layer that this cnn lacks"),
        (0, {"inputs": ["relu1"]}, KeyError, "relu1"),
        (1, {"inputs": ["conv1", "conv1"]}, ValueError, "number of inputs"),
        (0, {"settings": {"filters": 4, "size": 0}}, ValueError, "size must be"),
        (0, {"settings": {"filters": 4, "size": 9}}, ValueError, "larger than its"),
        (-1, {"settings": {"units": None}}, ValueError, "no units"),
        (-1, {"inputs": ["conv1"]}, ValueError, "one output"),
    ],
)
def test_impossible_records_are_refused(index, change, error, words):
    records = to_records(NESTED.network)
    records[index] |= change
    with pytest.raises(error, match=words):
        from_records(records, [7, 5, 3])
