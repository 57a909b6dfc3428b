"""Data sets saved with numpy.savez."""

import zlib
from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile, ZipFile

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.formats.datasets.arrays import Stored, StoredSplits

_SPLIT_WORDS = {
    "train": ("train", ""),
    "validation": ("val", "valid", "validation"),
    "test": ("test",),
}
_IMAGE_WORDS, _LABEL_WORDS = ("x", "images"), ("y", "labels")
_DAMAGE = (BadZipFile, EOFError, OverflowError, RuntimeError, TokenError, ValueError, zlib.error)


def read_npz(path: Path) -> StoredSplits:
    try:
        archive = ZipFile(path)
    except _DAMAGE as error:
        raise CnnError("cut short or not an .npz file", "Save it with numpy.savez.") from error
    with archive:
        names = [member[:-4] for member in archive.namelist() if member.endswith(".npy")]
        splits = {}
        for split, words in _SPLIT_WORDS.items():
            x, y = _find(names, words, _IMAGE_WORDS), _find(names, words, _LABEL_WORDS)
            if x and y:
                splits[split] = _read(archive, x), _read(archive, y)
            elif x or y:
                raise CnnError(f"it has {x or y} but no {'y' if x else 'x'}_{words[0]}")
    if not splits:
        raise CnnError(
            f"it has no x_train and y_train, only {', '.join(names[:8]) or 'other files'}",
            "Save it with numpy.savez(file, x_train=..., y_train=...).",
        )
    return splits


def _find(names: list[str], splits: tuple[str, ...], roles: tuple[str, ...]) -> str | None:
    """The array called x_train, X_train, trainX, train_images or the like."""
    spellings = {name.lower().replace("_", ""): name for name in names}
    wanted = (key for split in splits for role in roles for key in (role + split, split + role))
    return next((spellings[key] for key in wanted if key in spellings), None)


def _read(archive: ZipFile, name: str) -> Stored:
    try:
        with archive.open(f"{name}.npy") as stream:
            array = np.lib.format.read_array(stream, allow_pickle=False)
            if stream.read(1):
                raise CnnError(f"{name} is damaged: it is longer than its header says")
    except MemoryError as error:
        raise CnnError(f"{name} is damaged, or too large for this machine's memory") from error
    except _DAMAGE as error:
        if "Object arrays" in str(error):
            raise CnnError(
                f"{name} holds pickled Python objects, which could run code when loaded",
                "Save pictures of one size as numbers, and names with .astype(str).",
            ) from error
        raise CnnError(f"{name} is cut short or damaged") from error
    return Stored(name, array)
