"""The nodes of a file that we cannot run, with the shapes that ONNX infers, for `cnn shape`."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from cnn_cli.errors import CnnError
from cnn_cli.graph.graph import Graph, Node
from cnn_cli.graph.ops import Op
from cnn_cli.graph.tensors import Parameter, Shape, Tensor
from cnn_cli.models.onnx.constants import FOLDED, fold, shape_of
from cnn_cli.models.onnx.file import (
    OnnxFile,
    OnnxNode,
    is_standard,
    names_read_by,
    place_of,
    reading,
)
from cnn_cli.models.onnx.inputs import input_shape

_MOST_AXES, _LONGEST_LIST = 16, 1000
"""Stored arrays longer than that are weights, and are not read: no shape depends on them."""
_NOT_WEIGHTS = {"BatchNormalization": 3, "Clip": 1, "Dropout": 1, "Pad": 1, "Resize": 1}
"""The first of the inputs that are settings or statistics."""
_UNKNOWN_FIELD = 0, 0


@dataclass(frozen=True, eq=False)
class _AnyRank(Tensor):
    shape: Shape
    sides: tuple[int, ...] = ()

    @property
    def dimensions(self) -> tuple[int, ...]:
        return self.sides or (1,)


@dataclass(frozen=True)
class _Foreign(Op):
    products: int

    def macs(self, x: Tensor, y: Tensor) -> int:
        return self.products


def outline(file: OnnxFile, size: tuple[int, ...] | None, option: str) -> Graph:
    """A node for each that depends on an input. It is for showing, and cannot be run."""
    shapes = _Shapes(file)
    for index, each in enumerate(file.inputs):
        sides = _sides(each.type, open_side=0) or (1,)
        if index == 0 and (size or 0 in sides[1:]):
            sides = input_shape(file, size, option)[0]
        kind = each.type.tensor_type.elem_type
        shapes.add(each.name, helper.make_tensor_type_proto(kind, [sides[0] or 1, *sides[1:]]))
    network = Graph(_tensor(shapes.sides[file.inputs[0].name]))
    computed, nodes = {it.name for it in file.inputs}, []
    for proto in file.nodes():
        with reading(place_of(proto)):
            shapes.infer(proto)
        if proto.op_type == "Shape" or computed.isdisjoint(names_read_by(proto)):
            continue
        computed.update(filter(None, proto.output))
        weights = tuple(
            Parameter(name, shapes.sides[name], "weight")
            for name in proto.input[: _NOT_WEIGHTS.get(proto.op_type)]
            if name and name not in computed and shapes.is_weight(name)
        )
        name = network.new_name(re.sub(r"[^a-z0-9]", "", proto.op_type.lower())[:40])
        op, y = _Foreign(_macs(proto, shapes.sides)), _tensor(shapes.sides[proto.output[0]])
        nodes.append(Node(name, op, (network.input,), y, weights))
    return Graph(network.input, nodes)


def _tensor(sides: tuple[int, ...]) -> Tensor:
    return _AnyRank(Shape(1, 1, math.prod(sides)), field=_UNKNOWN_FIELD, sides=sides)


def _sides(kind: onnx.TypeProto, open_side: int = -1) -> tuple[int, ...] | None:
    tensor = kind.tensor_type
    sides = tuple(it.dim_value if it.dim_value > 0 else open_side for it in tensor.shape.dim)
    return sides if tensor.HasField("shape") and -1 not in sides else None


def _macs(proto: onnx.NodeProto, sides: dict[str, tuple[int, ...]]) -> int:
    x, *rest = (sides.get(name, ()) for name in (*proto.input, "", "", "", ""))
    outputs = math.prod(sides[proto.output[0]])
    match proto.op_type:
        case "Conv" | "ConvInteger" | "QLinearConv":
            return outputs * math.prod(rest[2 * (proto.op_type == "QLinearConv")][1:])
        case "ConvTranspose":
            return math.prod(x) * math.prod(rest[0][1:])
        case "MatMul" | "MatMulInteger" | "QLinearMatMul":
            return outputs * x[-1]
        case "Gemm":
            return math.prod(x) * sides[proto.output[0]][-1]
    return 0


class _Shapes:
    """ONNX's own inference, a node at a time, so that our limits hold for what it works out."""

    def __init__(self, file: OnnxFile) -> None:
        self.sides: dict[str, tuple[int, ...]] = {}
        self._file, self._types = file, dict[str, onnx.TypeProto]()
        self._arrays: dict[str, Any] = {"": None}
        self._stated = {it.name: it.type for it in (*file.body.value_info, *file.body.output)}
        for name, tensor in file.initializers.items():
            self.add(name, helper.make_tensor_type_proto(tensor.data_type, tensor.dims))
            if math.prod(tensor.dims) <= _LONGEST_LIST:
                with suppress(CnnError):
                    self._arrays[name] = file.array(tensor)

    def add(self, name: str, kind: onnx.TypeProto | None) -> None:
        if kind and len(kind.tensor_type.shape.dim) <= _MOST_AXES:
            self._types[name] = kind
            sides = tuple(it.dim_value for it in kind.tensor_type.shape.dim)
            if _sides(kind) is not None or name in self._arrays:
                self.sides[name] = sides

    def is_weight(self, name: str) -> bool:
        """Single numbers and lists of integers are taken for settings."""
        is_list = self._types[name].tensor_type.elem_type == onnx.TensorProto.INT64
        return math.prod(self.sides.get(name, ())) > 1 and not is_list

    def infer(self, proto: onnx.NodeProto) -> None:
        if (array := self._folded(proto)) is not None:
            self._arrays[proto.output[0]] = array
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            return self.add(proto.output[0], helper.make_tensor_type_proto(kind, array.shape))
        inferred = self._inferred(proto)
        for name in proto.output:
            self.add(name, inferred.get(name))
            if name not in self.sides and name in self._stated:
                # As at the input, an open batch is one picture.
                for side in self._stated[name].tensor_type.shape.dim[:1]:
                    side.dim_value = side.dim_value or 1
                self.add(name, self._stated[name])
        if proto.output[0] not in self.sides:
            raise CnnError("its shape cannot be inferred")

    def _folded(self, proto: onnx.NodeProto) -> np.ndarray | None:
        node = OnnxNode(proto, list(map(self._arrays.get, proto.input)), self._file)
        if proto.op_type == "Shape":
            return shape_of(node, self.sides[proto.input[0]])
        if proto.op_type in FOLDED and all(name in self._arrays for name in proto.input):
            with suppress(CnnError):
                return fold(node)
        return None

    def _inferred(self, proto: onnx.NodeProto) -> dict[str, onnx.TypeProto]:
        types = {name: self._types[name] for name in names_read_by(proto) if name in self._types}
        # ONNX would make a shape with as many axes as such a list is long.
        lists = [self.sides.get(it, ()) for it in types if not self.is_weight(it)]
        if any(len(it) == 1 and it[0] > _LONGEST_LIST for it in lists) and (
            proto.op_type in ("Reshape", "Expand", "ConstantOfShape")
        ):
            return {}
        known = {name: self._arrays[name] for name in types if name in self._arrays}
        data = {
            name: numpy_helper.from_array(array)
            for name, array in known.items()
            if array.size <= _LONGEST_LIST
        }
        domain = "" if is_standard(proto) else proto.domain
        version = next((it.version for it in self._file.opsets if it.domain == proto.domain), 1)
        try:
            schema = onnx.defs.get_schema(proto.op_type, version, domain)
            return onnx.shape_inference.infer_node_outputs(
                schema, proto, types, data, opset_imports=self._file.opsets
            )
        except (
            onnx.defs.SchemaError,
            onnx.checker.ValidationError,
            onnx.shape_inference.InferenceError,
        ):
            return {}
