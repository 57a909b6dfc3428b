"""Reading a file that is given either as its path or, if it is small or piped, as its bytes."""

import io
from pathlib import Path
from typing import BinaryIO

from cnn_cli.errors import CnnError

FileOrBytes = Path | bytes

PIECE_BYTES = 1 << 20
STRIP_VALUES = 700_000
"""The size of a strip of rows: it fits in the CPU's cache, and makes Python's overhead small."""


def opened(file: FileOrBytes) -> BinaryIO:
    return io.BytesIO(file) if isinstance(file, bytes) else file.open("rb", 1 << 17)


def contents(file: FileOrBytes, limit: int | None = None) -> bytes:
    """All of it, or its first `limit` bytes."""
    if isinstance(file, bytes):
        return file[:limit]
    with file.open("rb") as stream:
        return stream.read(limit)


def read_at_most(stream: BinaryIO, limit: int) -> bytes:
    """Reads in pieces, because `read(limit)` would first allocate the whole limit."""
    taken = io.BytesIO()
    while piece := stream.read(min(PIECE_BYTES, limit - taken.tell())):
        taken.write(piece)
    return taken.getvalue()


def check_piped_length(name: object, length: int, limit: float) -> None:
    """A pipe or a device may never end."""
    if length > limit:
        raise CnnError(f"{name} carries over {limit:,} bytes", "Save it as a file.")
