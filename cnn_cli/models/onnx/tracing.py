"""An ONNX file, node by node, as one of our networks."""

import re
from typing import Any, NamedTuple

import numpy as np
import onnx

from cnn_cli.errors import CnnError, UsageError
from cnn_cli.geometry import format_shape
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.ops.linear import Flatten
from cnn_cli.graph.tensors import Shape, Tensor
from cnn_cli.models.onnx.constants import FOLDED, fold
from cnn_cli.models.onnx.file import (
    REAL_TYPES,
    OnnxFile,
    OnnxNode,
    UnsupportedError,
    is_standard,
    place_of,
    reading,
)
from cnn_cli.models.onnx.nodes import STEPS, check_size
from cnn_cli.models.onnx.steps import Scale, Step, absorb, as_op, in_order, merge_scales, without


class Traced(NamedTuple):
    """The graph is `normalisation`, then `network`, then perhaps a softmax or its logarithm."""

    normalisation: Scale
    network: Graph
    weights: dict[str, np.ndarray]
    has_softmax: bool
    takes_pictures: bool


def trace(file: OnnxFile, size: tuple[int, ...] | None = None, option: str = "--size") -> Traced:
    """`size` is the input's, as the user gave it with `option`."""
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
    has_softmax = last.action == "Softmax"
    end = absorb(without(end, lambda step: step in unwanted or (has_softmax and step is last)))
    takes_pictures = len(start.shape) == 4 or size is not None
    return Traced(normalisation, *_assemble(end, shape), has_softmax, takes_pictures)


def _assemble(end: Step, shape: Shape) -> tuple[Graph, dict[str, np.ndarray]]:
    source, *steps = in_order(end)
    if not steps:
        raise UnsupportedError("it has no layers")
    network, weights = Graph(Tensor(shape)), {}
    tensors = {source: network.input}
    for step in steps:
        op, arrays = as_op(step)
        # Nested blocks are not numbered in running order, so an export's own names are kept.
        is_named = len(step.inputs) > 1 and re.fullmatch(rf"{op.layer_name}\d{{1,9}}", step.name)
        inputs = [tensors[x] for x in step.inputs]
        tensors[step] = network.add(op, *inputs, name=step.name if is_named else "")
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


def _input(file: OnnxFile, size: tuple[int, ...] | None, option: str) -> tuple[Step, Shape]:
    """The first step, and the size of a picture."""
    tensor = file.input.type.tensor_type
    if tensor.elem_type not in REAL_TYPES:
        name = onnx.TensorProto.DataType.Name(tensor.elem_type).lower()
        raise UnsupportedError(f"its input is {name}, not floating point")
    declared = tensor.shape.dim if tensor.HasField("shape") else [None] * 4
    if len(declared) not in (2, 4):
        raise UnsupportedError(f"its input has {len(declared)} dimensions, not those of NxCxHxW")
    # One picture at a time gives the meaning of a graph that takes any number.
    batch, *sides = (max(side.dim_value, 0) if side else 0 for side in declared)
    batch = batch or 1
    if len(sides) == 1:
        shape = Shape(*(*size, 1)[:3]) if size else Shape(1, 1, sides[0])
        check_size(shape)
        if shape.size != sides[0]:
            raise UsageError(f"it takes {sides[0]:,} values, and {option} gives {shape.size:,}")
        start = Step((), (batch, shape.channels, *shape.extent))
        return Step((start,), (batch, shape.size), Flatten() if size else None), shape
    fixed, given = (sides[1], sides[2], sides[0]), (*(size or ()), 0, 0, 0)[:3]
    shown = "x".join(str(side or "?") for side in fixed)
    if any(ours and theirs and ours != theirs for ours, theirs in zip(given, fixed, strict=True)):
        raise UsageError(f"its input is {shown}, which {option} cannot change")
    shape = Shape(*map(max, fixed, given))
    if not all(shape):
        example = Shape(*(side or usual for side, usual in zip(fixed, (224, 224, 3), strict=True)))
        raise UsageError(f"its input's size is left open ({shown})", f"Try {option} {example}.")
    check_size(shape)
    return Step((), (batch, shape.channels, *shape.extent)), shape


class _Tracer:
    def __init__(self, file: OnnxFile, start: Step) -> None:
        self.file = file
        self.values: dict[str, Any] = {"": None, file.input.name: start}

    def run(self, protos: list[onnx.NodeProto]) -> Step:
        for proto in protos:
            with reading(place_of(proto)):
                node = OnnxNode(proto, list(map(self.value, proto.input)), self.file)
                if proto.output[0] in self.values:
                    raise ValueError("its output's name is taken")
                self.values[proto.output[0]] = self.evaluate(node)
                if node.untaken:
                    name = str(next(iter(node.untaken)))[:40]
                    raise UnsupportedError(f"its attribute '{name}' is not supported")
            extra = UnsupportedError(f"only the first output of {node.place} is supported")
            self.values.update({name: extra for name in proto.output[1:] if name})
        if not isinstance(end := self.value(self.file.output), Step):
            raise UnsupportedError("its output does not depend on its input")
        return end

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
            return np.array(node.inputs[0].shape, np.int64)[node.take("start") : node.take("end")]
        if node.kind == "CastLike" and isinstance(node.inputs[1], Step):
            node.inputs[1] = np.zeros(0, np.float32)
        computed = any(isinstance(each, Step) for each in node.inputs)
        if node.kind not in (STEPS if computed else FOLDED):
            what = "the picture's values" if computed else "stored arrays"
            raise UnsupportedError(f"not supported on {what}")
        return STEPS[node.kind](node) if computed else fold(node)
