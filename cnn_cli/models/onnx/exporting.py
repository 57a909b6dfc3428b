"""A model as an ONNX file: pixels in 0-1 go in, and the task's predictions come out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from cnn_cli import __version__
from cnn_cli.errors import CnnError
from cnn_cli.graph.graph import Node
from cnn_cli.graph.ops import Op
from cnn_cli.graph.tensors import Tensor
from cnn_cli.models.model import Model
from cnn_cli.models.onnx.metadata import IMPLIED, entries

OPSET, IR_VERSION = 17, 8
INPUT = "pixels"
MAX_BYTES = 2_000_000_000


def to_onnx(model: Model) -> bytes:
    if sum(array.nbytes for array in model.weights.values()) > MAX_BYTES:
        raise CnnError("the model has over 2 GB of weights, more than an ONNX file holds")
    height, width, channels = model.network.input.shape
    real = onnx.TensorProto.FLOAT
    graph = _Writer(model).graph
    graph.input.append(helper.make_tensor_value_info(INPUT, real, ["N", channels, height, width]))
    name, labels = model.task.output_name, len(model.labels)
    graph.output.append(helper.make_tensor_value_info(name, real, ["N", labels]))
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
    """Takes each node in turn, and is the OnnxWriter of its op."""

    def __init__(self, model: Model) -> None:
        self.graph, self._weights = onnx.GraphProto(name="classifier"), model.weights
        network, steps = model.network, model.preprocessing
        # Folding these into the first weights would give zero padding the wrong value.
        mean, std = np.array([steps.mean, steps.std], np.float32).reshape(2, 1, -1, 1, 1)
        centred = self._add("Sub", "centred", INPUT, mean)
        self._names = {network.input: self._add("Div", "normalised", centred, std)}
        self._write(network.nodes)
        self._node = Node(model.task.output_name, Op(), (network.output,), network.output)
        model.task.to_onnx(self)

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self._node.inputs

    def input(self, index: int = 0, flat: bool | None = None) -> str:
        x, part = self.inputs[index], f"{index}{IMPLIED}"
        if flat in (None, x.flat):
            return self._names[x]
        if flat:
            return self.node("Flatten", self._names[x], part=part)
        return self.node("Reshape", self._names[x], [0, -1, 1, 1], part=part)

    def parameters(self) -> list[str]:
        return [self._store(it.name, self._weights[it.name]) for it in self._node.parameters]

    def parts(self) -> str:
        return self._write(self._node.parts)

    def _write(self, nodes: Sequence[Node]) -> str:
        for node in nodes:
            self._node = node
            self._names[node.output] = node.op.to_onnx(self)
        return self._names[nodes[-1].output]

    def node(self, type: str, *inputs: Any, part: str = "", **attributes: Any) -> str:
        return self._add(type, self._node.name + f".{part}" * bool(part), *inputs, **attributes)

    def _add(self, type: str, name: str, *inputs: Any, **attributes: Any) -> str:
        names = [
            each if isinstance(each, str) else self._store(f"{name}.{index}", each)
            for index, each in enumerate(inputs)
        ]
        self.graph.node.append(helper.make_node(type, names, [name], name, **attributes))
        return name

    def _store(self, name: str, values: Any) -> str:
        array = np.asarray(values, np.int64 if isinstance(values, list) else np.float32)
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name
