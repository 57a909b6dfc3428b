"""ONNX's own cases for each operator that we accept: each gives its answer or is refused."""

import importlib
from contextlib import suppress
from itertools import islice

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case import node as official

from cnn_cli.errors import CnnError
from cnn_cli.graph.ops.losses import log_softmax
from cnn_cli.models.onnx.constants import FOLDED, fold
from cnn_cli.models.onnx.file import OnnxFile, OnnxNode, reading
from cnn_cli.models.onnx.nodes import STEPS
from cnn_cli.models.onnx.tracing import trace
from tests.models.onnx_helpers import graph, outputs

MODULES = {"BatchNormalization": "batch_normalization", "Range": "rangeop", "Erfc": ""}


@pytest.fixture(scope="module")
def cases():
    """Importing an operator's module makes its cases."""
    for kind in sorted({*STEPS, *FOLDED}):
        if name := MODULES.get(kind, kind.lower()):
            importlib.import_module(f"{official.__name__}.{name}")
    return [it for it in official._NodeTestCases if len(it.model.graph.node) == 1]


def arrays(values):
    return [numpy_helper.to_array(it) if isinstance(it, onnx.TensorProto) else it for it in values]


def named_inputs(case):
    pairs = zip(case.model.graph.input, arrays(case.data_sets[0][0]), strict=True)
    return {value.name: array for value, array in pairs}


def on_stored_arrays(case, path):
    (proto,), (y, *_) = case.model.graph.node, arrays(case.data_sets[0][1])
    named = named_inputs(case)
    if not isinstance(y, np.ndarray | np.generic):
        return
    onnx.save(case.model, path)
    with suppress(CnnError), reading(case.name):
        file = OnnxFile(path)
        stored = {
            name: file.array(numpy_helper.from_array(np.asarray(it))) for name, it in named.items()
        }
        result = fold(node := OnnxNode(proto, list(map(stored.get, proto.input)), file))
        if not node.untaken:
            assert (result.shape, result.dtype) == (y.shape, y.dtype), case.name
            yield result, y


def arrangements(x, y):
    """The cases have arrays of any rank, so each is tried as every value that a picture can become.

    Gives our input, the sides and order of axes that make `x` of it, and the output to expect.
    """
    same = list(range(x.ndim))
    yield x.reshape(1, -1), x.shape, same, y.reshape(1, -1)
    for axis in same * (x.ndim == y.ndim):
        moved, order = np.moveaxis(x, axis, -1), np.argsort([*np.delete(same, axis), axis])
        yield moved.reshape(-1, x.shape[axis]), moved.shape, order, np.moveaxis(y, axis, -1)
    if x.ndim == 3:
        yield x[:, None], x.shape, same, y
    if x.ndim == 4:
        last = x.transpose(0, 2, 3, 1)
        yield last, last.shape, [0, 3, 1, 2], np.moveaxis(y, 1, -1) if y.ndim == 4 else y


def on_the_picture(case, path):
    (proto,), (x, *_), (y, *_) = case.model.graph.node, *map(arrays, case.data_sets[0])
    if not isinstance(x, np.ndarray) or x.dtype != np.float32 or not x.size or not x.ndim:
        return
    # Our output always has its channels last, so a Transpose is seen only in a row of values.
    tried = islice(arrangements(x, y), 1 if proto.op_type == "Transpose" else None)
    for index, (ours, sides, order, expected) in enumerate(tried):
        # A leaky ReLU of slope 1 changes nothing, but gives every graph a layer.
        perm = [0, 2, 3, 1] if ours.ndim == 4 else [0, 1]
        front = f"""t1 = LeakyRelu<alpha=1.0>(picture) t2 = Transpose<perm={perm}>(t1)
            t3 = Reshape(t2, sides)
            {proto.input[0]} = Transpose<perm={list(map(int, order))}>(t3)"""
        shape = np.moveaxis(ours, -1, 1).shape
        stored = dict(list(named_inputs(case).items())[1:])
        opset = case.model.opset_import[0].version
        file = graph(
            front, f"float{list(shape)}", opset, sides=list(sides), row=[len(ours), -1], **stored
        )
        file.graph.input[0].name, file.graph.output[0].name = "picture", "end"
        is_alike = index and x.ndim == y.ndim
        last = (
            ("Identity", [proto.output[0]]) if is_alike else ("Reshape", [proto.output[0], "row"])
        )
        file.graph.node.extend([proto, onnx.helper.make_node(*last, ["end"])])
        onnx.save(file, path)
        with suppress(CnnError):
            traced = trace(OnnxFile(path))
            actual = outputs(traced, ours)
            if traced.has_softmax:
                actual = log_softmax(np, actual.reshape(len(ours), -1))
                actual = actual if proto.op_type == "LogSoftmax" else np.exp(actual)
            yield actual, expected


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("run", "kinds", "untested", "count"),
    [
        (on_stored_arrays, FOLDED, "", 214),
        # The first two have only cases that we refuse; the rest are read within a GELU or a norm.
        (on_the_picture, STEPS, "Concat Pad Erf Erfc Max Pow Reciprocal Sqrt", 187),
    ],
)
def test_official_cases(run, kinds, untested, count, cases, tmp_path):
    passed = {}
    for case in cases:
        kind = case.model.graph.node[0].op_type
        for actual, expected in run(case, tmp_path / "m.onnx") if kind in kinds else ():
            np.testing.assert_allclose(
                actual.reshape(expected.shape), expected, case.rtol, 1e-5, err_msg=case.name
            )
            passed[case.name] = kind
    assert set(kinds) - set(passed.values()) <= set(untested.split())
    assert len(passed) >= count
