"""Models to export, graphs to import, and both run beside ONNX Runtime."""

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

from cnn_cli.models.model import Model, Preprocessing
from cnn_cli.models.onnx_overrides import OnnxOverrides
from cnn_cli.models.sources import open_model
from cnn_cli.runtime.forward import ForwardPass, normalisation
from cnn_cli.runtime.weights import to_store
from cnn_cli.tasks.task import Classification
from tests.backends.cases import FLOAT64

LABELS = ("cat", 'a "b", c', "猫", "cat", "=1\n")


def model_of(case):
    channels = range(case.shape[2])
    mean, std = tuple(0.25 + c / 32 for c in channels), tuple(0.5 + c / 16 for c in channels)
    steps = Preprocessing(mean, std, 16.0, "crop")
    return Model(
        case.network, case.weights, Classification(LABELS), steps, "5 pictures", b"\1\2\3\4"
    )


def pixels_for(model, count=3):
    """NxCxHxW, in 0-1."""
    height, width, channels = model.network.input.shape
    return np.random.default_rng(0).random((count, channels, height, width), np.float32)


def probabilities(model, pixels, backend=FLOAT64):
    store = to_store(model.network, model.weights, backend)
    scaling = normalisation(model.preprocessing, backend, 1)
    images = np.ascontiguousarray(pixels.transpose(0, 2, 3, 1))
    return model.task.predictions(
        ForwardPass(images, model.network, store, backend, scaling, 2).outputs()
    )


def outputs(traced, images, backend=FLOAT64):
    """Before any last softmax, for images with their channels last."""
    images = np.array(images.reshape(-1, *traced.network.input.shape), np.float32, order="C")
    store = to_store(traced.network, traced.weights, backend)
    scaling = tuple(np.float32(traced.normalisation))
    return ForwardPass(images, traced.network, store, backend, scaling, 2).outputs()


def onnx_runtime(data, pixels):
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = runtime.InferenceSession(data, options)
    return session.run(None, {session.get_inputs()[0].name: pixels})[0]


def opened(path, **overrides):
    return open_model(str(path), lambda _: None, OnnxOverrides(**overrides))


def graph(nodes, source="float[N,3,7,6]", opset=18, **arrays):
    """From `x` to `y`, in ONNX's text form. A tuple stands for random weights of that shape."""
    heading = f'<ir_version: 8, opset_import: ["": {opset}]>'
    file = onnx.parser.parse_model(f"{heading} g ({source} x) => (float[N,K] y) {{ {nodes} }}")
    rng = np.random.default_rng(0)
    for name, value in arrays.items():
        array = rng.uniform(-1, 1, value) if isinstance(value, tuple) else np.array(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        file.graph.initializer.append(numpy_helper.from_array(array, name))
    return file
