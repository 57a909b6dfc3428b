"""Well-known data sets, downloaded once into the cache folder."""

import os
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnn_cli.data.datasets.arrays import NamedArray, SplitArrays
from cnn_cli.data.datasets.cifar import read_cifar
from cnn_cli.data.datasets.idx import read_idx
from cnn_cli.io.files.atomic import make_folder, write_whole
from cnn_cli.io.files.cache import cache_root
from cnn_cli.io.files.downloads import download, matches
from cnn_cli.progress import Notify


class Download(NamedTuple):
    address: str
    checksums: Mapping[str, str]
    """The published checksum of each file."""
    classes: tuple[str, ...] = ()
    """The class names for the label numbers in IDX files."""


_IDX = {
    "train": ("train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"),
    "test": ("t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"),
}


def _idx_checksums(*sums: str) -> dict[str, str]:
    names = (*_IDX["train"], *_IDX["test"])
    return {name: f"md5:{md5}" for name, md5 in zip(names, sums, strict=True)}


NAMED = {
    "mnist": Download(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        _idx_checksums(
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
    ),
    "fashion-mnist": Download(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        _idx_checksums(
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
        (
            *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
            *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
        ),
    ),
    "cifar10": Download(
        "https://www.cs.toronto.edu/~kriz/",
        {
            "cifar-10-binary.tar.gz": (
                "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
            )
        },
    ),
}


def read_named(name: str, notify: Notify) -> SplitArrays:
    source = NAMED[name]
    folder = cache_root() / "datasets" / name
    _download(source, folder, notify)
    if len(source.checksums) == 1:
        with tarfile.open(folder / next(iter(source.checksums))) as archive:
            streams = ((Path(it.name).name, archive.extractfile(it)) for it in archive)
            return read_cifar({file: stream.read() for file, stream in streams if stream})
    splits = {}
    for split, files in _IDX.items():
        images, labels = (read_idx(folder / file) for file in files)
        if source.classes:
            labels = NamedArray(labels.name, np.array(source.classes)[labels.array])
        splits[split] = images, labels
    return splits


def _download(source: Download, folder: Path, notify: Notify) -> None:
    """Files that are there with the right checksum are left alone."""
    missing = {
        file: checksum
        for file, checksum in source.checksums.items()
        if not (os.path.isfile(folder / file) and matches((folder / file).read_bytes(), checksum))
    }
    if missing:
        notify(f"Downloading {folder.name} into {folder}; later runs skip this.")
        make_folder(folder)
    hint = f"Try again, or put {', '.join(source.checksums)} from there in {folder}"
    for file, checksum in missing.items():
        with write_whole(folder / file) as stream:
            stream.write(download(source.address + file, checksum, hint, notify))
