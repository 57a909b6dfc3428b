"""Setting pictures aside for validation, and measuring the others for normalisation."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cnn_cli.data.datasets import Dataset, Split
from cnn_cli.data.duplicates import report_duplicates, under_two_labels
from cnn_cli.data.near_copies import Copies, exact_copies, near_copies
from cnn_cli.data.signatures import Signatures
from cnn_cli.errors import CnnError, UsageError
from cnn_cli.models.model import Model, Preprocessing
from cnn_cli.progress import Notify

USUAL_HELD_OUT = 0.1
_MEASURED_VALUES = 4_000_000


def hold_out(
    dataset: Dataset,
    fraction: float | None,
    rng: np.random.Generator,
    notify: Notify,
    start: Model | None = None,
    find_copies: Callable[[Sequence[Split]], Copies] = near_copies,
) -> Dataset:
    """With that fraction of each class set aside for validation, unless the data has its own.

    Copies stay on one side. Nothing that `start` trained on is set aside, nor any copy of it. In a
    class that has such pictures, at least half of the new ones stay to train on.
    """
    if fraction and dataset.validation is not None:
        raise UsageError(f"{dataset.name} has its own validation split", "Leave out --val.")
    train = dataset.train
    counts = np.bincount(train.targets, minlength=len(dataset.labels))
    if not counts.all():
        raise CnnError(
            f"{dataset.name}: no training picture of '{dataset.labels[counts.argmin()]}' "
            "can be read",
            "Add some, or remove the class.",
        )
    if fraction == 0:
        dataset = replace(dataset, validation=None)
    is_wanted = fraction != 0 and dataset.validation is None
    splits = [split for split in dataset.splits if split]
    copies = (find_copies if is_wanted or len(splits) > 1 else exact_copies)(splits)
    report_duplicates(dataset, copies.groups, notify)
    digests = np.concatenate([split.digests for split in splits])
    seen = start.has_seen(digests) if start else np.zeros(len(digests), bool)
    known = seen
    if start and start.signatures:
        recognise = Signatures(start.signatures).recognise
        known = seen | np.concatenate([recognise(split, dataset.labels) for split in splits])
    alike = np.isin(copies.groups, copies.groups[known])
    dataset = _without_seen(dataset, seen, alike, notify)
    if not is_wanted:
        return dataset
    wanted = _wanted(counts, fraction or USUAL_HELD_OUT)
    groups = _kept_together(dataset, copies, wanted, notify)
    seen = np.isin(groups, copies.groups[known]) | known[: len(train)]
    unseen = np.bincount(train.targets[~seen], minlength=len(counts))
    wanted = np.where(unseen < counts, np.minimum(wanted, unseen // 2), wanted)
    held = _choose_held(train, groups, wanted, seen, rng)
    if not held.any():
        return dataset
    return replace(dataset, train=train.subset(~held), validation=train.subset(held))


def copies_of_seen(dataset: Dataset, seen: np.ndarray, notify: Notify) -> np.ndarray:
    """A mask of the training split's other pictures that are near copies of those in `seen`.

    It groups them as `hold_out` does, so that what a run held out is not taken for copies.
    """
    counts = np.bincount(dataset.train.targets)
    copies, wanted = near_copies([dataset.train]), _wanted(counts, USUAL_HELD_OUT)
    groups = _kept_together(dataset, copies, wanted, notify)
    return np.isin(groups, groups[seen]) & ~seen


def _wanted(counts: np.ndarray, fraction: float) -> np.ndarray:
    """How many pictures of each class to hold out. At least one stays to train on."""
    return np.minimum((counts * fraction + 0.5).astype(int), counts - 1)


def _without_seen(dataset: Dataset, seen: np.ndarray, alike: np.ndarray, notify: Notify) -> Dataset:
    """Without the validation and test pictures that would flatter the starting model.

    The masks cover all the splits: what it trained on, and those together with their near copies.
    """
    end, changed = len(dataset.train), dict[str, Any]()
    for name, split in ("validation", dataset.validation), ("test", dataset.test):
        own = slice(end, end := end + len(split or ()))
        for mask, what in (alike & ~seen, "are near copies of those that the"), (seen, "the"):
            if count := mask[own].sum():
                notify(f"Not scoring {count:,} {name} pictures that {what} first model trained on.")
        if split and alike[own].any():
            changed[name] = split.subset(~alike[own]) or None
    return replace(dataset, **changed)


def _kept_together(
    dataset: Dataset, copies: Copies, wanted: np.ndarray, notify: Notify
) -> np.ndarray:
    """Each training picture's group, as the index of its first picture.

    A group that fills nearly all of its class may be one long burst, or the class's pictures may
    simply look alike. We assume the latter, and break the group up, if its pictures are plain or
    if half of the classes have such a group.
    """
    train = dataset.train
    groups, is_rich = (each[: len(train)] for each in copies)
    _, parts, sizes = _parts(groups, train.targets)
    fills_class = np.bincount(train.targets)[train.targets] - sizes[parts] < wanted[train.targets]
    if 2 * len(np.unique(train.targets[fills_class])) < len(wanted):
        fills_class &= ~is_rich
    if not fills_class.any():
        return groups
    exact = exact_copies([train]).groups
    is_broken_up = np.isin(groups, groups[fills_class]) & (groups != exact)
    if len(labels := np.unique(train.targets[is_broken_up & fills_class])):
        others = f" and {len(labels) - 1:,} more" * (len(labels) > 1)
        alike = f"Nearly all pictures of '{dataset.labels[labels[0]]}'{others} look the same"
        notify(f"{alike}, so validation cannot tell how the model does on different ones.")
    return np.where(is_broken_up, exact, groups)


def _parts(groups: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each group's part in each class: its first picture, which part a picture is in, its size."""
    keys = groups * (int(labels.max()) + 1) + labels
    return np.unique(keys, return_index=True, return_inverse=True, return_counts=True)[1:]


def _choose_held(
    train: Split,
    groups: np.ndarray,
    wanted: np.ndarray,
    barred: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """A mask of pictures. `wanted` is how many of each class; those of a group go together."""
    # Validation could only be wrong about a picture that has two labels.
    is_eligible = np.ones(len(train), bool)
    is_eligible[groups[under_two_labels(train.digests, train.targets)]] = False
    is_eligible[groups[barred]] = False
    # A group takes the place of its first picture, so that copies do not raise its chances.
    shuffled = rng.permutation(len(train))
    candidates = shuffled[(groups[shuffled] == shuffled) & is_eligible[shuffled]]
    firsts, _, sizes = _parts(groups, train.targets)
    starts = np.searchsorted(groups[firsts], np.arange(len(train) + 1)).tolist()
    labels, counts = train.targets[firsts].tolist(), sizes.tolist()
    left, is_held = wanted.tolist(), np.zeros(len(train), bool)

    def take_if(group: int, fits: Callable[[int, int], bool]) -> None:
        parts = range(starts[group], starts[group + 1])
        if all(fits(labels[part], counts[part]) for part in parts):
            is_held[group] = True
            for part in parts:
                left[labels[part]] -= counts[part]

    for group, label in zip(candidates.tolist(), train.targets[candidates].tolist(), strict=True):
        if left[label]:
            take_if(group, lambda label, count: count <= left[label])

    # Bursts may all be larger than a class's share. Then the smallest is held out, if it is
    # no more than half of the class.
    is_near = np.zeros(len(train), bool)
    is_near[groups[train.digests != train.digests[groups]]] = True
    spare = candidates[is_near[candidates] & ~is_held[candidates]]
    halves = np.bincount(train.targets[~barred], minlength=len(wanted)) // 2
    for group in spare[np.argsort(np.bincount(groups)[spare], kind="stable")].tolist():
        if 2 * left[label := train.targets[group]] > wanted[label]:
            take_if(group, lambda it, count: wanted[it] - left[it] + count <= halves[it])
    return is_held[groups]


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
