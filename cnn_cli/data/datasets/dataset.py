"""Labelled pictures, in the one form that training and evaluation read."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar, cast

import numpy as np

from cnn_cli.data.digests import digest, pixel_digests
from cnn_cli.errors import CnnError
from cnn_cli.io.units import Levels, TrainingValues, levels_of_many
from cnn_cli.tasks.metrics import Pictures
from cnn_cli.tasks.task import Classification, Task

T = TypeVar("T")
SPLITS = ("train", "validation", "test")
UNSURE = "_unsure"
"""Where sorting puts the pictures that it gives no label."""


def check_count(count: int, limit: int, things: str, hint: str = "") -> None:
    if count > limit:
        raise CnnError(f"it has {count:,} {things}, and the limit is {limit:,}", hint)


@dataclass(frozen=True)
class Split:
    """Each array but `images` has an entry for each picture of the split."""

    images: np.ndarray
    """NxHxWxC and C-contiguous: uint8, or float32 if the data is not 8-bit. It may be mapped from
    a file larger than memory and hold other pictures too, so it is never copied whole."""
    rows: np.ndarray
    """Int32 indices into `images`."""
    targets: np.ndarray
    """In the form that the data set's task gives them."""
    digests: np.ndarray
    """Uint64 hashes of the pictures' pixels before any resizing."""
    files: np.ndarray | None = None
    """The paths, as objects of type str, if the pictures came from files."""
    file_digests: np.ndarray | None = None
    """Nx2, as `file_digests` gives them, if the pictures came from files."""

    @classmethod
    def of_arrays(cls, images: np.ndarray, targets: np.ndarray) -> "Split":
        return cls(images, np.arange(len(images), dtype=np.int32), targets, pixel_digests(images))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def source(self) -> Pictures:
        return Pictures(self.files, self.images, self.rows)

    def subset(self, picks: np.ndarray | slice) -> "Split":
        """The pictures that a mask, a list of indices or a slice picks."""
        arrays = self.rows, self.targets, self.digests, self.files, self.file_digests
        picked: list[Any] = [None if it is None else it[picks] for it in arrays]
        return Split(self.images, *picked)

    def stored_digests(self) -> np.ndarray:
        """The digests that format 1 stored: of each file's bytes, or of each array unchanged."""
        if self.file_digests is not None:
            return self.file_digests[:, 1]
        return np.fromiter((digest(self.images[row]) for row in self.rows), np.uint64, len(self))

    def fingerprinted(self) -> np.ndarray:
        """A row for each picture, of the digests that a model keeps of it."""
        of_files = [] if self.file_digests is None else [self.file_digests[:, 0]]
        return np.stack([self.digests, *of_files], axis=1)

    def all_digests(self) -> np.ndarray:
        """A row for each picture, of the digests under which a model of any format may know it."""
        return np.column_stack([self.fingerprinted(), self.stored_digests()])


@dataclass(frozen=True, eq=False)
class _Splits(Generic[T]):
    name: str
    labels: tuple[str, ...]
    train: T
    """Empty only if the data was not found for training."""
    validation: T | None
    test: T | None

    @property
    def task(self) -> Task:
        return Classification(self.labels)


@dataclass(frozen=True, eq=False)
class Dataset(_Splits[Split]):
    scale: float
    """What to divide the stored pixels by to reach 0-1."""
    framing: str
    values: TrainingValues = TrainingValues()  # noqa: RUF009
    saved_as: str = "uint8"
    """The arrays' type before they were made uint8 or float32."""

    @property
    def splits(self) -> list[Split]:
        return [it for it in (self.train, self.validation, self.test) if it is not None]

    def mapped(self, change: Callable[[Split], Split]) -> "Dataset":
        train, validation, test = (
            None if it is None else change(it) for it in (self.train, self.validation, self.test)
        )
        return replace(self, train=cast(Split, train), validation=validation, test=test)

    def levels(self, split: Split) -> Levels:
        """The levels of a split that came from arrays, for the type that those were saved in."""
        levels = levels_of_many(split.images, rows=split.rows)
        is_narrowed = levels.kind == "8-bit" and self.saved_as != "uint8"
        return levels._replace(kind="whole") if is_narrowed else levels


class Files(NamedTuple):
    paths: list[str]
    targets: np.ndarray


class Listing(_Splits[Files]):
    """Labelled picture files, none of them read yet."""
