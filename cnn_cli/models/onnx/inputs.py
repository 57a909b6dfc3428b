"""How the picture goes into an ONNX graph."""

import re

from cnn_cli.errors import CnnError, UsageError
from cnn_cli.geometry import MAX_SIZE
from cnn_cli.graph.tensors import Shape
from cnn_cli.models.onnx.file import OnnxFile, UnsupportedError
from cnn_cli.models.onnx.metadata import is_ours


def input_shape(
    file: OnnxFile, size: tuple[int, ...] | None, option: str
) -> tuple[tuple[int, ...], Shape]:
    """The input's sides, and a picture's. `size` is what the user gave with `option`."""
    tensor = file.inputs[0].type.tensor_type
    declared = tensor.shape.dim if tensor.HasField("shape") else [None] * 4
    if len(declared) not in (2, 3, 4):
        raise UnsupportedError(f"its input has {len(declared)} dimensions, not those of NxCxHxW")
    # One picture at a time gives the meaning of a graph that takes any number.
    batch, *sides = (max(side.dim_value, 0) if side else 0 for side in declared)
    if (batch := batch or 1) > MAX_SIZE:
        raise CnnError(f"its batch is past the limit of {MAX_SIZE:,}")
    if len(sides) == 1:
        shape = Shape(*(*size, 1)[:3]) if size else Shape(1, 1, sides[0])
        if shape.size != sides[0]:
            raise UsageError(f"it takes {sides[0]:,} values, and {option} gives {shape.size:,}")
        return (batch, *sides), shape
    is_last = len(sides) == 2 or has_channels_last(file)
    fixed = (*sides, 1)[:3] if is_last else (*sides[1:], sides[0])
    given = (*(size or ()), 0, 0, 0)[:3]
    shown = "x".join(str(side or "?") for side in fixed)
    if any(ours and theirs and ours != theirs for ours, theirs in zip(given, fixed, strict=True)):
        raise UsageError(f"its input is {shown}, which {option} cannot change")
    shape = Shape(*map(max, fixed, given))
    if not all(shape):
        example = Shape(*(side or usual for side, usual in zip(fixed, (224, 224, 3), strict=True)))
        raise UsageError(f"its input's size is left open ({shown})", f"Try {option} {example}.")
    return (batch, *(shape[: len(sides)] if is_last else (shape.channels, *shape.extent))), shape


def has_channels_last(file: OnnxFile) -> bool:
    """By the first node that shows it, or else by which side is short enough to be colours."""
    reached = {file.inputs[0].name}
    for proto in file.nodes():
        if proto.op_type == "Shape" or reached.isdisjoint(proto.input):
            continue
        if proto.op_type in ("Reshape", "Flatten"):
            break
        if proto.op_type == "Transpose":
            return [list(it.ints) for it in proto.attribute] == [[0, 3, 1, 2]]
        if re.search("Conv|Pool|BatchNorm", proto.op_type):
            return False
        reached.update(proto.output)
    few = [0 < side.dim_value <= 4 for side in file.inputs[0].type.tensor_type.shape.dim]
    return few[1:] == [False, False, True] and not is_ours(file.metadata)
