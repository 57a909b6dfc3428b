import onnx
import pytest
from onnx import helper

from cnn_cli.errors import CnnError
from cnn_cli.models.onnx import counting
from cnn_cli.models.onnx.file import OnnxFile


def inside(path, contents):
    """`contents` in nested fields, each given by its number."""
    for number in reversed(path):
        # onnx writes a length for us, after the one byte that says `raw_data`.
        framed = onnx.TensorProto(raw_data=contents).SerializeToString()[1:]
        contents = bytes([number << 3 | 2]) + framed
    return contents


@pytest.mark.parametrize(
    ("path", "unit", "words"),
    [
        ((7,), inside([1], b""), "10,000 nodes"),
        ((), inside([7, 1], b""), "parts"),
        ((7, 1, 5, 6), inside([1], b""), "10,000 nodes"),
        ((7,), inside([5], b""), "parts"),
        ((), inside([14], b""), "parts"),
        ((7, 1), inside([5], b""), "parts"),
        ((7, 1), inside([1], b""), "parts"),
        ((7, 5), b"\x08\x01", "parts"),
        ((7, 5, 1), b"\x01", "parts"),
        ((7, 1, 5, 8), b"\x01", "parts"),
    ],
    ids=str,
)
def test_millions_of_parts_are_refused_before_they_are_built(
    path, unit, words, tmp_path, monkeypatch
):
    monkeypatch.setattr(counting, "MAX_FIELDS", 30_000)
    onnx.load_model_from_string(inside(path, unit * 3))
    monkeypatch.delattr(onnx, "load_model_from_string")
    (file := tmp_path / "a.onnx").write_bytes(inside(path, unit * 2_000_000))
    with pytest.raises(CnnError, match=words):
        OnnxFile(file)


def test_the_limits_are_reached_and_values_are_not_parts(monkeypatch):
    monkeypatch.setattr(counting, "MAX_FIELDS", 50_000)
    kinds = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.INT64
    arrays = [helper.make_tensor("w", kind, [60_000], [1] * 60_000) for kind in kinds]
    nodes = [helper.make_node("Relu", ["x"], ["y"])] * counting.MAX_NODES
    model = helper.make_model(helper.make_graph(nodes, "g", [], [], arrays))
    counting.check_counts(model.SerializeToString())
    model.graph.node.add()
    with pytest.raises(CnnError, match="nodes"):
        counting.check_counts(model.SerializeToString())
