"""Which augmentations keep the labels of a data set, judged on a sample of its training pictures.

A quick classifier is fitted to the pictures as they are, and again with one kind of change made
at random. The change is safe if the classes stay nearly as far apart. Two classes that are mirror
images, or differ only in position, size or angle, do not.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cnn_cli.data.datasets import Split
from cnn_cli.training.augmentation.descriptors import (
    describe,
    separations,
    thumbnails,
    warp,
    without_copies,
)
from cnn_cli.training.augmentation.warps import Augmentation, draw_warps

_MOST_CLASSES, _FEWEST_OF_A_CLASS, _CHUNK = 500, 6, 128
_EXAGGERATION = 2
"""Rotation, zoom and shear are tried at this many times their limit, to make their harm plain."""
_RESAMPLING = ("rotate", "zoom", "shear")
_ALSO_DROPPED = {"flip": (), "shift": Augmentation._fields} | dict.fromkeys(
    _RESAMPLING, _RESAMPLING
)
"""If shifting is unsafe, so is every change. The three that resample stand or fall together."""

# These thresholds lie between the values for digits, clothes and photos and for geometric labels.
_PAIR_SHARE, _MIRRORED_PAIR_SHARE = 0.6, 0.7
"""How much of its separation each pair of classes must keep. A safe flip takes nothing away."""
_MEAN_SHARE, _AMPLE = 0.74, 4
"""How much the pairs must keep on average, unless they stay that many deviations apart."""
_LEAST_SEPARATION, _LEAST_SHARE = 0.45, 0.12
"""Two classes that are surely closer than the first, or than that share of what is typical,
may differ in a way that only a network can see."""


class Doubt(NamedTuple):
    """Why an augmentation is left out."""

    name: str
    classes: tuple[int, int] | None
    """Two that it confuses; None if the pictures cannot show whether it is safe."""


def find_doubts(candidates: Augmentation, train: Split, pictures: int) -> tuple[Doubt, ...]:
    """The candidates that may change a label, judged on about that many `pictures`."""
    limits = {name: it for name, it in candidates._asdict().items() if it}
    # The run's seed plays no part, so the same pictures always get the same answer.
    rng = np.random.default_rng(0)
    sample = _sample(train, pictures, rng)
    classes, labels = np.unique(sample.targets, return_inverse=True)
    if len(classes) < 2 or not limits:
        return tuple(Doubt(name, None) for name in limits)
    features = _features(sample, limits, rng)
    kept = without_copies(features["none"], labels)
    labels = labels[kept]
    sizes, pairs = np.bincount(labels), np.triu_indices(len(classes), 1)
    errors = np.sqrt(1 / sizes + 1 / sizes[:, None])[pairs]
    before = separations(features["none"][kept], labels)[pairs]

    doubts: dict[str, Doubt] = {}
    for name in limits:
        if name in doubts:
            continue
        after = separations(features[name][kept], labels)[pairs]
        if (worst := _confused_pair(before, after, errors, name == "flip")) is not None:
            confused = int(classes[pairs[0][worst]]), int(classes[pairs[1][worst]])
        elif _is_blind(after, errors):
            confused = None
        else:
            continue
        for it in (name, *_ALSO_DROPPED[name]):
            doubts.setdefault(it, Doubt(it, confused))
    return tuple(doubts[name] for name in limits if name in doubts)


def explain(doubts: Sequence[Doubt], labels: Sequence[str]) -> Iterator[str]:
    """A line for each reason."""
    for classes in dict.fromkeys(it.classes for it in doubts):
        names = ", ".join(it.name for it in doubts if it.classes == classes)
        reason = "these pictures cannot show that their labels would survive it"
        if classes:
            reason = f"'{labels[classes[0]]}' would look like '{labels[classes[1]]}'"
        yield f"Not augmenting with {names}: {reason}."


def _confused_pair(
    before: np.ndarray, after: np.ndarray, errors: np.ndarray, is_flip: bool
) -> int | None:
    """A pair of classes that the change surely merges, given their separations and errors."""
    any_one, all_together = _allowances(errors)
    share, any_one = (_MIRRORED_PAIR_SHARE, 0.65 * any_one) if is_flip else (_PAIR_SHARE, any_one)
    after = after.clip(min=0)
    lost = share * before - after - any_one
    have_all_lost = after.mean() + all_together < min(_MEAN_SHARE * before.mean(), _AMPLE)
    return int(lost.argmax()) if lost.max() > 0 or have_all_lost else None


def _is_blind(after: np.ndarray, errors: np.ndarray) -> bool:
    """Whether the classifier fails on most pairs, or on one that has plenty of pictures."""
    any_one, all_together = _allowances(errors)
    typical = float(np.median(after))
    least = max(_LEAST_SEPARATION, _LEAST_SHARE * typical)
    return bool(typical < max(0.2, 2 * all_together) or (after + any_one).min() < least)


def _allowances(errors: np.ndarray) -> tuple[np.ndarray, float]:
    """How far chance may move the unluckiest pair's separation, and the mean of all."""
    pairs = len(errors)
    classes = (1 + math.sqrt(1 + 8 * pairs)) / 2
    any_one = (2 + math.sqrt(3 * math.log(pairs))) * errors
    return any_one, 2 * float(np.median(errors)) / math.sqrt(classes - 1)


def _sample(train: Split, pictures: int, rng: np.random.Generator) -> Split:
    """As many of each class, shuffled. A class with one picture can show nothing."""
    classes = rng.permutation(np.flatnonzero(np.bincount(train.targets) > 1))[:_MOST_CLASSES]
    each = max(pictures // max(len(classes), 1), _FEWEST_OF_A_CLASS)
    picks = [rng.permutation(np.flatnonzero(train.targets == it))[:each] for it in classes]
    return train.subset(rng.permutation(np.concatenate(picks)) if picks else slice(0))


def _features(
    sample: Split, limits: dict[str, float], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Of the pictures under each change, and under `none`."""
    parts: dict[str, list[np.ndarray]] = {name: [] for name in ("none", *limits)}
    for start in range(0, len(sample), _CHUNK):
        pictures = thumbnails(sample.images, sample.rows[start : start + _CHUNK])
        if not start:
            mean = pictures.mean(axis=(1, 2, 3), keepdims=True)
            # Squares of large values would overflow float32.
            spread = np.abs(pictures - mean).mean(axis=(1, 2, 3), keepdims=True)
        pictures = (pictures - mean) / np.where(spread, spread, 1)
        _, height, width, count = pictures.shape
        tried = {name: _EXAGGERATION * it for name, it in limits.items()}
        tried |= {"none": 0, "flip": 0.5, "shift": math.ceil(min(height, width) / 16)}
        for name, found in parts.items():
            change = Augmentation(**{name: tried[name]}) if tried[name] else Augmentation()
            warps = draw_warps(change, (height, width), count, rng)
            what, where = describe(pictures if warps is None else warp(pictures, warps))
            # Without `where`, classes that differ only in position merge however far apart.
            found.append(what if name == "shift" else np.hstack([what, where]))
    return {name: np.concatenate(found) for name, found in parts.items()}
