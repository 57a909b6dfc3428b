"""Arrays as people save them, checked and put into the one form that training reads."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from cnn_cli.data.datasets.classes import MAX_CLASSES, choose_classes, composed
from cnn_cli.data.datasets.dataset import SPLITS, Dataset, Split, check_count
from cnn_cli.errors import CnnError
from cnn_cli.geometry import format_shape
from cnn_cli.io.units import Units, UnknownUnitsError, levels_of_many
from cnn_cli.progress import Notify

MAX_PICTURES = 10_000_000
MAX_BYTES = 32_000_000_000
"""The limit on one array, or on all the CIFAR batches of a split."""

_FEW_CHANNELS = 4


class NamedArray(NamedTuple):
    """An array as it was found, with the name that messages call it by."""

    name: str
    array: np.ndarray


SplitArrays = dict[str, tuple[NamedArray, NamedArray]]
"""Images and labels under "train", "validation" or "test". Labels may be an object array of str,
which saves memory: in NumPy's own string type, every label is as long as the longest."""


def check_size(name: str, shape: Sequence[int], itemsize: int) -> None:
    """Call it with what a header claims, before anything is unpacked."""
    hint = "If it is not damaged, use a part of it."
    problem = f"{name} is {format_shape(shape)}, past the limit of"
    if max(shape, default=0) > MAX_PICTURES:
        raise CnnError(f"{problem} {MAX_PICTURES:,} pictures", hint)
    if math.prod(shape) * itemsize > MAX_BYTES:
        raise CnnError(f"{problem} {MAX_BYTES / 1e9:g} GB", hint)


def emnist_upright(splits: SplitArrays, notify: Notify, file: str | None = None) -> SplitArrays:
    """EMNIST's pictures are transposed. Only the name of the array, or of its `file`, shows it."""
    turned = {
        split: (x._replace(array=x.array.swapaxes(1, 2)), y)
        for split, (x, y) in splits.items()
        if re.match(r"(?i)emnist[-_]", file or x.name) and x.array.ndim > 2
    }
    if turned:
        notify("Turning the pictures upright: files named emnist-* hold them transposed.")
    return splits | turned


def assemble(name: str, arrays: SplitArrays, for_training: bool = True) -> Dataset:
    arrays = {split: arrays[split] for split in SPLITS if split in arrays}
    images = {split: NamedArray(x.name, _channels_last(*x)) for split, (x, _) in arrays.items()}
    labels = {split: _label_names(*y) for split, (_, y) in arrays.items()}
    named = {split: (arrays[split][1].name, names) for split, (names, _) in labels.items()}
    classes = choose_classes(named, for_training)
    first = next(iter(images.values()))
    units = _common_units(first, images)
    eight_bit = units.scale == 255 and all(is_eight_bit(x.array) for x in images.values())
    index_of = {label: index for index, label in enumerate(classes)}
    splits = {}
    for split, x in images.items():
        names, picks = labels[split]
        y_name = arrays[split][1].name
        if len(x.array) != len(picks):
            raise CnnError(
                f"{x.name} has {len(x.array):,} pictures but {y_name} has {len(picks):,} labels"
            )
        if x.array.shape[1:] != first.array.shape[1:]:
            raise CnnError(
                f"the pictures in {x.name} are {format_shape(x.array.shape[1:])} "
                f"but those in {first.name} are {format_shape(first.array.shape[1:])}"
            )
        splits[split] = Split.of_arrays(
            np.ascontiguousarray(x.array, np.uint8 if eight_bit else np.float32),
            np.array([index_of[label] for label in names], np.int32)[picks],
        )
    train = splits.get("train") or next(iter(splits.values())).subset(np.arange(0))
    held_out = splits.get("validation"), splits.get("test")
    # A whole set of 0s and 1s is masks, even if a table's reader has made it uint8.
    saved_as = "float32" if units.scale == 1 else first.array.dtype.name
    return Dataset(name, classes, train, *held_out, units.scale, "resize", units.values, saved_as)


def _channels_last(name: str, x: np.ndarray) -> np.ndarray:
    if x.dtype.kind not in "buif":
        raise CnnError(f"{name} holds {x.dtype.name} values, not pixels")
    if not x.size:
        raise CnnError(f"{name} is empty")
    match x.shape:
        case (count, length) if math.isqrt(length) ** 2 == length:
            return x.reshape(count, math.isqrt(length), -1, 1)
        case (_, _, _):
            return x[..., None]
        case (_, first, middle, last):
            if (first <= _FEW_CHANNELS) != (last <= _FEW_CHANNELS):
                channels_first = first <= _FEW_CHANNELS
            else:
                channels_first = first != middle == last
            return x.transpose(0, 2, 3, 1) if channels_first else x
    raise CnnError(
        f"{name} is {format_shape(x.shape) or 'one number'}, "
        "which does not tell the pictures' shape",
        "Reshape it to NxHxW or NxHxWxC.",
    )


def _common_units(train: NamedArray, images: dict[str, NamedArray]) -> Units:
    """The units of the training pictures, which the other splits must not contradict."""
    units = Units.measured(own := levels_of_many(train.array, train.name))
    for name, array in (it for it in images.values() if it is not train):
        levels = levels_of_many(array, name)
        with suppress(UnknownUnitsError):
            if units.range_for(levels, array.dtype) == units.own:
                continue
        ours, theirs = (f"{it.lowest:.5g} to {it.brightest:.5g}" for it in (own, levels))
        raise CnnError(
            f"{train.name} has values from {ours}, but {name} from {theirs}", "Scale them alike."
        )
    return units


def is_eight_bit(x: np.ndarray) -> bool:
    if x.dtype == np.uint8:
        return True
    return bool(x.min() >= 0 and x.max() <= 255 and np.array_equal(x, x.astype(np.uint8)))


def _label_names(name: str, y: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The distinct labels as text, and which of them each picture has."""
    if not y.size:
        raise CnnError(f"{name} is empty")
    if y.ndim == 2 and 1 in y.shape:
        y = y.ravel()
    elif y.ndim == 2 and y.dtype.kind in "buif":
        if not ((np.count_nonzero(y, axis=1) == 1).all() and (y.max(axis=1) == 1).all()):
            raise CnnError(
                f"{name} is {format_shape(y.shape)} but not one-hot", "Give each picture one label."
            )
        y = y.argmax(axis=1)
    if y.ndim != 1 or y.dtype.kind not in "buifSUO":
        raise CnnError(f"{name} is not a list of labels", "Give each picture a number or a name.")
    distinct, picks = np.unique(y, return_inverse=True)
    check_count(len(distinct), MAX_CLASSES, "classes")
    values = distinct.tolist()
    if y.dtype.kind == "S":
        return [composed(value.decode(errors="backslashreplace")) for value in values], picks
    if y.dtype.kind in "UO":
        return list(map(composed, values)), picks
    if odd := [value for value in values if not float(value).is_integer()]:
        raise CnnError(f"{name} has the label {odd[0]:g}", "Labels are whole numbers or names.")
    return [str(int(value)) for value in values], picks
