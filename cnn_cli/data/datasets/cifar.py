"""CIFAR-10 and CIFAR-100 in binary form. Each record is one or two labels, then three planes."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from cnn_cli.data.datasets.arrays import NamedArray, SplitArrays, check_size
from cnn_cli.errors import CnnError
from cnn_cli.io.files.contents import FileOrBytes, contents
from cnn_cli.io.matrices import text

_SHAPE, _PIXEL_BYTES = (3, 32, 32), 3072
_KINDS = (
    ({"train": r"data_batch_\d+\.bin", "test": r"test_batch\.bin"}, 1, "batches.meta.txt", 10),
    ({"train": r"train\.bin", "test": r"test\.bin"}, 2, "fine_label_names.txt", 100),
)
"""Each split's files, the bytes of labels in a record, the file of names, and the classes."""


def read_cifar_folder(folder: Path) -> SplitArrays:
    """The splits in `folder`; empty if there are none."""
    found = (path for path in folder.iterdir() if path.suffix in (".bin", ".txt"))
    return read_cifar({path.name: path for path in found if path.is_file()})


def read_cifar(files: Mapping[str, FileOrBytes]) -> SplitArrays:
    for patterns, label_bytes, names_file, classes in _KINDS:
        splits = {}
        for split, pattern in patterns.items():
            if not (names := sorted(name for name in files if re.fullmatch(pattern, name))):
                continue
            batches = [files[it] for it in names]
            size = sum(len(it) if isinstance(it, bytes) else it.stat().st_size for it in batches)
            check_size(f"the {split} split", (size // (label_bytes + _PIXEL_BYTES), *_SHAPE), 1)
            records = np.concatenate(
                [_records(files[it], it, label_bytes, classes) for it in names]
            )
            labels = records[:, label_bytes - 1]
            if names_file in files:
                labels = _class_names(files[names_file], names_file, labels.max())[labels]
            images = records[:, label_bytes:].reshape(-1, *_SHAPE)
            splits[split] = NamedArray(names[0], images), NamedArray(names[0], labels)
        if splits:
            return splits
    return {}


def _records(file: FileOrBytes, name: str, label_bytes: int, classes: int) -> np.ndarray:
    data, length = contents(file), label_bytes + _PIXEL_BYTES
    if not data or len(data) % length:
        raise CnnError(f"{name} is cut short, or not a CIFAR batch", "Fetch it again.")
    records = np.frombuffer(data, np.uint8).reshape(-1, length)
    if (highest := records[:, label_bytes - 1].max()) >= classes:
        raise CnnError(f"{name} has the label {highest}, so it is not a batch of CIFAR-{classes}")
    return records


def _class_names(file: FileOrBytes, name: str, highest: int) -> np.ndarray:
    lines = text.decode(contents(file), name).splitlines()
    names = [line.strip() for line in lines if line.strip()]
    if len(names) <= highest:
        raise CnnError(f"{name} has {len(names)} names, but the labels go up to {highest}")
    return np.array(names, object)
