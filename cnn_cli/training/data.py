"""A data set made ready to train on: split and measured."""

from dataclasses import replace

import numpy as np

from cnn_cli.errors import CnnError, UsageError
from cnn_cli.formats.datasets import Dataset, Split
from cnn_cli.formats.models import Model, Preprocessing
from cnn_cli.progress import Tell
from cnn_cli.training.duplicates import report_duplicates, under_two_labels

USUAL_HELD_OUT = 0.1
_MEASURED_VALUES = 4_000_000


def hold_out(
    dataset: Dataset,
    fraction: float | None,
    rng: np.random.Generator,
    tell: Tell,
    start: Model | None = None,
) -> Dataset:
    """With that fraction of each class set aside for validation, unless the data has its own.

    None of them is one that `start` trained on, and at least half of its others stay to train on.
    """
    if fraction and dataset.validation is not None:
        raise UsageError(f"{dataset.name} has its own validation split", "Leave out --val.")
    train = dataset.train
    counts = np.bincount(train.labels, minlength=len(dataset.labels))
    if not counts.all():
        raise CnnError(
            f"{dataset.name}: no training picture of '{dataset.labels[counts.argmin()]}' "
            "can be read",
            "Add some, or remove the class.",
        )
    if fraction == 0:
        dataset = replace(dataset, validation=None)
    report_duplicates(dataset, tell)
    if fraction == 0 or dataset.validation is not None:
        return dataset
    wanted = np.minimum((counts * (fraction or USUAL_HELD_OUT) + 0.5).astype(int), counts - 1)
    seen = start.has_seen(train.digests) if start else np.zeros(len(train), bool)
    unseen = np.bincount(train.labels[~seen], minlength=len(counts))
    wanted = np.where(unseen < counts, np.minimum(wanted, unseen // 2), wanted)
    held = _choose_held(train, wanted.tolist(), seen, rng)
    if not held.any():
        return dataset
    return replace(dataset, train=train.subset(~held), validation=train.subset(held))


def _choose_held(
    train: Split, wanted: list[int], barred: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A mask of pictures. `wanted` is how many of each class; identical ones go together."""
    _, group_of, sizes = np.unique(train.digests, return_inverse=True, return_counts=True)
    # Validation could only be wrong about a picture that has two labels.
    is_open = np.ones(len(sizes), bool)
    is_open[group_of[under_two_labels(train.digests, train.labels)]] = False
    is_open[group_of[barred]] = False
    is_held = np.zeros(len(sizes), bool)
    shuffled = rng.permutation(len(train))
    groups = group_of[shuffled]
    # A group takes the place of its first picture, so that copies do not raise its chances.
    is_first = np.zeros(len(train), bool)
    is_first[np.unique(group_of, return_index=True)[1]] = True
    taken = is_first[shuffled] & is_open[groups]
    candidates = groups[taken], train.labels[shuffled[taken]], sizes[groups[taken]]
    for group, label, size in zip(*(each.tolist() for each in candidates), strict=True):
        if size <= wanted[label]:
            wanted[label] -= size
            is_held[group] = True
    return is_held[group_of]


def measure(dataset: Dataset, rng: np.random.Generator) -> Preprocessing:
    """Each channel's mean and deviation, over a sample of the training pictures."""
    images, rows = dataset.train.images, dataset.train.rows
    count = min(max(_MEASURED_VALUES // images[0].size, 64), len(rows))
    sample = images[rows[np.sort(rng.choice(len(rows), count, replace=False))]]
    channels = [sample[..., channel].astype(np.float64) for channel in range(images.shape[3])]
    means = [float(values.mean()) / dataset.scale for values in channels]
    deviations = [float(values.std()) / dataset.scale for values in channels]
    # A constant channel has no deviation to divide by.
    safe = [
        it if it > 1e-6 * abs(mean) else 1.0 for it, mean in zip(deviations, means, strict=True)
    ]
    return Preprocessing(tuple(means), tuple(safe), dataset.scale, dataset.framing)
