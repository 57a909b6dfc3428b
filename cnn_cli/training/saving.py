"""The save step of a run, and the checks on its output path that are made before it starts."""

import gc
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from cnn_cli.data.datasets import Split
from cnn_cli.data.signatures import signatures_of
from cnn_cli.errors import CnnError, UsageError
from cnn_cli.io.files.atomic import is_special
from cnn_cli.io.images.formats import SUFFIXES
from cnn_cli.models.file import save_model
from cnn_cli.models.model import Model
from cnn_cli.training.events import Finished
from cnn_cli.training.starting_model import Start
from cnn_cli.training.state import State, TrainSpec
from cnn_cli.training.validation import evaluate
from cnn_cli.training.workers import Worker


def save(
    spec: TrainSpec,
    start: Start | None,
    state: State,
    scored: Split | None,
    path: Path,
    worker: Worker,
) -> Finished:
    """Evaluate the best weights on `scored`, and write them."""
    # The training step's memory would add to the peak of scoring and saving.
    gc.collect()
    best, has_test = state.best, bool(spec.dataset.test)
    assert best
    spec = spec._replace(weights=spec.weights | best.weights)
    model = _model_of(spec, start)
    title = "test" if has_test else "validation"
    evaluation = evaluate(spec, scored, title, worker) if scored else None
    test = evaluation if has_test else None
    # Writing comes last, so that until then the checkpoint still leads to this model.
    if earlier := worker.team.from_leader(lambda: save_model(model, path)):
        worker.notify(f"The earlier {path} is now {earlier}.")
    return Finished(
        path,
        best.epoch,
        best.validation,
        test.score if test else None,
        test.balanced_accuracy if test and spec.recipe.balanced else best.balanced_accuracy,
        time.perf_counter() - state.started,
        model,
        evaluation,
        state.history,
    )


def _model_of(spec: TrainSpec, start: Start | None) -> Model:
    """It remembers the pictures of this run, and those that `start` trained on."""
    dataset, train = spec.dataset, spec.dataset.train
    origin = f"{dataset.name}, {len(train):,} pictures"
    model = Model(spec.network, spec.weights, dataset.task, spec.preprocessing, origin)
    if start:
        origin += f", from {Path(start.name).name}"
        first = start.model
        model = replace(model, trained_on=origin, seen=first.seen, seen_count=first.seen_count)
    count = model.seen_count + int((~model.has_seen(np.unique(train.digests))).sum())
    signatures = signatures_of(dataset, start.model.signatures if start else b"")
    return replace(
        model.remembering(train.fingerprinted()), seen_count=count, signatures=signatures
    )


def unfinished_path(output: Path, start: str | None) -> Path:
    """Never the starting model's own path, since resuming needs that model unchanged."""
    if start and Path(start).resolve() == output.resolve():
        return output.with_stem(f"{output.stem}.unfinished")
    return output


def check_room(output: Path, parameters: int) -> None:
    needed = 4 * parameters
    if not is_special(output) and shutil.disk_usage(output.resolve().parent).free < needed:
        raise CnnError(f"cannot write {output}: its disk has no room for {needed:,} bytes")


def _is_stdout(output: Path) -> bool:
    with suppress(OSError):
        return os.path.samestat(output.stat(), os.fstat(1)) and output != Path(os.devnull)
    return str(output) == "-"


@contextmanager
def claim(output: Path, data: Path) -> Iterator[None]:
    """Find out now whether `output` can be written, and lock it against other runs."""
    if output.is_dir():
        raise UsageError(f"{output} is a folder", "Give the model another name.")
    if output.is_file() and data.exists() and output.samefile(data):
        raise UsageError(f"-o {output} is the data set", "Give the model another name.")
    if output.suffix.lower() in SUFFIXES:
        raise UsageError(f"-o {output} names a picture", "Give the model another name.")
    if _is_stdout(output):
        raise UsageError("the model cannot share stdout with the accuracies", "Give -o a file.")
    if is_special(output):
        yield
        return
    target = output.resolve()
    if not target.parent.is_dir():
        raise CnnError(f"cannot write {output}: there is no folder {output.parent}")
    lock = FileLock(target.with_name(f".{target.name}.lock"), blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise CnnError(f"another run is training {output}", "Give this one its own -o.") from None
    except OSError as error:
        raise CnnError(f"cannot write {output}: {error.strerror}") from error
    try:
        yield
    finally:
        # Windows cannot remove an open file, and there the release removes it.
        if os.name != "nt":
            Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()
