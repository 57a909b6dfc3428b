"""Well-known data sets, downloaded once into the cache folder."""

import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.formats.cache import cache_root
from cnn_cli.formats.datasets.arrays import Stored, StoredSplits
from cnn_cli.formats.datasets.cifar import read_cifar
from cnn_cli.formats.datasets.idx import read_idx
from cnn_cli.progress import Notice, Progress, Tell

_RETRIES = 2
_CHUNK_BYTES = 1 << 16


class Source(NamedTuple):
    address: str
    checksums: Mapping[str, str]
    """The published checksum of each file."""
    classes: tuple[str, ...] = ()
    """Names for IDX files' numbers."""


_IDX = {
    "train": ("train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"),
    "test": ("t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"),
}


def _idx_checksums(*sums: str) -> dict[str, str]:
    names = (*_IDX["train"], *_IDX["test"])
    return {name: f"md5:{md5}" for name, md5 in zip(names, sums, strict=True)}


NAMED = {
    "mnist": Source(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        _idx_checksums(
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
    ),
    "fashion-mnist": Source(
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
    "cifar10": Source(
        "https://www.cs.toronto.edu/~kriz/",
        {
            "cifar-10-binary.tar.gz": (
                "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
            )
        },
    ),
}


def read_named(name: str, tell: Tell) -> StoredSplits:
    source = NAMED[name]
    folder = cache_root() / "datasets" / name
    _download(source, folder, tell)
    if len(source.checksums) == 1:
        return _read_archive(folder / next(iter(source.checksums)))
    splits = {}
    for split, files in _IDX.items():
        images, labels = (read_idx(folder / file) for file in files)
        if source.classes:
            labels = Stored(labels.name, np.array(source.classes)[labels.array])
        splits[split] = images, labels
    return splits


def _read_archive(path: Path) -> StoredSplits:
    with tarfile.open(path) as archive:
        streams = ((member.name, archive.extractfile(member)) for member in archive)
        return read_cifar({Path(name).name: stream.read() for name, stream in streams if stream})


def _download(source: Source, folder: Path, tell: Tell) -> None:
    """Files that are there with the right checksum are left alone."""
    import pooch
    import requests

    pooch.get_logger().setLevel("ERROR")
    store = pooch.Pooch(folder, source.address, dict(source.checksums), retry_if_failed=_RETRIES)
    if not all((folder / file).exists() for file in source.checksums):
        tell(Notice(f"Downloading {folder.name} into {folder}; later runs skip this."))
    for file in source.checksums:
        bar = _Bar(f"Downloading {file}", tell)
        try:
            store.fetch(file, downloader=pooch.HTTPDownloader(bar, _CHUNK_BYTES))
            continue
        except requests.HTTPError as error:
            cause = f"the server answered {getattr(error.response, 'status_code', 'wrongly')}"
        except requests.RequestException:
            cause = "the connection failed"
        except OSError as error:
            cause = error.strerror or f"{folder} cannot be written"
        except ValueError:
            cause = "what arrived has the wrong checksum"
        finally:
            bar.close()
        raise CnnError(
            f"cannot download {source.address}{file}: {cause}",
            f"Try again, or put {', '.join(source.checksums)} from there in {folder}",
        )


class _Bar:
    """The part of tqdm that pooch calls."""

    def __init__(self, task: str, tell: Tell) -> None:
        self._task, self._tell = task, tell
        self._done = self._total = 0

    @property
    def total(self) -> int:
        return self._total

    @total.setter
    def total(self, total: int) -> None:
        """Each try sets it, to 0 if the server does not say."""
        self._done, self._total = 0, total

    def update(self, count: int) -> None:
        self._done += count
        if self._done < self._total:
            self._tell(Progress(self._task, self._done, self._total))

    def reset(self) -> None:
        self._done = 0

    def close(self) -> None:
        if self._total:
            self._tell(Progress(self._task, self._total, self._total))
        self._total = 0
