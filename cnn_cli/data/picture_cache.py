"""Decoded pictures, kept in files that are mapped into memory.

An entry is the pixels, a record for each picture, and a footer. It is written whole and never
changed, so runs need no lock. Its name starts with a key for its pictures' folder and format.
"""

import errno
import mmap
import os
import shutil
import struct
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from isal.isal_zlib import crc32

from cnn_cli.graph.tensors import Shape
from cnn_cli.io.files.atomic import write_whole
from cnn_cli.io.files.cache import cache_root

MOST_BYTES = 10_000_000_000
"""In all, unless the entry in use is larger by itself."""
KEPT_SECONDS = 30 * 24 * 3600

RECORD = np.dtype([("stamp", "<u8"), ("digests", "<u8", 3)])
_ABANDONED_SECONDS = 600
_FOOTER = struct.Struct("<QII")
"""The number of pictures, the bytes in a value, and the checksum of all before."""
_TYPES = {1: np.uint8, 4: np.float32}
_CHECKED_BYTES = 1 << 26


class Entry(NamedTuple):
    images: np.ndarray
    records: np.ndarray


def cache_folder() -> Path:
    return cache_root() / "pictures"


def entry_bytes(count: int, shape: Shape, dtype: Any) -> int:
    return count * (shape.size * np.dtype(dtype).itemsize + RECORD.itemsize) + _FOOTER.size


def find_entry(key: str, shape: Shape) -> Entry | None:
    """The newest entry with that key, unless it is damaged."""
    with suppress(OSError, ValueError):
        path = max(cache_folder().glob(f"{key}-*"), key=os.path.getmtime)
        entry = _open(path, shape, check=True)
        with suppress(OSError):
            os.utime(path)
        return entry
    return None


def store_entry(key: str, shape: Shape, pieces: Iterable[Entry], size: int) -> Entry:
    """Replace the key's entry by one of about `size` bytes. Raises OSError or CnnError."""
    folder = cache_folder()
    folder.parent.mkdir(parents=True, exist_ok=True)
    # The pictures may be private.
    folder.mkdir(0o700, exist_ok=True)
    _prune(folder, size)
    if shutil.disk_usage(folder).free < size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    earlier = list(folder.glob(f"{key}-*"))
    # A new name, since Windows cannot replace a file that another run has mapped.
    path = folder / f"{key}-{os.urandom(4).hex()}"
    with write_whole(path) as stream:
        write_entry(stream, pieces)
    entry = _open(path, shape, check=False)
    for old in earlier:
        with suppress(OSError):
            old.unlink()
    return entry


def write_entry(stream: BinaryIO, pieces: Iterable[Entry]) -> None:
    """The pieces must be of one type."""
    records, itemsize, checksum = [np.empty(0, RECORD)], 1, 0
    for piece in pieces:
        stream.write(piece.images.data)
        records.append(piece.records)
        itemsize, checksum = piece.images.itemsize, crc32(piece.images.data, checksum)
    index = np.concatenate(records)
    stream.write(index.tobytes())
    stream.write(_FOOTER.pack(len(index), itemsize, crc32(index.tobytes(), checksum)))


def parse_entry(buffer: Any, shape: Shape, check: bool = False) -> Entry:
    """Views of `buffer`. Raises ValueError if it is damaged."""
    body = memoryview(buffer)[: -_FOOTER.size]
    count, itemsize, expected = _FOOTER.unpack(bytes(buffer[-_FOOTER.size :]).rjust(_FOOTER.size))
    pixel_bytes = count * shape.size * itemsize
    if itemsize not in _TYPES or len(buffer) != entry_bytes(count, shape, _TYPES[itemsize]):
        raise ValueError("the entry has the wrong length")
    if check:
        checksum = 0
        for start in range(0, len(body), _CHECKED_BYTES):
            checksum = crc32(body[start : start + _CHECKED_BYTES], checksum)
        if checksum != expected:
            raise ValueError("the entry has the wrong checksum")
    images = np.frombuffer(body[:pixel_bytes], _TYPES[itemsize]).reshape(count, *shape)
    return Entry(images, np.frombuffer(body[pixel_bytes:], RECORD))


def _open(path: Path, shape: Shape, check: bool) -> Entry:
    with path.open("rb") as stream:
        return parse_entry(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ), shape, check)


def _prune(folder: Path, needed: int) -> None:
    """Remove leftovers and the least recently used entries. Runs that have one mapped go on."""
    files = []
    for path in folder.iterdir():
        with suppress(OSError):
            status = path.stat()
            files.append((time.time() - status.st_mtime, status.st_size, path))
    spare = shutil.disk_usage(folder).free + sum(size for _, size, _ in files)
    # Nothing is removed to make room for an entry that cannot fit anyway.
    room = min(MOST_BYTES, spare) - needed if needed <= spare else MOST_BYTES
    for age, size, path in sorted(files):
        if path.name.startswith("."):
            is_wanted = age < _ABANDONED_SECONDS
        else:
            room -= size
            is_wanted = age < KEPT_SECONDS and room >= 0
        if not is_wanted:
            with suppress(OSError):
                path.unlink()
