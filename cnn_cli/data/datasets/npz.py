"""Data sets saved with numpy.savez."""

import math
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np

from cnn_cli.data.datasets.arrays import NamedArray, SplitArrays, check_size
from cnn_cli.errors import CnnError

_SPLIT_WORDS = {
    "train": ("train", ""),
    "validation": ("val", "valid", "validation"),
    "test": ("test",),
}
_IMAGE_WORDS, _LABEL_WORDS = ("x", "images"), ("y", "labels")


def read_npz(path: Path) -> SplitArrays:
    try:
        archive = ZipFile(path)
    except PermissionError:
        raise
    except Exception as error:  # Damage to a zip file surfaces as many types.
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


def _read(archive: ZipFile, name: str) -> NamedArray:
    member, npy = archive.getinfo(f"{name}.npy"), np.lib.format
    # zipfile unpacks the other methods with no bound on memory.
    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise CnnError(f"{name} is not packed as NumPy does it", "Save it with numpy.savez.")
    try:
        with archive.open(member) as stream:
            # Later versions allow a header of 4 GB, which only records with many fields need.
            if npy.read_magic(stream) != (1, 0):
                raise CnnError(f"{name} is not a plain array", "Save it with numpy.savez.")
            shape, _, kind = npy.read_array_header_1_0(stream)
            if kind.hasobject:
                raise CnnError(
                    f"{name} holds pickled Python objects, which could run code when loaded",
                    "Save pictures of one size as numbers, and names with .astype(str).",
                )
            if stream.tell() + math.prod(shape) * kind.itemsize != member.file_size:
                raise CnnError(f"{name} is damaged: its length is not what its header says")
            check_size(name, shape, kind.itemsize)
            stream.seek(0)
            return NamedArray(name, npy.read_array(stream, allow_pickle=False))
    except CnnError:
        raise
    except MemoryError as error:
        raise CnnError(f"{name} is damaged, or too large for this machine's memory") from error
    except Exception as error:  # A damaged header, which is Python source, raises many types.
        raise CnnError(f"{name} is cut short or damaged") from error
