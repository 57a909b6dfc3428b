"""The model file: safetensors weights, and one metadata entry of JSON that says how to use them."""

import base64
import hashlib
import json
import math
import os
import shutil
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from cnn_cli.errors import CnnError
from cnn_cli.formats.atomic import write_whole
from cnn_cli.nn.grammar import describe, parse
from cnn_cli.nn.network import Network
from cnn_cli.nn.ops import Shape

FORMAT_VERSION = 1
FRAMINGS = ("resize", "crop", "digit")

# One key, because safetensors orders several at random and equal models should be equal files.
_KEY = "cnn"
_FINGERPRINT = "<u4"


@dataclass(frozen=True)
class Preprocessing:
    mean: tuple[float, ...]
    std: tuple[float, ...]
    """One of each a channel, for pixels in 0-1."""
    scale: float
    """What the stored training pixels were divided by to reach 0-1."""
    framing: str
    """How a picture is fitted to the input: one of FRAMINGS."""


@dataclass(frozen=True)
class Model:
    network: Network
    weights: dict[str, np.ndarray]
    """Float32, with the names and shapes of the network's parameters."""
    labels: tuple[str, ...]
    preprocessing: Preprocessing
    trained_on: str
    seen: bytes = b""
    """The fingerprints of the pictures that it trained on."""

    @property
    def seen_digests(self) -> np.ndarray:
        return np.frombuffer(self.seen, _FINGERPRINT)

    def has_seen(self, digests: np.ndarray) -> np.ndarray:
        return np.isin(digests.astype(_FINGERPRINT), self.seen_digests)


def fingerprints(digests: np.ndarray) -> bytes:
    """Half of each digest: 100,000 of them match one new picture in 40,000 by chance."""
    return np.unique(digests.astype(_FINGERPRINT)).tobytes()


def save_model(model: Model, path: str | Path) -> Path | None:
    """Write the model, and return where a file that was already at `path` is now kept."""
    path = Path(path)
    check_model(model)
    # safetensors stores an array's memory as it lies, which scrambles a transposed view.
    weights = {name: np.ascontiguousarray(array, "<f4") for name, array in model.weights.items()}
    record = {
        "format": FORMAT_VERSION,
        "architecture": describe(model.network.layers),
        "input": model.network.input.shape,
        "labels": model.labels,
        "preprocessing": asdict(model.preprocessing),
        "trained_on": model.trained_on,
        "seen": base64.b64encode(model.seen).decode(),
    }
    metadata = _canonical({**record, "sha256": _checksum(record, weights)})
    kept = None

    def keep_earlier(finished: Path) -> None:
        nonlocal kept
        with finished.open("rb") as stream:
            os.fsync(stream.fileno())
        if path.is_file():
            kept = keep_numbered(path)

    with write_whole(path, keep_earlier) as stream:
        stream.write(safetensors.numpy.save(weights, {_KEY: metadata}))
    return kept


def load_model(path: str | Path) -> Model:
    """Read and verify a model file. Nothing in it is run."""
    path = Path(path)
    if not path.exists():
        raise CnnError(f"{path}: no such model file", "Run 'cnn train' to make one.")
    try:
        # safetensors words the system's errors badly, so meet them here first.
        path.open("rb").close()
        with safe_open(path, "numpy") as file:
            record = _read_record(path, file.metadata() or {})
            names = file.keys()
            return _build(record, {name: file.get_tensor(name) for name in names})
    except OSError as error:
        raise CnnError(f"{path}: {error.strerror or error}") from error
    except SafetensorError as error:
        raise CnnError(
            f"{path}: cut short, damaged or not a safetensors file",
            "Use a model written by 'cnn train'.",
        ) from error
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        reason = error if type(error) is ValueError else "its metadata is unreadable"
        raise CnnError(f"{path}: damaged: {reason}", "Copy or train it again.") from error


def _read_record(path: Path, metadata: dict[str, str]) -> dict[str, Any]:
    if _KEY not in metadata:
        raise CnnError(
            f"{path}: a safetensors file from another program, with no architecture or labels",
            "Use a model written by 'cnn train'.",
        )
    record = json.loads(metadata[_KEY])
    if record["format"] > FORMAT_VERSION:
        raise CnnError(
            f"{path}: model format {record['format']} is newer than this cnn reads "
            f"({FORMAT_VERSION})",
            "Upgrade cnn.",
        )
    return record


def _build(record: dict[str, Any], weights: dict[str, np.ndarray]) -> Model:
    if record.pop("sha256") != _checksum(record, weights):
        raise ValueError("its checksum does not match its contents")
    labels = tuple(map(str, record["labels"]))
    shape = Shape(*record["input"])
    if not all(type(side) is int and side > 0 for side in shape):
        raise ValueError("its input size is impossible")
    try:
        network = Network(parse(record["architecture"]), shape, len(labels))
    except CnnError as error:
        raise ValueError(error.message) from error
    stored = record["preprocessing"]
    preprocessing = Preprocessing(
        tuple(stored["mean"]), tuple(stored["std"]), stored["scale"], stored["framing"]
    )
    seen = base64.b64decode(record["seen"])
    model = Model(network, weights, labels, preprocessing, str(record["trained_on"]), seen)
    check_model(model)
    return model


def check_model(model: Model) -> None:
    """Raise unless the parts of a model belong together."""
    network, steps = model.network, model.preprocessing
    shapes = {name: array.shape for name, array in model.weights.items()}
    if shapes != {parameter.name: parameter.shape for parameter in network.parameters}:
        raise ValueError("its weights do not fit its architecture")
    if network.output.shape.size != len(model.labels):
        raise ValueError("it does not have one output for each label")
    if not (
        len(steps.mean) == len(steps.std) == network.input.shape.channels
        and all(map(math.isfinite, steps.mean))
        and all(0 < divisor < math.inf for divisor in (*steps.std, steps.scale))
        and steps.framing in FRAMINGS
    ):
        raise ValueError("its preprocessing is impossible")


def _canonical(record: dict[str, Any]) -> str:
    return json.dumps(record, sort_keys=True, separators=(",", ":"), default=float)


def _checksum(record: dict[str, Any], weights: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(_canonical(record).encode())
    for name, array in sorted(weights.items()):
        if array.dtype != np.float32:
            raise ValueError(f"{name} is not float32")
        digest.update(name.encode())
        digest.update(array.data)
    return digest.hexdigest()


def keep_numbered(path: Path) -> Path:
    """Give the file at `path` a second, numbered name, so that replacing it loses nothing."""
    names = (path.with_name(f"{path.stem}.{number}{path.suffix}") for number in count(1))
    kept = next(name for name in names if not os.path.lexists(name))
    try:
        os.link(path.resolve(), kept)
    except FileExistsError:
        return keep_numbered(path)
    except OSError:
        # FAT and some network file systems have no hard links.
        with path.open("rb") as source, write_whole(kept) as copy:
            shutil.copyfileobj(source, copy)
    return kept
