"""The checkpoint: a run's state, kept beside its model until the run is over."""

import json
import math
import os
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any
from zipfile import ZIP_STORED, ZipFile

import numpy as np

from cnn_cli import __version__
from cnn_cli.data.datasets import Dataset
from cnn_cli.data.digests import digest
from cnn_cli.errors import CnnError
from cnn_cli.geometry import format_shape
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.serialization import to_records
from cnn_cli.io.files.atomic import is_special, keep_numbered, write_whole
from cnn_cli.io.units import PixelRange
from cnn_cli.models.file import check_format
from cnn_cli.progress import Notify
from cnn_cli.runtime.weights import Weights
from cnn_cli.tasks.metrics import Score
from cnn_cli.training import format_1
from cnn_cli.training.events import EpochEnded
from cnn_cli.training.settings import TrainSettings
from cnn_cli.training.state import Best, Position, State
from cnn_cli.training.workers import Worker

FORMAT_VERSION = 2
"""docs/model-file.md says when to raise it, and what must go on working."""
MAX_RECORD_BYTES = 100_000_000

Identity = dict[str, Any]
"""All that decides the weights, so a resumed run may not change it. Errors quote its keys."""

_SECONDS_APART = 30.0
"""The least time between two checkpoints within an epoch."""
_WORK_PER_WRITE = 30
"""Training gets at least this many times as long as writing does."""
_FREE_TO_CHANGE = (
    *("data", "label_column", "from_", "resume", "assess"),
    *("precision", "gpu", "devices", "threads"),
)
_BEST = "best/"
_FLAT = ("values", "first_moments", "second_moments")


def checkpoint_path(model: Path) -> Path:
    return model.with_name(f"{model.name.removesuffix('.safetensors')}.checkpoint.npz")


def began_in_format_1(model: Path) -> bool:
    """Whether version 1.0 began the run that left this model's checkpoint."""
    # If the checkpoint is damaged, `Checkpoint.read` says so later.
    with suppress(Exception), ZipFile(checkpoint_path(model)) as archive:
        return _read_record(archive)["first_format"] == 1
    return False


def run_identity(
    settings: TrainSettings,
    dataset: Dataset,
    digests: list[np.ndarray],
    network: Graph,
    inherited: Weights | None,
) -> Identity:
    """`digests` are those of the training pictures, and of any for validation."""
    flags = {
        "--" + name.replace("_", "-"): value
        for name, value in asdict(settings).items()
        if name not in _FREE_TO_CHANGE
    }
    flags["--size"] = settings.size and format_shape(settings.size)
    flags["--pixel-range"] = settings.pixel_range and str(PixelRange.parse(settings.pixel_range))
    targets = [split.targets for split in (dataset.train, dataset.validation) if split]
    data = [digest(it.tobytes()) for pair in zip(digests, targets, strict=True) for it in pair]
    weights = inherited and [digest(it.tobytes()) for _, it in sorted(inherited.items())]
    return flags | {
        "data": [*data, digest(ascii(dataset.labels).encode())],
        "first weights": weights,
        "graph": digest(f"{to_records(network)} {format_shape(network.input.shape)}".encode()),
    }


def open_checkpoint(
    model: Path, identity: Identity, resume: bool, worker: Worker
) -> tuple["Checkpoint | None", State]:
    """The checkpoint, which only the leader has, and the state that every worker starts from."""
    team, checkpoint = worker.team, None
    if any(other != identity for other in team.gather(identity)):
        raise CnnError(
            "the ranks do not all have the same data and settings",
            "Give every host the same files at the same path.",
        )
    if team.leads and not is_special(model):
        checkpoint = Checkpoint(model, identity, worker.notify)
    earlier = team.from_leader(lambda: checkpoint.read() if checkpoint and resume else None)
    return checkpoint, earlier or State()


class Checkpoint:
    def __init__(self, model: Path, identity: Identity, notify: Notify) -> None:
        self.path, self._notify, self._first_format = checkpoint_path(model), notify, FORMAT_VERSION
        self._identity = json.loads(json.dumps(identity))
        self._written, self._cost = time.monotonic(), 0.0
        self._has_failed = False
        self.is_ours = False

    def is_due(self, epoch_ended: bool) -> bool:
        waited = time.monotonic() - self._written
        return waited >= max(_WORK_PER_WRITE * self._cost, 0 if epoch_ended else _SECONDS_APART)

    def write(self, state: State) -> None:
        """A failure leaves the last checkpoint whole, and does not stop the run."""
        started, best = time.monotonic(), state.best
        record = {
            "format": FORMAT_VERSION,
            "first_format": self._first_format,
            "written_by": f"cnn {__version__}",
            "identity": self._identity,
            **_record(state),
        }
        weights = {_BEST + name: array for name, array in (best.weights if best else {}).items()}
        arrays: dict[str, Any] = state.arrays | weights
        try:
            with write_whole(self.path, self._keep_earlier, sole_writer=True) as stream:
                np.savez(stream, record=np.bytes_(json.dumps(record)), **arrays)
                stream.flush()
                os.fsync(stream.fileno())
            self.is_ours = True
        except CnnError as error:
            if not self._has_failed:
                self._notify(f"No checkpoint is being kept: {error.message}.")
            self._has_failed = True
        self._written = time.monotonic()
        self._cost = self._written - started

    def read(self) -> State | None:
        if not self.path.exists():
            self._notify(f"There is no {self.path}, so training starts from the beginning.")
            return None
        try:
            with ZipFile(self.path) as archive:
                record = _read_record(archive)
                check_format(record, FORMAT_VERSION, f"{self.path}: checkpoint")
                self._check(format_1.upgraded_identity(record, self._identity))
                state = _state(record, _arrays(archive, self.path.stat().st_size))
        except (CnnError, PermissionError):
            raise
        except Exception as error:  # Damage to a zip file surfaces as many types.
            raise CnnError(
                f"{self.path} is damaged", "Leave out --resume to start again."
            ) from error
        self.is_ours, self._first_format = True, record["first_format"]
        return state

    def remove(self) -> None:
        if self.is_ours:
            self.path.unlink(missing_ok=True)

    def _keep_earlier(self, _finished: Path) -> None:
        if not self.is_ours and self.path.is_file():
            kept = keep_numbered(self.path)
            self._notify(f"An unfinished run's {self.path} is now {kept}.")

    def _check(self, stored: Identity) -> None:
        for name, now in self._identity.items():
            # An option that a later release adds is not in an earlier one's checkpoint.
            then = stored.get(name, now if name.startswith("--") else None)
            if then == now:
                continue
            if not name.startswith("--"):
                difference = f"other {name}"
            else:
                difference = f"no {name}" if then is None else f"{name} {then}"
            raise CnnError(
                f"{self.path} is from a run with {difference}",
                "Repeat that run's command with --resume, or leave it out to start again.",
            )


def _read_record(archive: ZipFile) -> dict[str, Any]:
    if archive.getinfo("record.npy").file_size > MAX_RECORD_BYTES:
        raise ValueError("the record is too long")
    record = json.loads(_array(archive, "record").item())
    return {"first_format": record.get("format")} | record


def _array(archive: ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as stream:
        return np.lib.format.read_array(stream, allow_pickle=False)


def _arrays(archive: ZipFile, size: int) -> dict[str, np.ndarray]:
    members = [it for it in archive.infolist() if it.filename != "record.npy"]
    # These checks ensure that reading takes no more memory than the file's size.
    if any(it.compress_type != ZIP_STORED for it in members):
        raise ValueError("it is compressed")
    if sum(it.file_size for it in members) > size:
        raise ValueError("its arrays overlap")
    names = (it.filename.removesuffix(".npy") for it in members)
    return {name: _array(archive, name) for name in names}


def _record(state: State) -> dict[str, Any]:
    """The format's keys are the names of the classes' fields."""

    def fields(item: Any) -> dict[str, Any]:
        pairs = (pair for pair in item._asdict().items() if pair[0] != "weights")
        return {name: it._asdict() if isinstance(it, Score) else it for name, it in pairs}

    return {
        "position": asdict(state.position),
        "history": [fields(it) for it in state.history],
        "best": state.best and fields(state.best),
    }


def _state(record: dict[str, Any], arrays: dict[str, np.ndarray]) -> State:
    at: dict[str, Any] = {
        name: (_count if kind is int else float)(record["position"][name])
        for name, kind in Position.__annotations__.items()
    }
    position = Position(**at)
    is_under_way = position.epoch >= 1 and 0 <= position.progress < 1
    if not (is_under_way and math.isfinite(position.loss + position.seconds)):
        raise ValueError("its position is impossible")
    history = [
        EpochEnded(
            epoch=_count(it["epoch"]),
            train=_score(it["train"]),
            validation=None if it["validation"] is None else _score(it["validation"]),
            seconds=float(it["seconds"]),
            images_per_second=float(it["images_per_second"]),
            gradient_norms={name: float(norm) for name, norm in it["gradient_norms"].items()},
        )
        for it in record["history"]
    ]
    best = None
    if (it := record["best"]) is not None:
        best = Best(
            epoch=_count(it["epoch"]),
            weights={key.removeprefix(_BEST): arrays[key] for key in arrays if _BEST in key},
            validation=None if it["validation"] is None else _score(it["validation"]),
            balanced_accuracy=None if (mean := it["balanced_accuracy"]) is None else float(mean),
        )
    if len({arrays[name].shape for name in _FLAT}) > 1 or (best and not best.weights):
        raise ValueError("its arrays do not belong together")
    flat = {name: arrays[name] for name in (*_FLAT, "statistics")}
    return State(position, history, best, flat, is_resumed=True)


def _score(stored: dict[str, Any]) -> Score:
    right = _count(stored["right"])
    total = _count(stored["total"], least=max(right, 1))
    return Score(loss=float(stored["loss"]), right=right, total=total)


def _count(value: Any, least: int = 0) -> int:
    if type(value) is not int or not least <= value < 2**53:
        raise ValueError("a count is impossible")
    return value
