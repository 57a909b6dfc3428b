"""From a request to a model file."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from cnn_cli.backends.choice import choose_backend
from cnn_cli.errors import CnnError, UsageError
from cnn_cli.formats.datasets import Dataset, load_dataset
from cnn_cli.formats.models import Model, fingerprints, save_model
from cnn_cli.geometry import by
from cnn_cli.nn.layers import BatchNorm
from cnn_cli.nn.network import Network
from cnn_cli.nn.ops import Shape
from cnn_cli.training.data import hold_out, measure, resized
from cnn_cli.training.events import Event, Finished, Notice, Started
from cnn_cli.training.loop import Run
from cnn_cli.training.recipes import Request, choose_layers, choose_recipe

MAX_PARAMETERS = 250_000_000
MAX_BATCH_VALUES = 8_000_000_000
"""Over all of a batch's activations."""


def train(request: Request, output: Path, tell: Callable[[Event], None]) -> None:
    """Train and save a model. Ctrl-C saves the best epoch so far, and is raised again."""
    started = time.perf_counter()
    with _claim(output, Path(request.data)):
        rng = np.random.default_rng(request.seed)
        dataset = load_dataset(request.data)
        dataset = resized(dataset, request.size) if request.size else dataset
        dataset = hold_out(dataset, request.held_out, rng)
        if request.patience and dataset.validation is None:
            raise UsageError("--patience needs validation pictures, and there are none")
        network = _build(request, dataset)
        recipe = choose_recipe(request, network, len(dataset.train.labels))
        _check_size(network, recipe.batch)
        preprocessing = measure(dataset, rng)
        backend = choose_backend(
            gpu=request.gpu,
            threads=request.threads,
            precision=request.precision,
            notify=lambda text: tell(Notice(text)),
        )
        tell(Started(dataset, network, recipe, backend.description))
        run = Run(dataset, network, preprocessing, recipe, backend, request.seed, tell)

        def save(scored: bool) -> None:
            run.release()
            if best := run.best:
                origin = f"{dataset.name}, {len(dataset.train.labels):,} pictures"
                seen = fingerprints(dataset.train.digests)
                model = Model(network, best.weights, dataset.labels, preprocessing, origin, seen)
                earlier = save_model(model, output)
                test = run.score(dataset.test) if dataset.test and scored else None
                seconds = time.perf_counter() - started
                tell(Finished(output, earlier, best.epoch, best.validation, test, seconds))

        # Loading counts towards --time, but a slow start may not take more than half of it.
        budget, spent = request.seconds, time.perf_counter() - started
        try:
            run.fit(budget and max(budget - spent, budget / 2), request.patience)
        except KeyboardInterrupt:
            save(scored=False)
            raise
        save(scored=True)


def _build(request: Request, dataset: Dataset) -> Network:
    shape, classes = Shape(*dataset.train.images.shape[1:]), len(dataset.labels)
    network = Network(choose_layers(request, shape, len(dataset.train.labels)), shape, classes)
    if network.output.shape != (1, 1, classes):
        raise CnnError(
            f"the network gives {by(network.output.dimensions)} values, and {dataset.name} has "
            f"{classes} classes",
            "End --arch with a bare 'dense'.",
        )
    if not network.params:
        raise CnnError("the network has nothing to train", "End --arch with a bare 'dense'.")
    return network


def _check_size(network: Network, batch: int) -> None:
    for name, layer, op in network.placed:
        if isinstance(layer, BatchNorm) and batch * op.x.shape.pixels == 1:
            raise UsageError(
                f"{name} would have one value a channel to normalise, and would learn nothing",
                "Use a --batch-size above 1.",
            )
    if network.params > MAX_PARAMETERS:
        raise CnnError(
            f"the network has {network.params:,} parameters, and the limit is {MAX_PARAMETERS:,}",
            "'cnn shape --arch' shows which layers hold them.",
        )
    values = batch * sum(op.y.shape.size for op in network.ops)
    if values > MAX_BATCH_VALUES:
        raise CnnError(
            f"a batch of {batch} has {values:,} activations, and the limit is {MAX_BATCH_VALUES:,}",
            "Use a smaller --batch-size or --size.",
        )


@contextmanager
def _claim(output: Path, data: Path) -> Iterator[None]:
    """Find out now whether `output` can be written, and keep other runs off it."""
    if output.is_dir():
        raise UsageError(f"-o {output} is a folder", f"Name a file: {output / 'model.safetensors'}")
    if output.is_file() and data.exists() and output.samefile(data):
        raise UsageError(f"-o {output} is the data set", "Give the model another name.")
    if output.exists() and not output.is_file():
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
