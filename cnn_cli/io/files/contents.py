"""A file's contents, which are left on disk if they are large."""

import io
from pathlib import Path
from typing import BinaryIO

FileOrBytes = Path | bytes

PIECE_BYTES = 1 << 20
STRIP_VALUES = 700_000
"""Few enough to stay in the cache, and enough that Python's share of the time is small."""


def opened(stored: FileOrBytes) -> BinaryIO:
    return io.BytesIO(stored) if isinstance(stored, bytes) else stored.open("rb", 1 << 17)


def contents(stored: FileOrBytes, limit: int | None = None) -> bytes:
    """All of it, or its first `limit` bytes."""
    if isinstance(stored, bytes):
        return stored[:limit]
    with stored.open("rb") as stream:
        # Room is made for the whole limit before anything is read.
        is_shorter = limit is not None and stored.is_file() and stored.stat().st_size < limit
        return stream.read(None if is_shorter else limit)
