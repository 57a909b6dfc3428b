"""The model file: safetensors weights, and one metadata entry of JSON that says how to use them."""

import base64
import hashlib
import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from cnn_cli import __version__
from cnn_cli.errors import CnnError
from cnn_cli.graph.serialization import from_records, to_records
from cnn_cli.io.files.atomic import is_special, keep_numbered, write_whole
from cnn_cli.io.units import TrainingValues
from cnn_cli.models import format_1
from cnn_cli.models.model import Model, Preprocessing, check_model
from cnn_cli.tasks.task import task_from, task_record

FORMAT_VERSION = 2
"""docs/model-file.md says when to raise it, and what must go on working."""
MAX_HEADER_BYTES = 100_000_000
"""The same limit as the safetensors library has."""

# One key, because safetensors orders several at random and equal models should be equal files.
_KEY = "cnn"
_NOT_SAFETENSORS = "cut short, damaged or not a safetensors file"
_USE_OURS = "Use a model written by 'cnn train'."

DAMAGE = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError)
"""The errors that reading nonsense from a file can raise."""


def save_model(model: Model, path: str | Path) -> Path | None:
    """Write the model, and return where a file that was already at `path` is now kept."""
    path, steps = Path(path), model.preprocessing
    # safetensors stores an array's memory as it lies, which scrambles a transposed view.
    weights = {name: np.ascontiguousarray(array, "<f4") for name, array in model.weights.items()}
    record = {
        "format": FORMAT_VERSION,
        "written_by": f"cnn {__version__}",
        "graph": to_records(model.network),
        "input": list(model.network.input.shape),
        "labels": list(model.labels),
        "preprocessing": {
            "mean": list(map(float, steps.mean)),
            "std": list(map(float, steps.std)),
            "scale": float(steps.scale),
            "framing": steps.framing,
        },
        **history_of(model),
    }
    # Check that the model could be loaded again before writing it.
    _build(record, weights)
    metadata = _canonical({**record, "sha256": _checksum(record, weights)})
    kept = None

    def keep_earlier(_finished: Path) -> None:
        nonlocal kept
        if path.is_file():
            kept = keep_numbered(path)

    with write_whole(path, keep_earlier) as stream:
        stream.write(safetensors.numpy.save(weights, {_KEY: metadata}))
        stream.flush()
        if not is_special(path):
            os.fsync(stream.fileno())
    return kept


def history_of(model: Model) -> dict[str, Any]:
    """What it learned and from what, under the keys that a model file and an export share."""
    return {
        "task": task_record(model.task),
        "values": model.preprocessing.values._asdict(),
        "trained_on": model.trained_on,
        "seen": base64.b64encode(model.seen).decode(),
        "seen_count": model.seen_count,
        "signatures": base64.b64encode(model.signatures).decode(),
    }


def with_history(model: Model, record: dict[str, Any]) -> Model:
    """The reverse of `history_of`, but for the task."""
    steps = model.preprocessing
    stored = record["values"]
    numbers = {key: float(stored[key]) for key in TrainingValues._fields if key != "kind"}
    return replace(
        model,
        preprocessing=replace(steps, values=TrainingValues(kind=stored["kind"], **numbers)),
        trained_on=str(record["trained_on"]),
        seen=base64.b64decode(record["seen"]),
        seen_count=int(record["seen_count"]),
        signatures=base64.b64decode(record.get("signatures", "")),
    )


def load_model(path: str | Path) -> Model:
    """Read and verify a model file. Nothing in it is run."""
    path = Path(path)
    if not path.exists():
        raise CnnError(f"{path}: no such model file", "Run 'cnn train' to make one.")
    try:
        record = _read_record(path)
        check_format(record, FORMAT_VERSION, "model")
        with safe_open(path, "numpy") as file:
            names = file.keys()
            if any(file.get_slice(name).get_dtype() != "F32" for name in names):
                raise ValueError("its weights are not float32")
            weights = {name: file.get_tensor(name) for name in names}
        if record.pop("sha256") != _checksum(record, weights):
            raise ValueError("its checksum does not match its contents")
        return _build(format_1.upgrade_model(record), weights)
    except CnnError as error:
        raise CnnError(f"{path}: {error.message}", error.hint) from error
    except OSError as error:
        raise CnnError(f"{path}: {error.strerror or error}") from error
    except SafetensorError as error:
        raise CnnError(f"{path}: {_NOT_SAFETENSORS}", _USE_OURS) from error
    except DAMAGE as error:
        reason = error if type(error) is ValueError else "its metadata is unreadable"
        raise CnnError(f"{path}: damaged: {reason}", "Copy or train it again.") from error


def _read_record(path: Path) -> dict[str, Any]:
    """Read by hand, since safetensors would reject a later format's types before its number."""
    if is_special(path) and not path.is_dir():
        raise CnnError("a model cannot be read from a pipe or a device", "Save it as a file.")
    with path.open("rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        header = stream.read(length) if length <= MAX_HEADER_BYTES else b""
    if len(header) < length or not header.startswith(b"{"):
        raise CnnError(_NOT_SAFETENSORS, _USE_OURS)
    metadata = json.loads(header).get("__metadata__") or {}
    if _KEY not in metadata:
        raise CnnError(
            "a safetensors file from another program, with no architecture or labels", _USE_OURS
        )
    return json.loads(metadata[_KEY])


def check_format(record: dict[str, Any], newest: int, kind: str) -> None:
    """Call this first, since `format` is the only key that every version is sure to have."""
    version = record["format"]
    if type(version) is not int or version < 1:
        raise ValueError("its format is not a version number")
    if version > newest:
        raise CnnError(
            f"{kind} format {version} is newer than this cnn reads ({newest})", "Upgrade cnn."
        )


def _build(record: dict[str, Any], weights: dict[str, np.ndarray]) -> Model:
    """Keys that it does not know are ignored."""
    network = from_records(record["graph"], record["input"])
    task = task_from(record["task"], record["labels"])
    stored = record["preprocessing"]
    mean, std = (tuple(map(float, stored[key])) for key in ("mean", "std"))
    preprocessing = Preprocessing(mean, std, float(stored["scale"]), stored["framing"])
    model = with_history(Model(network, weights, task, preprocessing, ""), record)
    check_model(model)
    return model


def _canonical(record: dict[str, Any]) -> str:
    return json.dumps(record, sort_keys=True, separators=(",", ":"))


def _checksum(record: dict[str, Any], weights: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(_canonical(record).encode())
    for name, array in sorted(weights.items()):
        digest.update(name.encode())
        digest.update(array.data)
    return digest.hexdigest()
