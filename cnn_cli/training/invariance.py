"""Which augmentations keep the labels of a data set, judged on a sample of its training pictures.

A quick classifier is fitted to the pictures as they are, and again with one kind of change made
at random. The change is safe if the classes stay nearly as far apart. Two classes that are mirror
images, or differ only in position, size or angle, do not.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cnn_cli.formats.datasets import Split
from cnn_cli.training.augment import Augmentation, draw_warps
from cnn_cli.training.descriptors import describe, separations, thumbnails, warp

_MOST_CLASSES, _FEWEST_OF_A_CLASS, _CHUNK = 500, 6, 128
_EXAGGERATION = 2
"""Rotation, zoom and shear are tried at this many times their limit, to make their harm plain."""
_KEPT_SHARE = 0.55
"""Of two classes' separation."""
_LEAST_SEPARATION = 0.45
"""Classes that are surely closer than this may differ in a way that only a network can see."""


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
    classes, labels = np.unique(sample.labels, return_inverse=True)
    if len(classes) < 2 or not limits:
        return tuple(Doubt(name, None) for name in limits)
    features = _features(sample, limits, rng)
    first, second = np.triu_indices(len(classes), 1)
    sizes = np.bincount(labels)
    errors = np.sqrt(1 / sizes[first] + 1 / sizes[second])
    # Among more pairs of classes, chance alone gives a larger loss.
    allowance = (2 + math.sqrt(2 * math.log(len(errors)))) * errors
    chance = max(0.2, 4 * float(np.median(errors)) / math.sqrt(len(classes) - 1))
    before = separations(features["none"], labels)[first, second]

    doubts: dict[str, Doubt] = {}
    for name in limits:
        if name != "flip" and "shift" in doubts:
            # Zoom, rotation and shear move things too.
            doubts[name] = doubts["shift"]._replace(name=name)
            continue
        after = separations(features[name], labels)[first, second]
        lost = _KEPT_SHARE * before - after - allowance
        if lost[worst := lost.argmax()] > 0:
            doubts[name] = Doubt(name, (int(classes[first[worst]]), int(classes[second[worst]])))
        elif np.median(after) < chance or (after + allowance).min() < _LEAST_SEPARATION:
            doubts[name] = Doubt(name, None)
    return tuple(doubts.values())


def explain(doubts: Sequence[Doubt], labels: Sequence[str]) -> Iterator[str]:
    """A line for each reason."""
    for classes in dict.fromkeys(it.classes for it in doubts):
        names = ", ".join(it.name for it in doubts if it.classes == classes)
        reason = "these pictures do not show that their labels would hold"
        if classes:
            reason = f"'{labels[classes[0]]}' would look like '{labels[classes[1]]}'"
        yield f"Not augmenting with {names}: {reason}."


def _sample(train: Split, pictures: int, rng: np.random.Generator) -> Split:
    """As many of each class, shuffled. A class with one picture can show nothing."""
    classes = rng.permutation(np.flatnonzero(np.bincount(train.labels) > 1))[:_MOST_CLASSES]
    each = max(pictures // max(len(classes), 1), _FEWEST_OF_A_CLASS)
    picks = [rng.permutation(np.flatnonzero(train.labels == it))[:each] for it in classes]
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
            deviation = pictures.std(axis=(1, 2, 3), keepdims=True)
        pictures = (pictures - mean) / np.where(deviation, deviation, 1)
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
