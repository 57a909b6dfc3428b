"""The rules for the names of classes and splits, which every form of data shares."""

import math
import re
import unicodedata
from collections.abc import Collection, Mapping

import numpy as np

from cnn_cli.data.datasets.dataset import SPLITS, Files, Listing, check_count
from cnn_cli.errors import CnnError, suggest

MAX_CLASSES = 100_000

# FER-2013 calls its splits Training, PublicTest and PrivateTest.
_SPLIT = re.compile(
    r"(.+[-_ ])?((?P<train>train(ing)?)|(?P<validation>val(id(ation)?)?|publictest)"
    r"|(?P<test>test(ing)?|privatetest))([-_ ]?(set|data|images|\d+))?",
    re.IGNORECASE,
)

LabelledPaths = list[tuple[str, str]]
"""Each file's path and label."""


def split_called(name: str) -> str | None:
    """Which of SPLITS a name such as `valid`, `Training` or `seg_test` stands for."""
    match = _SPLIT.fullmatch(name)
    return next(split for split in SPLITS if match[split]) if match else None


def composed(name: str) -> str:
    """One spelling of an accented letter; macOS saves it as two characters."""
    return unicodedata.normalize("NFC", name)


def choose_classes(
    named: Mapping[str, tuple[str, Collection[str]]], for_training: bool
) -> tuple[str, ...]:
    """All the labels, sorted. `named` gives each split's name in messages, and its labels."""
    distinct = {label for _, labels in named.values() for label in labels}
    check_count(len(distinct), MAX_CLASSES, "classes")
    classes = sorted(distinct, key=_numbers_first)
    if not for_training:
        return tuple(classes)
    if "train" not in named:
        raise CnnError(
            f"it has no training pictures, only a {' and a '.join(named)} split",
            "Add a train split, or score a model on it with 'cnn eval'.",
        )
    place, known = named["train"][0], set(named["train"][1])
    if len(known) < 2:
        raise CnnError(
            f"every label in {place} is '{min(known)}'", "Training needs at least two classes."
        )
    for place, labels in named.values():
        if unseen := set(labels) - known:
            nearest = suggest(min(unseen), known)
            raise CnnError(
                f"{place} has the label '{min(unseen)}', which no training picture has",
                nearest if nearest.startswith("Did") else "Remove it, or add pictures of it.",
            )
    return tuple(classes)


def make_listing(
    name: str, splits: Mapping[str, tuple[str, LabelledPaths]], for_training: bool
) -> Listing:
    """`splits` gives each split's name in messages, and its files."""
    named = {split: (place, {it for _, it in paths}) for split, (place, paths) in splits.items()}
    classes = choose_classes(named, for_training)
    index_of = {label: index for index, label in enumerate(classes)}

    def files(labelled: LabelledPaths) -> Files:
        labels = np.array([index_of[label] for _, label in labelled], np.int32)
        return Files([path for path, _ in labelled], labels)

    train, validation, test = (files(splits[it][1]) if it in splits else None for it in SPLITS)
    return Listing(name, classes, train or files([]), validation, test)


def _numbers_first(label: str) -> tuple[float, str]:
    return (float(label) if label.removeprefix("-").isdecimal() else math.inf), label
