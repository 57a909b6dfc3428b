"""Labelled pictures, in the one form that training and evaluation read."""

import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

SPLITS = ("train", "validation", "test")
UNSURE = "_unsure"
"""Where sorting puts the pictures that it gives no label."""


def digest(contents: Any) -> int:
    """64 bits that tell a file's bytes, or an array's, from any other's."""
    return int.from_bytes(hashlib.sha256(contents).digest()[:8])


@dataclass(frozen=True)
class Split:
    """Each array but `images` has an entry for each picture of the split."""

    images: np.ndarray
    """NxHxWxC and C-contiguous: uint8, or float32 if the data is not 8-bit. It may be mapped from
    a file larger than memory and hold other pictures too, so it is never copied whole."""
    rows: np.ndarray
    """Int32 indices into `images`."""
    labels: np.ndarray
    """Int32 indices into the data set's label names."""
    digests: np.ndarray
    """Uint64, of the pictures as they were found, before any resizing."""
    files: np.ndarray | None = None
    """The paths, as objects of type str, if the pictures came from files."""

    @classmethod
    def of_arrays(cls, images: np.ndarray, labels: np.ndarray) -> "Split":
        digests = np.fromiter(map(digest, images), np.uint64, len(images))
        return cls(images, np.arange(len(images), dtype=np.int32), labels, digests)

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, picks: np.ndarray | slice) -> "Split":
        """The pictures that a mask, a list of indices or a slice picks."""
        files = None if self.files is None else self.files[picks]
        return Split(self.images, self.rows[picks], self.labels[picks], self.digests[picks], files)


@dataclass(frozen=True)
class Dataset:
    name: str
    labels: tuple[str, ...]
    train: Split
    validation: Split | None
    test: Split | None
    scale: float
    """What to divide the stored pixels by to reach 0-1."""
    framing: str


class Files(NamedTuple):
    paths: list[str]
    labels: np.ndarray
    """Int32 indices into the listing's label names."""


@dataclass(frozen=True, eq=False)
class Listing:
    """Labelled picture files, none of them read yet."""

    name: str
    labels: tuple[str, ...]
    train: Files
    """Empty only if the data was not found for training; so is a Dataset's."""
    validation: Files | None
    test: Files | None
