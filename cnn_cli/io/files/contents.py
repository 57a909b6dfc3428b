"""A file's contents, which are left on disk if they are large."""

import io
from pathlib import Path
from typing import BinaryIO

FileOrBytes = Path | bytes

PIECE_BYTES = 1 << 20
STRIP_VALUES = 700_000
"""Few enough to stay in the cache, and enough that Python's share of the time is small."""


def opened(file: FileOrBytes) -> BinaryIO:
    return io.BytesIO(file) if isinstance(file, bytes) else file.open("rb", 1 << 17)


def contents(file: FileOrBytes, limit: int | None = None) -> bytes:
    """All of it, or its first `limit` bytes."""
    if isinstance(file, bytes):
        return file[:limit]
    with file.open("rb") as stream:
        # Room is made for the whole limit before anything is read.
        is_shorter = limit is not None and file.is_file() and file.stat().st_size < limit
        return stream.read(None if is_shorter else limit)
