"""A data set made ready to train on: resized, split and measured."""

from dataclasses import replace

import numpy as np

from cnn_cli.errors import UsageError
from cnn_cli.formats.datasets import Dataset, Split
from cnn_cli.formats.models import Preprocessing
from cnn_cli.geometry import Pair, by
from cnn_cli.runtime.planes import resize

USUAL_HELD_OUT = 0.1
_MEASURED_VALUES = 4_000_000
_MOST_RESIZED_VALUES = 4_000_000_000


def resized(dataset: Dataset, extent: Pair) -> Dataset:
    """With every picture stretched to `extent`, as prediction will stretch it."""

    def convert(split: Split | None) -> Split | None:
        if split is None or split.images.shape[1:3] == extent:
            return split
        shape = len(split.images), *extent, split.images.shape[3]
        if np.prod(shape, dtype=float) > _MOST_RESIZED_VALUES:
            raise UsageError(f"--size {by(extent)} makes the data {by(shape)}, which is too large")
        images = np.empty(shape, split.images.dtype)
        for index, image in enumerate(split.images):
            pixels = resize(image, extent)
            images[index] = np.rint(pixels) if images.dtype == np.uint8 else pixels
        return replace(split, images=images)

    train = convert(dataset.train)
    assert train
    return replace(
        dataset, train=train, validation=convert(dataset.validation), test=convert(dataset.test)
    )


def hold_out(dataset: Dataset, fraction: float | None, rng: np.random.Generator) -> Dataset:
    """With that fraction of each class set aside for validation, unless the data has its own."""
    if fraction == 0:
        return replace(dataset, validation=None)
    if dataset.validation is not None:
        if fraction:
            raise UsageError(f"{dataset.name} has its own validation split", "Leave out --val.")
        return dataset
    images, labels = dataset.train.images, dataset.train.labels
    shuffled = rng.permutation(len(labels))
    counts = np.bincount(labels)
    classes = np.split(shuffled[np.argsort(labels[shuffled], kind="stable")], counts.cumsum()[:-1])
    held = np.zeros(len(labels), bool)
    for members in classes:
        # Every class keeps a picture to train on.
        wanted = int(len(members) * (fraction or USUAL_HELD_OUT) + 0.5)
        held[members[: min(wanted, len(members) - 1)]] = True
    if not held.any():
        return dataset
    return replace(
        dataset,
        train=Split.of_arrays(images[~held], labels[~held]),
        validation=Split.of_arrays(images[held], labels[held]),
    )


def measure(dataset: Dataset, rng: np.random.Generator) -> Preprocessing:
    """Each channel's mean and deviation, over a sample of the training pictures."""
    images = dataset.train.images
    count = min(max(_MEASURED_VALUES // images[0].size, 64), len(images))
    sample = images[np.sort(rng.choice(len(images), count, replace=False))]
    channels = [sample[..., channel].astype(np.float64) for channel in range(images.shape[3])]
    means = [float(values.mean()) / dataset.scale for values in channels]
    deviations = [float(values.std()) / dataset.scale for values in channels]
    # A constant channel has no deviation to divide by.
    safe = [
        it if it > 1e-6 * abs(mean) else 1.0 for it, mean in zip(deviations, means, strict=True)
    ]
    return Preprocessing(tuple(means), tuple(safe), dataset.scale, dataset.framing)
