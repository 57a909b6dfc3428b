"""cnn shape on ONNX files that we cannot run."""

import json
import random

import onnx
import pytest

from cnn_cli.errors import CnnError
from cnn_cli.models.sources import open_network
from tests.models.onnx_helpers import graph

NODES = """a = Conv<strides=[2,2]>(x, w, b) e = Elu(a) n = BatchNormalization(e, b, b, b, b)
    s = Shape(n) k = Slice(s, zero, one) l = Concat<axis=0>(k, rest) f = Reshape(n, l)
    t = Transpose(m) y = Gemm(f, t)"""
ARRAYS = {"w": (4, 3, 3, 3), "b": (4,), "m": (5, 48), "zero": [0], "one": [1], "rest": [-1]}


def test_a_table_of_its_nodes(cnn):
    onnx.save(graph(NODES, "float[N,3,H,W]", **ARRAYS), "m.onnx")
    assert "Try --input" in cnn("shape", "m.onnx").err
    done = cnn("shape", "m.onnx", "--input", "9x7", "--json")
    assert (done.status, "Elu node 'e' is not supported" in done.err) == (0, True)
    assert [list(row.values()) for row in json.loads(done.out)["layers"]] == [
        ["conv1", [1, 4, 4, 3], 112, 48 * 27, None],
        ["elu1", [1, 4, 4, 3], 0, 0, None],
        ["batchnormalization1", [1, 4, 4, 3], 8, 0, None],
        ["reshape1", [1, 48], 0, 0, None],
        ["gemm1", [1, 5], 240, 240, None],
    ]
    assert "1x3x9x7" in cnn("shape", "m.onnx", "--input", "9x7").out


BRANCH = "g () => (float[1,2] r) { r = Relu(e) }"


@pytest.mark.parametrize(
    ("nodes", "source", "output"),
    [
        ("y = Gather(m, x)", "int64[N,7]", (1, 7, 48)),
        ("y = Relu(x)", "float[2,3,4,5,6]", (2, 3, 4, 5, 6)),
        ("y = Add(x, z)", "float[8,1] z, float[1,3]", (8, 3)),
        (
            f"e = Elu(x) y = If<then_branch={BRANCH}, else_branch={BRANCH}>(yes)",
            "float[1,2]",
            (1, 2),
        ),
    ],
)
def test_files_that_are_no_classifiers(nodes, source, output, tmp_path):
    onnx.save(graph(nodes, source, **ARRAYS, yes=True), path := tmp_path / "m.onnx")
    assert open_network(str(path), None, "--input", print).output.dimensions == output


def test_an_unknown_operator_needs_its_shape_stated(cnn):
    file = graph("a = com.example.Odd(x) y = Relu(a)")
    onnx.save(file, "m.onnx")
    assert "Odd node 'a': its shape cannot be inferred" in cnn("shape", "m.onnx").err
    file.graph.value_info.append(onnx.helper.make_tensor_value_info("a", 1, ["N", 11]))
    onnx.save(file, "m.onnx")
    assert "1x11" in cnn("shape", "m.onnx").out


@pytest.mark.parametrize(
    ("nodes", "source"),
    [
        ("k = ConstantOfShape(huge) y = Elu(k)", "float[1,2]"),
        ("y = ConstantOfShape(x)", "int64[4000000000]"),
        ("k = Cast<to=7>(x) y = Reshape(m, k)", "float[4000000000]"),
    ],
)
def test_a_small_file_cannot_ask_for_much(nodes, source, cnn):
    onnx.save(graph(nodes, source, **ARRAYS, huge=[10**6, 10**6]), "m.onnx")
    assert "memory" not in cnn("shape", "m.onnx").err


@pytest.mark.filterwarnings("ignore")
def test_damaged_files_give_a_table_or_an_error(tmp_path):
    whole, rng = graph(NODES, "float[1,3,9,7]", **ARRAYS).SerializeToString(), random.Random(0)
    # The nodes come first, and the weights after them.
    places, shown = [*range(400), *range(len(whole) - 150, len(whole))], 0
    for _ in range(300):
        data = bytearray(whole)
        data[rng.choice(places)] = rng.choice([0, 1, 2, 127, 255, rng.randrange(256)])
        (path := tmp_path / "m.onnx").write_bytes(data)
        try:
            shown += bool(open_network(str(path), None, "--input", lambda _: None))
        except CnnError:
            continue
    assert 0 < shown < 300
