"""An ONNX file opened within limits: its nodes, stored arrays, input and output."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from cnn_cli.errors import CnnError
from cnn_cli.models.file import DAMAGE
from cnn_cli.models.onnx.counting import check_counts
from cnn_cli.models.onnx.metadata import check_version

MAX_BYTES = 2**31
MAX_STORED = 500_000_000

REAL_TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)

_STANDARD = ("", "ai.onnx")
# Numbers that the nodes may make or copy: this many, and a few for each that the file stores.
_ALLOWANCE, _PER_STORED = 20_000_000, 8


class UnsupportedError(CnnError):
    """Good ONNX, perhaps, but not what our layers compute."""

    def __init__(self, message: str, hint: str = "") -> None:
        usual = "Only networks of cnn's own layers are read; use ONNX Runtime."
        super().__init__(message, hint or usual)


@contextmanager
def reading(place: str) -> Iterator[None]:
    """Name `place` in errors."""
    try:
        with np.errstate(all="ignore"):
            yield
    except CnnError as error:
        error.message = f"{place}: {error.message}"
        raise
    except DAMAGE as error:
        reason = f": {str(error)[:120]}" if type(error) is ValueError else ""
        raise CnnError(f"{place}: damaged{reason}", "Copy or export it again.") from error


class OnnxNode:
    """A node with its inputs' values. An attribute that nobody takes was not understood."""

    def __init__(self, proto: onnx.NodeProto, inputs: list[Any], file: "OnnxFile") -> None:
        self.kind, self.name, self.place = proto.op_type, proto.name, place_of(proto)
        self.inputs, self.file = inputs, file
        self.outputs = sum(map(bool, proto.output))
        self.untaken = {each.name: helper.get_attribute_value(each) for each in proto.attribute}

    def take(self, name: str, default: Any = None) -> Any:
        value = self.untaken.pop(name, default)
        value = value.decode() if isinstance(value, bytes) else value
        if default is not None and type(value) is not type(default):
            raise ValueError(f"{name} has the wrong type")
        return value

    def switch(self, name: str, default: bool = False) -> bool:
        """Runtimes disagree on what any value but 0 and 1 means."""
        if (value := self.take(name, int(default))) not in (0, 1):
            raise ValueError(f"{name} is neither 0 nor 1")
        return bool(value)

    def require(self, name: str, wanted: Any) -> None:
        """Take an attribute for which only the default, `wanted`, is supported."""
        if (value := self.take(name, wanted)) != wanted:
            raise UnsupportedError(f"{name}={str(value)[:40]} is not supported")

    def constant(self, index: int, default: Any = None) -> Any:
        """An input that must not depend on the picture."""
        value = self.inputs[index] if index < len(self.inputs) else None
        if value is not None and not isinstance(value, np.ndarray):
            raise UnsupportedError(
                f"input {index + 1} must be stored, not computed from the picture"
            )
        return default if value is None else value

    def integers(self, name: str, index: int, default: list[int] | None = None) -> Any:
        """A list that is an attribute in early opsets, and an input in later ones."""
        given = self.constant(index, self.take(name, default))
        if given is not None and np.size(given) > 8:
            raise ValueError(f"{name} is too long")
        return None if given is None else [int(each) for each in np.ravel(given)]


def place_of(proto: onnx.NodeProto) -> str:
    domain = "" if proto.domain in _STANDARD else f"{proto.domain[:40]}."
    name = proto.name or "".join(map(str, proto.output[:1]))
    return f"{domain}{proto.op_type[:40]} node '{name[-60:]}'"


def names_read_by(proto: onnx.NodeProto) -> set[str]:
    """Its inputs, and those of any nodes inside it, as in an If."""
    inner = (names_read_by(node) for it in proto.attribute for node in it.g.node)
    return set(filter(None, proto.input)).union(*inner)


def room_for(shape: Iterable[int]) -> int:
    """An array's size, but with empty sides as 1: NumPy still steps through the others."""
    return math.prod(side or 1 for side in shape)


def is_standard(proto: onnx.NodeProto) -> bool:
    return proto.domain in _STANDARD


class OnnxFile:
    def __init__(self, path: Path) -> None:
        file = _load(path)
        self._path, self.body = path, file.graph
        self._stored, self._spent = 0, 0
        self._bytes_read: Counter[tuple[int, int]] = Counter()
        """Of each data file, by its device and number."""
        self.metadata = {entry.key: entry.value for entry in file.metadata_props}
        check_version(self.metadata)
        self.opset = next(it.version for it in file.opset_import if it.domain in _STANDARD)
        self.opsets = list(file.opset_import)
        self.initializers = {tensor.name: tensor for tensor in file.graph.initializer}
        if file.graph.sparse_initializer:
            raise UnsupportedError("sparse weights are not supported")
        self.inputs = [it for it in file.graph.input if it.name not in self.initializers]

    def nodes(self) -> list[onnx.NodeProto]:
        """Those that an output depends on, in running order."""
        wanted, needed = {it.name for it in self.body.output}, []
        for node in reversed(self.body.node):
            if wanted.intersection(node.output):
                wanted.update(names_read_by(node))
                needed.append(node)
        return needed[::-1]

    def data_files(self) -> set[Path]:
        """The files beside it that hold its weights."""
        constants = (it.t for node in self.body.node for it in node.attribute)
        tensors = (*self.initializers.values(), *constants)
        entries = (entry for it in tensors for entry in it.external_data)
        return {self._path.parent / entry.value for entry in entries if entry.key == "location"}

    def array(self, tensor: TensorProto) -> np.ndarray:
        if len(tensor.dims) > 8 or min(tensor.dims, default=0) < 0:
            raise ValueError("an array's shape is impossible")
        if self._stored + room_for(tensor.dims) > MAX_STORED:
            raise CnnError(f"the file stores more than {MAX_STORED:,} numbers")
        if (kind := helper.tensor_dtype_to_np_dtype(tensor.data_type)).kind not in "biuf":
            raise UnsupportedError(f"arrays of {kind} are not supported")
        if tensor.data_location == TensorProto.EXTERNAL:
            return self._external(tensor, math.prod(tensor.dims) * kind.itemsize)
        self._stored += math.prod(tensor.dims)
        return numpy_helper.to_array(tensor)

    def _external(self, tensor: TensorProto, length: int) -> np.ndarray:
        entries = {it.key: it.value for it in tensor.external_data}
        if int(entries.get("length", length)) != length:
            raise ValueError("an array's length does not fit its shape")
        # Without a length, onnx would read to the end of the data file, however long.
        location, bounded = entries["location"], TensorProto()
        bounded.CopyFrom(tensor)
        del bounded.external_data[:]
        wanted = {"location": location, "offset": entries.get("offset", 0), "length": length}
        for key, value in wanted.items():
            bounded.external_data.add(key=key, value=str(value))
        try:
            # onnx refuses data outside this folder, and links that could lead there.
            array = numpy_helper.to_array(bounded, str(self._path.absolute().parent))
            status = (self._path.parent / location).stat()
        except (onnx.checker.ValidationError, OSError, RuntimeError) as error:
            raise CnnError(
                f"its weights are in '{location[:100]}', which is not a plain file in its folder",
                "Copy that file there; links are not followed.",
            ) from error
        self._bytes_read[file := (status.st_dev, status.st_ino)] += length
        # Many arrays may name the same bytes, which are then copies and no longer stored.
        if self._bytes_read[file] > status.st_size:
            self.spend(array.size)
        else:
            self._stored += array.size
        return array

    def spend(self, numbers: int) -> None:
        """Call before making an array, so that a small file cannot ask for all the memory."""
        self._spent += abs(numbers)
        if self._spent > _ALLOWANCE + _PER_STORED * self._stored:
            raise CnnError("it builds arrays far larger than those that the file stores")


def _load(path: Path) -> onnx.ModelProto:
    broken = CnnError("cut short, damaged or not an ONNX file", "Copy or export it again.")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CnnError("larger than the 2 GiB that an ONNX file can be")
        if not path.is_file():
            raise CnnError("not a plain file")
        check_counts(data := path.read_bytes())
        file = onnx.load_model_from_string(data)
    except OSError as error:
        raise CnnError(str(error.strerror or error)) from error
    except DecodeError as error:
        raise broken from error
    if not file.HasField("graph") or not any(it.domain in _STANDARD for it in file.opset_import):
        raise broken
    return file
