"""The checkpoint: a run's state, kept beside its model until the run is over."""

import json
import math
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import ZIP_STORED, ZipFile

import numpy as np

from cnn_cli import __version__
from cnn_cli.errors import CnnError
from cnn_cli.io.files.atomic import keep_numbered, write_whole
from cnn_cli.models.file import check_format
from cnn_cli.progress import Notify
from cnn_cli.tasks.score import Score
from cnn_cli.training.events import EpochEnded
from cnn_cli.training.state import Best, Position, State

FORMAT_VERSION = 2
"""docs/model-file.md says when to raise it, and what must go on working."""
MAX_RECORD_BYTES = 100_000_000

_SECONDS_APART = 30.0
"""Within an epoch."""
_WORK_PER_WRITE = 30
"""Training gets at least this many times as long as writing does."""
_UNSET_IN_FORMAT_1 = ("--pixel-range", "--bgr")
_BEST = "best/"
_FLAT = ("values", "first_moments", "second_moments")


def checkpoint_path(model: Path) -> Path:
    return model.with_name(f"{model.name.removesuffix('.safetensors')}.checkpoint.npz")


def first_format(model: Path) -> int:
    """The format in which the run that left this model's checkpoint began."""
    # Reading it in earnest will say what is wrong with it.
    with suppress(Exception), ZipFile(checkpoint_path(model)) as archive:
        record = _read_record(archive)
        return int(record.get("first_format", record["format"]))
    return FORMAT_VERSION


class Checkpoint:
    """`identity` holds all that decides the weights, under names that the user would know."""

    def __init__(
        self,
        model: Path,
        identity: dict[str, Any],
        notify: Notify,
        first_format: int = FORMAT_VERSION,
    ) -> None:
        self.path, self._notify, self._first_format = checkpoint_path(model), notify, first_format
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
            with write_whole(self.path, self._make_way, sole_writer=True) as stream:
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
                self._check(record["identity"])
                state = _state(record, _arrays(archive, self.path.stat().st_size))
        except (CnnError, PermissionError):
            raise
        except Exception as error:  # Damage to a zip file surfaces as many types.
            raise CnnError(
                f"{self.path} is damaged", "Leave out --resume to start again."
            ) from error
        self.is_ours = True
        return state

    def remove(self) -> None:
        if self.is_ours:
            self.path.unlink(missing_ok=True)

    def _make_way(self, _finished: Path) -> None:
        if not self.is_ours and self.path.is_file():
            kept = keep_numbered(self.path)
            self._notify(f"An unfinished run's {self.path} is now {kept}.")

    def _check(self, identity: dict[str, Any]) -> None:
        for name, now in self._identity.items():
            # An option that a later release adds is not in an earlier one's checkpoint.
            is_free = name.startswith("--") and name not in _UNSET_IN_FORMAT_1
            # Format 1 kept a digest of the layers' text, which a graph does not have.
            is_free |= name == "graph" and self._first_format == 1
            then = identity.get(name, now if is_free else None)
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
    return json.loads(_array(archive, "record").item())


def _array(archive: ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as stream:
        return np.lib.format.read_array(stream, allow_pickle=False)


def _arrays(archive: ZipFile, size: int) -> dict[str, np.ndarray]:
    members = [it for it in archive.infolist() if it.filename != "record.npy"]
    # Then reading takes no more memory than the file has bytes.
    if any(it.compress_type != ZIP_STORED for it in members):
        raise ValueError("it is compressed")
    if sum(it.file_size for it in members) > size:
        raise ValueError("its arrays overlap")
    names = (it.filename.removesuffix(".npy") for it in members)
    return {name: _array(archive, name) for name in names}


# The keys below are the format's. They are spelt out so that the classes are free to change.


def _record(state: State) -> dict[str, Any]:
    def score(it: Score | None) -> dict[str, float] | None:
        return it and {"loss": it.loss, "right": it.right, "total": it.total}

    at, best = state.position, state.best
    return {
        "position": {
            "frozen_layers": at.cut,
            "epoch": at.epoch,
            "step": at.step,
            "loss": at.loss,
            "right": at.right,
            "steps_taken": at.taken,
            "progress": at.progress,
            "seconds": at.seconds,
        },
        "history": [
            {
                "epoch": it.epoch,
                "train": score(it.train),
                "validation": score(it.validation),
                "seconds": it.seconds,
                "images_per_second": it.images_per_second,
                "gradient_norms": it.gradient_norms,
            }
            for it in state.history
        ],
        "best": best
        and {
            "epoch": best.epoch,
            "validation": score(best.validation),
            "balanced_accuracy": best.balanced_accuracy,
        },
    }


def _state(record: dict[str, Any], arrays: dict[str, np.ndarray]) -> State:
    at = record["position"]
    position = Position(
        cut=_count(at["frozen_layers"]),
        epoch=_count(at["epoch"], least=1),
        step=_count(at["step"]),
        loss=float(at["loss"]),
        right=_count(at["right"]),
        taken=_count(at["steps_taken"]),
        progress=float(at["progress"]),
        seconds=float(at["seconds"]),
    )
    if not (0 <= position.progress < 1 and math.isfinite(position.loss + position.seconds)):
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
            balanced_accuracy=None if (fair := it["balanced_accuracy"]) is None else float(fair),
        )
    if len({arrays[name].shape for name in _FLAT}) > 1 or (best and not best.weights):
        raise ValueError("its arrays do not belong together")
    return State(position, history, best, {name: arrays[name] for name in (*_FLAT, "statistics")})


def _score(stored: dict[str, Any]) -> Score:
    right = _count(stored["right"])
    total = _count(stored["total"], least=max(right, 1))
    return Score(loss=float(stored["loss"]), right=right, total=total)


def _count(value: Any, least: int = 0) -> int:
    if type(value) is not int or not least <= value < 2**53:
        raise ValueError("a count is impossible")
    return value
