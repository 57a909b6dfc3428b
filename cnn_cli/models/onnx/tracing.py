"""An ONNX file, node by node, as one of our networks."""

import re
from typing import Any, NamedTuple

import numpy as np
import onnx

from cnn_cli.errors import CnnError
from cnn_cli.geometry import format_shape
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.ops.linear import Flatten
from cnn_cli.graph.ops.resampling import Select
from cnn_cli.graph.ops.settings import check_settings
from cnn_cli.graph.tensors import Shape, Tensor
from cnn_cli.models.onnx.constants import FOLDED, fold, shape_of
from cnn_cli.models.onnx.file import (
    REAL_TYPES,
    OnnxFile,
    OnnxNode,
    UnsupportedError,
    is_standard,
    place_of,
    reading,
)
from cnn_cli.models.onnx.inputs import has_channels_last, input_shape
from cnn_cli.models.onnx.layouts import Value
from cnn_cli.models.onnx.nodes import STEPS
from cnn_cli.models.onnx.rewriting import absorb, as_op, in_order, merge_scales, without
from cnn_cli.models.onnx.steps import Scale, Step, check_size

OLDEST_OPSET, NEWEST_OPSET = 6, 29
"""The versions of ONNX's operators whose meaning has been checked against ours."""


class Traced(NamedTuple):
    """The graph is `normalisation`, then `network`, then perhaps a softmax or its logarithm."""

    normalisation: Scale
    network: Graph
    weights: dict[str, np.ndarray]
    has_softmax: bool
    takes_pictures: bool


def trace(file: OnnxFile, size: tuple[int, ...] | None = None, option: str = "--size") -> Traced:
    """`size` is the input's, as the user gave it with `option`."""
    _check_ends(file)
    protos = file.nodes()
    _check_kinds(protos)
    start, shape = _input(file, size, option)
    end = merge_scales(_Tracer(file, start).run(protos))
    source, *steps = in_order(end)
    normalisation, unwanted = Scale(np.ones(shape.channels), np.zeros(shape.channels)), []
    first, *other_readers = [step for step in steps if source in step.inputs] or [source]
    if not other_readers and isinstance(first.action, Scale) and (first.action.gain > 0).all():
        normalisation, unwanted = first.action, [first]
    last = next((step for step in reversed(steps) if step.action != Flatten()), source)
    has_softmax = last.action in ("Softmax", "LogSoftmax") and last.size.pixels == 1
    end = absorb(without(end, lambda step: step in unwanted or (has_softmax and step is last)))
    takes_pictures = len(start.shape) > 2 or size is not None
    return Traced(normalisation, *_assemble(end, shape), has_softmax, takes_pictures)


def _assemble(end: Step, shape: Shape) -> tuple[Graph, dict[str, np.ndarray]]:
    source, *steps = in_order(end)
    if not steps:
        raise UnsupportedError("it has no layers")
    network, weights = Graph(Tensor(shape)), {}
    tensors = {source: network.input}
    for step in steps:
        with reading(step.place):
            op, arrays = as_op(step)
            if isinstance(op, Select):
                check_settings(op)
        # Nested blocks are not numbered in running order, so an export's own names are kept.
        is_named = len(step.inputs) > 1 and re.fullmatch(rf"{op.layer_name}\d{{1,9}}", step.name)
        name = network.new_name("scale") if isinstance(step.action, Scale) else ""
        inputs = [tensors[x] for x in step.inputs]
        tensors[step] = network.add(op, *inputs, name=step.name if is_named else name)
        for (name, wanted, _), array in zip(network.nodes[-1].parameters, arrays, strict=True):
            if array.shape != wanted:
                raise ValueError(
                    f"{name} is {format_shape(array.shape)}, not {format_shape(wanted)}"
                )
            weights[name] = np.ascontiguousarray(array, np.float32)
    return network, weights


def _check_kinds(protos: list[onnx.NodeProto]) -> None:
    """Name all the unknown kinds at once, to save finding them one export at a time."""
    known = {*STEPS, *FOLDED, "Shape"}
    unknown = [it for it in protos if it.op_type not in known or not is_standard(it)]
    if unknown:
        others = sorted({str(it.op_type)[:40] for it in unknown[1:]} - {unknown[0].op_type})
        also = f", nor are {', '.join(others[:8])} nodes" if others else ""
        raise UnsupportedError(f"{place_of(unknown[0])} is not supported{also}")


def _check_ends(file: OnnxFile) -> None:
    if not OLDEST_OPSET <= file.opset <= NEWEST_OPSET:
        raise UnsupportedError(
            f"opset {file.opset} is not supported",
            f"Export it at an opset from {OLDEST_OPSET} to {NEWEST_OPSET}.",
        )
    for side, values in ("inputs", file.inputs), ("outputs", file.body.output):
        if len(values) != 1:
            raise UnsupportedError(f"it has {len(values)} {side}, and a classifier has one")
    if (kind := file.inputs[0].type.tensor_type.elem_type) not in REAL_TYPES:
        name = onnx.TensorProto.DataType.Name(kind).lower()
        raise UnsupportedError(f"its input is {name}, not floating point")


def _input(file: OnnxFile, size: tuple[int, ...] | None, option: str) -> tuple[Value, Shape]:
    """The graph's input, and the size of a picture."""
    sides, shape = input_shape(file, size, option)
    check_size(shape)
    node = OnnxNode(onnx.NodeProto(), [], file)
    picture = Step((), (sides[0], shape.channels, *shape.extent))
    if len(sides) == 2:
        return Value.of(node, Step((picture,), sides, Flatten() if size else None)), shape
    x = Value.of(node, picture)
    is_last = len(sides) == 4 and has_channels_last(file)
    return x.transposed((0, 2, 3, 1)) if is_last else x.reshaped(sides), shape


class _Tracer:
    def __init__(self, file: OnnxFile, start: Value) -> None:
        self.file = file
        self.values: dict[str, Any] = {"": None, file.inputs[0].name: start}

    def run(self, protos: list[onnx.NodeProto]) -> Step:
        for proto in protos:
            with reading(place_of(proto)):
                node = OnnxNode(proto, list(map(self.value, proto.input)), self.file)
                node.inputs = [
                    it.read_by(node) if isinstance(it, Value) else it for it in node.inputs
                ]
                results = self.evaluate(node)
                if node.untaken:
                    name = str(next(iter(node.untaken)))[:40]
                    raise UnsupportedError(f"its attribute '{name}' is not supported")
                extra = UnsupportedError(f"only the first output of {node.place} is supported")
                given = iter(results if isinstance(results, list) else [results])
                for name in proto.output:
                    if name and name in self.values:
                        raise ValueError("its output's name is taken")
                    self.values |= {name: next(given, extra), "": None}
        if not isinstance(end := self.value(self.file.body.output[0].name), Value):
            raise UnsupportedError("its output does not depend on its input")
        with reading(end.node.place):
            is_vector = end.step.size.pixels == 1
            end = end.reshaped((end.batch, -1) if is_vector else (*end.shape, 1))
            return end.whole(1 if is_vector else end.channel_axis)

    def value(self, name: str) -> Any:
        if name not in self.values:
            if name not in self.file.initializers:
                raise ValueError(f"nothing gives '{name[:60]}'")
            self.values[name] = self.file.array(self.file.initializers[name])
        if isinstance(value := self.values[name], CnnError):
            raise value
        return value

    def evaluate(self, node: OnnxNode) -> Any:
        if node.kind == "Shape":
            return shape_of(node, node.inputs[0].shape)
        if node.kind == "CastLike" and isinstance(node.inputs[1], Value):
            node.inputs[1] = np.zeros(0, np.float32)
        computed = any(isinstance(each, Value) for each in node.inputs)
        if node.kind not in (STEPS if computed else FOLDED):
            what = "the picture's values" if computed else "stored arrays"
            raise UnsupportedError(f"not supported on {what}")
        return STEPS[node.kind](node) if computed else fold(node)
