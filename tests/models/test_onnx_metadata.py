"""What other programs' ONNX files say of their labels and input, checked with ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import cnn_cli
from cnn_cli.io.units import PixelRange
from cnn_cli.models.onnx_overrides import read_labels
from tests.models.onnx_helpers import graph, onnx_runtime, opened, pixels_for, probabilities

TAIL = "f = Flatten(m) s = Gemm<transB=1>(f, w) y = Softmax(s)"
GRAPHS = {
    "conv": (f"c = Conv<pads=[1,1,1,1]>(x, k) m = GlobalAveragePool(c) {TAIL}", (3, 3, 3, 3)),
    "depthwise": (f"c = Conv<group=3>(x, k) m = GlobalAveragePool(c) {TAIL}", (3, 1, 3, 3)),
    "normalised": (f"c = Sub(x, k) m = GlobalAveragePool(c) {TAIL}", (1, 3, 1, 1)),
}


def saved(tmp_path, metadata, kind="conv", source="float[N,3,7,6]"):
    nodes, kernel = GRAPHS[kind]
    file = graph(nodes, source, k=kernel, w=np.array([[1, -2, 3], [2, 1, -1]]) / 50)
    onnx.helper.set_model_props(file, metadata)
    onnx.save(file, tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.mark.parametrize(
    "metadata",
    [
        {"id2label": '{"1": "blue", "0": "red"}'},
        {"classes": '["red", "blue"]'},
        {"class_names": "['red', 'blue']", "classes": "2"},
    ],
)
def test_classes_under_other_keys(metadata, tmp_path):
    assert opened(saved(tmp_path, metadata)).labels == ("red", "blue")


@pytest.mark.parametrize("kind", GRAPHS)
@pytest.mark.parametrize(
    ("layout", "nominal", "options", "prepare"),
    [
        ("Bgr8", "NominalRange_0_255", {}, lambda x: x[:, ::-1] * 255),
        ("BGR8", "normalized_1_1", {}, lambda x: x[:, ::-1] * 2 - 1),
        ("Bgr8", "NominalRange_0_255", {"bgr": False, "pixel_range": PixelRange(0, 1)}, np.copy),
        ("Rgb8", "Normalized_0_1", {"pixel_range": PixelRange(0, 4095)}, np.copy),
        ("Rgb8", "", {"pixel_range": PixelRange(-1, 1)}, lambda x: x * 2 - 1),
        ("Rgb8", "NominalRange_0_255", {"mean": (0.5,)}, lambda x: x - 0.5),
        (
            "",
            "NominalRange_0_255",
            {"bgr": True, "mean": (104, 117, 123)},
            lambda x: x[:, ::-1] * 255 - np.float32([104, 117, 123])[:, None, None],
        ),
    ],
)
def test_the_graph_gets_the_pixels_that_it_asks_for(
    tmp_path, kind, layout, nominal, options, prepare
):
    metadata = {"Image.BitmapPixelFormat": layout, "Image.NominalPixelRange": nominal}
    model = opened(path := saved(tmp_path, metadata, kind), **options)
    pixels = pixels_for(model) * np.float32([1, 0.5, 0.1])[:, None, None]
    expected = onnx_runtime(path.read_bytes(), np.ascontiguousarray(prepare(pixels)))
    np.testing.assert_allclose(probabilities(model, pixels), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        ("{1: 'red', 0: \"it's\"}", ("it's", "red")),
        ('["blue", "red"]', ("blue", "red")),
        ("{0: 'one'}", ("0", "1")),
        ("{0: 'blue', 2: 'red'}", ("0", "1")),
        ("[open('ran', 'w').name, 'red']", ("0", "1")),
        ("[" * 10_000, ("0", "1")),
    ],
    ids=range(6),
)
def test_ultralytics_names_are_parsed_and_never_run(tmp_path, monkeypatch, names, labels):
    monkeypatch.chdir(tmp_path)
    path = saved(tmp_path, {"names": names, "imgsz": "[9, 5]"}, source="float[N,3,H,W]")
    assert (opened(path).labels, opened(path).network.input.shape) == (labels, (9, 5, 3))
    assert opened(path, labels=("a", "b")).labels == ("a", "b")
    assert not Path("ran").exists()


@pytest.mark.parametrize("text", ["a b,c,", "a b;c", "a b\tc\r\n", "a\xa0b\nc"])
def test_a_labels_file_as_a_spreadsheet_saves_it(tmp_path, text):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    assert read_labels(str(tmp_path / "labels.csv")) == ("a b", "c")


def test_python_and_export_take_the_channel_order(cnn, tmp_path):
    path = saved(tmp_path, {"Image.BitmapPixelFormat": "Bgr8"})
    assert cnn("export", path, "--rgb", "-o", "red.onnx").status == 0
    blue, red = (cnn_cli.load(path, bgr=it).model.weights["conv1.weight"] for it in (True, False))
    np.testing.assert_array_equal(blue[:, ::-1], red)
    np.testing.assert_array_equal(opened("red.onnx").weights["conv1.weight"], red)
