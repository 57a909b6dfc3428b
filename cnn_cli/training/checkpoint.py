"""The checkpoint: a run's state, kept beside its model until the run is over."""

import json
import os
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.formats.atomic import write_whole
from cnn_cli.formats.models import keep_numbered
from cnn_cli.progress import Notice, Tell
from cnn_cli.runtime.score import Score
from cnn_cli.training.events import EpochEnded
from cnn_cli.training.state import Best, Position, State

FORMAT_VERSION = 1

_SECONDS_APART = 30.0
"""Within an epoch."""
_WORK_PER_WRITE = 30
"""Training gets at least this many times as long as writing does."""
_BEST = "best/"


def checkpoint_path(model: Path) -> Path:
    return model.with_name(f"{model.name.removesuffix('.safetensors')}.checkpoint.npz")


class Checkpoint:
    """`identity` holds all that decides the weights, under names that the user would know."""

    def __init__(self, model: Path, identity: dict[str, Any], tell: Tell) -> None:
        self.path, self._tell = checkpoint_path(model), tell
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
            "identity": self._identity,
            "position": asdict(state.position),
            "history": state.history,
            "best": best and best._replace(weights={}),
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
                self._tell(Notice(f"No checkpoint is being kept: {error.message}."))
            self._has_failed = True
        self._written = time.monotonic()
        self._cost = self._written - started

    def read(self) -> State | None:
        if not self.path.exists():
            self._tell(Notice(f"There is no {self.path}, so training starts from the beginning."))
            return None
        try:
            with self.path.open("rb") as stream, np.load(stream) as file:
                record = json.loads(file["record"].item())
                self._check(record)
                state = _state(record, {name: file[name] for name in file if name != "record"})
        except (CnnError, MemoryError, PermissionError):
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
            self._tell(Notice(f"An unfinished run's {self.path} is now {kept}."))

    def _check(self, record: dict[str, Any]) -> None:
        if record["format"] > FORMAT_VERSION:
            raise CnnError(f"{self.path} was written by a newer cnn", "Upgrade cnn.")
        for name, now in self._identity.items():
            if (then := record["identity"].get(name)) == now:
                continue
            if not name.startswith("--"):
                difference = f"other {name}"
            else:
                difference = f"no {name}" if then is None else f"{name} {then}"
            raise CnnError(
                f"{self.path} is from a run with {difference}",
                "Repeat that run's command with --resume, or leave it out to start again.",
            )


def _state(record: dict[str, Any], arrays: dict[str, np.ndarray]) -> State:
    history = [
        EpochEnded(epoch, Score(*train), validation and Score(*validation), *rest)
        for epoch, train, validation, *rest in record["history"]
    ]
    weights = {name.removeprefix(_BEST): arrays.pop(name) for name in list(arrays) if _BEST in name}
    best = None
    if record["best"]:
        epoch, _, validation, balanced_accuracy = record["best"]
        best = Best(epoch, weights, validation and Score(*validation), balanced_accuracy)
    return State(Position(**record["position"]), history, best, arrays)
