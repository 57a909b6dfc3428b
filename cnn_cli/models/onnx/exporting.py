"""A model as an ONNX file: pixels in 0-1 go in, and probabilities come out."""

import math
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from cnn_cli import __version__
from cnn_cli.errors import CnnError
from cnn_cli.geometry import Window
from cnn_cli.models.model import Model
from cnn_cli.models.onnx.metadata import IMPLIED, entries
from cnn_cli.nn import ops
from cnn_cli.nn.network import Placed

OPSET, IR_VERSION = 17, 8
INPUT, OUTPUT = "pixels", "probabilities"
MAX_BYTES = 2_000_000_000


def to_onnx(model: Model) -> bytes:
    if sum(array.nbytes for array in model.weights.values()) > MAX_BYTES:
        raise CnnError("the model has over 2 GB of weights, more than an ONNX file holds")
    height, width, channels = model.network.input.shape
    real = onnx.TensorProto.FLOAT
    graph = _Writer(model).graph()
    graph.input.append(helper.make_tensor_value_info(INPUT, real, ["N", channels, height, width]))
    graph.output.append(helper.make_tensor_value_info(OUTPUT, real, ["N", len(model.labels)]))
    file = helper.make_model(
        graph,
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="cnn",
        producer_version=__version__,
    )
    helper.set_model_props(file, entries(model))
    return file.SerializeToString()


class _Writer:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.body = onnx.GraphProto(name="classifier")
        self.names: dict[ops.Tensor, str] = {}

    def graph(self) -> onnx.GraphProto:
        network, steps = self.model.network, self.model.preprocessing
        # Folding these into the first weights would give zero padding the wrong value.
        mean, std = np.array([steps.mean, steps.std], np.float32).reshape(2, 1, -1, 1, 1)
        centred = self.node("Sub", "centred", INPUT, mean)
        self.names[network.input] = self.node("Div", "normalised", centred, std)
        places = {placed.op.y: placed for placed in network.placed}
        for op in network.ops:
            if isinstance(op, ops.Fork):
                self.names[op.y] = self.names[op.other] = self.names[op.x]
            else:
                self.names[op.y] = self.layer(places[op.y])
        self.node("Softmax", OUTPUT, self.viewed(network.output, True, "logits"), axis=1)
        return self.body

    def node(self, kind: str, name: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        """Add a node whose output has its name. Arrays among the inputs are stored."""
        names = [
            each if isinstance(each, str) else self.store(f"{name}.{index}", each)
            for index, each in enumerate(inputs)
        ]
        self.body.node.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def store(self, name: str, array: np.ndarray) -> str:
        self.body.initializer.append(numpy_helper.from_array(array, name))
        return name

    def viewed(self, x: ops.Tensor, flat: bool, reader: str) -> str:
        """`x` as a vector, or as a map of one pixel."""
        if x.flat == flat:
            return self.names[x]
        if flat:
            return self.node("Flatten", reader + IMPLIED, self.names[x])
        return self.node("Reshape", reader + IMPLIED, self.names[x], np.array([0, -1, 1, 1], "i8"))

    def layer(self, placed: Placed) -> str:
        name, layer, op = placed
        x = self.names[op.x]
        stored = [self.store(it.name, self.model.weights[it.name]) for it in placed.parameters]
        match op:
            case ops.Convolve() if layer.kind == "dense":
                return self.node("Gemm", name, self.viewed(op.x, True, name), *stored, transB=1)
            case ops.Convolve(window=window):
                settings = _sliding(window) | {"dilations": window.dilation, "group": op.groups}
                return self.node("Conv", name, x, *stored, **settings)
            case ops.Pool() if layer.kind == "gap":
                return self.node("GlobalAveragePool", name, x)
            case ops.Pool():
                return self.pool(name, x, op)
            case ops.Activate(norm=ops.Norm(eps=eps)):
                return self.node("BatchNormalization", name, x, *stored, epsilon=float(eps))
            case ops.Activate(function=str(function)):
                return self.activation(name, x, function)
            case ops.Drop():
                return self.node("Dropout", name, x, _scalar(op.rate))
            case ops.Flatten():
                return self.node("Flatten", name, x)
            case ops.Add():
                return self.node("Add", name, x, self.viewed(op.other, op.x.flat, name))
        raise TypeError(f"no ONNX form for {op}")

    def pool(self, name: str, x: str, op: ops.Pool) -> str:
        """Rounding up is written as padding: at this opset, runtimes disagree on `ceil_mode`."""
        window = op.window
        top, left, bottom, right = _pads(window)
        below, beside = (
            max(axis.reach(count) - axis.before - length - axis.after, 0)
            for axis, count, length in zip(
                window, op.y.shape.extent, op.x.shape.extent, strict=True
            )
        )
        settings = _sliding(window) | {"pads": (top, left, bottom + below, right + beside)}
        if op.mode == "max":
            return self.node("MaxPool", name, x, **settings)
        counted = op.count_padding and any(window.padding)
        if counted and (below or beside):
            # The padding counts in the average, and the overhang beyond it does not.
            margins = np.array([0, 0, top, left, 0, 0, bottom, right], np.int64)
            x = self.node("Pad", f"{name}.padded", x, margins)
            settings["pads"], counted = (0, 0, below, beside), False
        return self.node("AveragePool", name, x, count_include_pad=int(counted), **settings)

    def activation(self, name: str, x: str, function: str) -> str:
        if function == "silu":
            return self.node("Mul", name, x, self.node("Sigmoid", f"{name}.gate", x))
        if function != "gelu":
            return self.node(function.capitalize(), name, x)
        # Gelu is a node only from opset 20. Runtimes recognise this form of it.
        gate = self.node("Div", f"{name}.scaled", x, _scalar(math.sqrt(2)))
        gate = self.node("Add", f"{name}.gate", self.node("Erf", f"{name}.erf", gate), _scalar(1))
        return self.node("Mul", name, self.node("Mul", f"{name}.doubled", x, gate), _scalar(0.5))


def _sliding(window: Window) -> dict[str, Any]:
    return {"kernel_shape": window.size, "strides": window.stride, "pads": _pads(window)}


def _pads(window: Window) -> tuple[int, int, int, int]:
    top, bottom, left, right = window.padding
    return top, left, bottom, right


def _scalar(value: float) -> np.ndarray:
    return np.array(value, np.float32)
