"""Many picture files read at once, on every core."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from cnn_cli.concurrency import in_order
from cnn_cli.data.digests import file_digests, picture_digest
from cnn_cli.data.preprocessing.framing import MOST_READERS, read_input
from cnn_cli.errors import CnnError
from cnn_cli.graph.tensors import Shape
from cnn_cli.io.units import Units
from cnn_cli.parallel.team import Team

MAX_FILE_BYTES = 2_000_000_000
_CHUNK_BYTES = 400_000
"""A chunk's files and pixels: enough to outweigh a message, yet quick to interrupt."""
_CHUNKS_A_ROUND = 8

Item = TypeVar("Item")
Result = TypeVar("Result")


class InputSpec(NamedTuple):
    """The shape, framing and units that every file is decoded to."""

    shape: Shape
    framing: str
    units: Units


class DecodedChunk(NamedTuple):
    pixels: np.ndarray
    """A picture a file: uint8 if all are, else float32 with white at the spec's scale."""
    digests: list[tuple[int, int, int]]
    """For each picture: the digest of its pixels, then the two of its file."""
    problems: list[CnnError | None]
    """One for each file. A file with a problem has no pixels and no digest."""


class Readers(NamedTuple):
    spec: InputSpec
    threads: int
    team: Team

    def read(self, chunks: Sequence[Sequence[str]]) -> Iterator[DecodedChunk]:
        return on_readers(partial(decode_chunk, spec=self.spec), chunks, self.threads)


def decode(paths: Sequence[str], sizes: Sequence[int], readers: Readers) -> Iterator[DecodedChunk]:
    """The files in order, a chunk at a time. The rest of the team must be in `help_decode`."""
    work = np.cumsum(np.add(sizes, readers.spec.shape.size)) // _CHUNK_BYTES
    starts = np.unique(work, return_index=True)[1].tolist()
    ends = [*starts[1:], len(paths)]
    chunks = [paths[start:end] for start, end in zip(starts, ends, strict=False)]
    if (team := readers.team).size == 1:
        yield from readers.read(chunks)
        return
    # A round is finished before any of it is yielded, so stopping early leaves no rank waiting.
    each = _CHUNKS_A_ROUND * readers.threads * team.size
    for start in range(0, len(chunks), each):
        yield from list(team.in_turn(team.broadcast(chunks[start : start + each]), readers.read))


def help_decode(readers: Readers) -> None:
    """Take a share of whatever the leader decodes, until it calls `dismiss_helpers`."""
    while chunks := readers.team.broadcast(None):
        list(readers.team.in_turn(chunks, readers.read))


def dismiss_helpers(team: Team) -> None:
    team.broadcast(None)


def decode_chunk(paths: Sequence[str], spec: InputSpec) -> DecodedChunk:
    pictures, of_files = [], []
    of_pixels: list[int] = []
    problems: list[CnnError | None] = []
    for path in paths:
        try:
            data = read_whole(path)
            pictures.append(
                read_input(data, path, *spec, lambda it: of_pixels.append(picture_digest(it)))
            )
            of_files.append(file_digests(data))
            problems.append(None)
        except CnnError as error:
            # Its traceback would keep the picture alive.
            problems.append(CnnError(error.message, error.hint))
    if any(picture.dtype != np.uint8 for picture in pictures):
        scale = np.float32(spec.units.scale)
        pictures = [widened(it, scale) if it.dtype == np.uint8 else it * scale for it in pictures]
    pixels = np.array(pictures) if pictures else np.empty((0, *spec.shape), np.uint8)
    digests = [(first, *rest) for first, rest in zip(of_pixels, of_files, strict=True)]
    return DecodedChunk(pixels, digests, problems)


def widened(pixels: np.ndarray, scale: float | np.floating) -> np.ndarray:
    """Eight-bit pixels as float32 with white at `scale`."""
    return (pixels * (float(scale) / 255)).astype(np.float32)


def read_whole(path: str) -> bytes:
    try:
        status = os.stat(path)
        # Opening a pipe would wait for ever.
        if not stat.S_ISREG(status.st_mode):
            raise CnnError(f"{path} is not a file")
        if status.st_size > MAX_FILE_BYTES:
            raise CnnError(f"{path} has {status.st_size:,} bytes; the limit is {MAX_FILE_BYTES:,}")
        with open(path, "rb", buffering=0) as stream:
            return stream.read()
    except OSError as error:
        raise CnnError(f"cannot read {path}: {error.strerror}") from error


def on_readers(
    work: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> Iterator[Result]:
    """Even one item goes to a process: if libvips ran in this one, it could never fork again."""
    return in_order(work, items, max(min(threads, MOST_READERS, len(items)), 1), fork=True)
