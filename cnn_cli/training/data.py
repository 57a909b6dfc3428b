"""The data step of a run: the pictures read in the right units, and their normalisation."""

import numpy as np

from cnn_cli.cores import usable_cores
from cnn_cli.data.datasets import Dataset, Listing
from cnn_cli.data.loading import load, units_of
from cnn_cli.data.splitting import measure
from cnn_cli.errors import CnnError, UsageError
from cnn_cli.graph.tensors import Shape
from cnn_cli.io.units import PixelRange, Units, UnknownUnitsError
from cnn_cli.models.model import Preprocessing
from cnn_cli.models.pretrained import PRETRAINED
from cnn_cli.parallel.team import Team
from cnn_cli.progress import Notify
from cnn_cli.training.starting_model import Start


def read(
    found: Dataset | Listing,
    shape: Shape,
    stated: PixelRange | None,
    start: Start | None,
    threads: int | None,
    team: Team,
    notify: Notify,
) -> tuple[Dataset, Preprocessing | None]:
    """The pictures at `shape`, and the starting model's normalisation if it suits them."""
    is_files, threads = isinstance(found, Listing), threads or usable_cores()
    units, inherited = _choose_units(found, stated, start)
    # A model that finds the digit in a picture has to go on seeing pictures that way.
    is_digit = start and is_files and start.model.preprocessing.framing == "digit"
    framing = "digit" if is_digit else None
    dataset = load(
        found, shape, threads=threads, notify=notify, units=units, framing=framing, team=team
    )
    is_eight_bit = dataset.train.images.dtype == np.uint8
    if units.stated and is_files and is_eight_bit:
        notify("--pixel-range changes nothing: these are all 8-bit picture files.")
    if start and start.name in PRETRAINED and not is_eight_bit:
        # Pictures of 16 bits often use a small part of their range, and would all look black.
        inherited = None
    return dataset, inherited


def _choose_units(
    found: Dataset | Listing, stated: PixelRange | None, start: Start | None
) -> tuple[Units, Preprocessing | None]:
    own = units_of(found, stated, None)
    if not start:
        return own, None
    inherited = start.model.preprocessing
    if start.name in PRETRAINED:
        return own, inherited
    try:
        return units_of(found, inherited.units.stated, inherited.units), inherited
    except UnknownUnitsError as error:
        if start.needs_new_head(found.labels):
            return own, None
        raise CnnError(f"{found.name}: {error.message}", error.hint) from error


def stable_digests(dataset: Dataset) -> list[np.ndarray]:
    """For a checkpoint. A file's own digest, unlike its pixels', is the same with every decoder."""
    return [it.fingerprinted()[:, -1] for it in (dataset.train, dataset.validation) if it]


def check_validation(dataset: Dataset, patience: int | None, notify: Notify) -> None:
    if patience and dataset.validation is None:
        raise UsageError("--patience needs validation pictures, and there are none")
    if not dataset.validation:
        return
    counts = np.bincount(dataset.validation.targets, minlength=len(dataset.labels))
    if len(missing := np.flatnonzero(counts == 0)):
        others = f" or {len(missing) - 1:,} more" * (len(missing) > 1)
        name = dataset.labels[missing[0]]
        notify(f"Validation has no picture of '{name}'{others}, so its accuracy is unknown.")


def choose_preprocessing(
    dataset: Dataset, inherited: Preprocessing | None, rng: np.random.Generator
) -> Preprocessing:
    chosen = inherited or measure(dataset, rng)
    return Preprocessing(chosen.mean, chosen.std, dataset.scale, dataset.framing, dataset.values)
