"""Decoding picture files into one array. Those that are in the cache are not decoded again."""

import io
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import PIL

from cnn_cli import __version__
from cnn_cli.data import picture_cache
from cnn_cli.data.decoding import InputSpec, Readers, decode, dismiss_helpers, help_decode, widened
from cnn_cli.data.digests import digest
from cnn_cli.data.picture_cache import RECORD, Entry
from cnn_cli.errors import CnnError
from cnn_cli.parallel.team import ALONE, Team
from cnn_cli.progress import Notify, Progress

MAX_BYTES_WITHOUT_CACHE = 2_000_000_000

_VERSION = 3
"""Raise it when `read_input` gives other pixels."""
_COPIED_BYTES = 1 << 24
_TASK = "Reading pictures"


class DecodedFiles(NamedTuple):
    images: np.ndarray
    """Uint8, or float32 with white at the spec's scale."""
    rows: np.ndarray
    """Each file's place in `images`, or -1 if it has a problem."""
    digests: np.ndarray
    """For each row of `images`, the three that `DecodedChunk` has."""
    problems: list[CnnError]


class _NeedsFloatsError(Exception):
    """A picture of more than eight bits has turned up."""


def decode_with_cache(
    paths: Sequence[str], spec: InputSpec, threads: int, notify: Notify, team: Team
) -> DecodedFiles:
    """All workers help to fill the leader's cache. Then any host that has its own fills that."""
    files = None
    for group in (team, team.on_host):
        if group.leads:
            files = files or _update_cache(paths, Readers(spec, threads, group), notify)
            dismiss_helpers(group)
        else:
            help_decode(Readers(spec, threads, group))
    return files or _update_cache(paths, Readers(spec, threads, ALONE), notify)


def _update_cache(paths: Sequence[str], readers: Readers, notify: Notify) -> DecodedFiles:
    spec = readers.spec
    folder = os.path.dirname(os.path.commonprefix(paths))  # noqa: RUF071
    identity = os.path.realpath(folder), spec, _VERSION, __version__, PIL.__version__
    key = f"{digest(ascii(identity).encode()):016x}"
    stamped = [_stamp(path, len(folder)) for path in paths]
    stamps = np.array([stamp for stamp, _ in stamped], np.uint64)
    entry = picture_cache.find_entry(key, spec.shape)
    kept = _rows_still_wanted(entry, stamps)
    known = set(entry.records["stamp"][kept].tolist() if entry else ())
    wanted = {
        stamp: (path, size)
        for path, (stamp, size) in zip(paths, stamped, strict=True)
        if stamp not in known
    }
    update = _Update(entry, kept, wanted, readers, notify)
    # Failures are never cached: they may be temporary, and must be reported on every run.
    if not entry or len(kept) < len(entry.records) or update.adds_anything():
        entry = update.write(key)
    row_of = {stamp: row for row, stamp in enumerate(entry.records["stamp"].tolist())}
    rows = np.array([row_of.get(stamp, -1) for stamp, _ in stamped], np.int32)
    return DecodedFiles(entry.images, rows, entry.records["digests"], update.problems)


def _stamp(path: str, start: int) -> tuple[int, int]:
    """A number that changes when the file does, and its size."""
    try:
        status = os.stat(path)
    except OSError:
        return digest(os.fsencode(path)), 0
    # The ctime catches programs that restore a file's mtime after changing it.
    times = f"\0{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return digest(os.fsencode(path[start:].lstrip(os.sep) + times)), status.st_size


def _rows_still_wanted(entry: Entry | None, stamps: np.ndarray) -> np.ndarray:
    if entry is None:
        return np.arange(0)
    kept = np.flatnonzero(np.isin(entry.records["stamp"], stamps))
    # An entry of floats that lost files may now fit in 8 bits, so it is decoded afresh.
    return kept if entry.images.dtype == np.uint8 or len(kept) == len(entry.records) else kept[:0]


@dataclass
class _Update:
    """The rows of an earlier entry that are still wanted, and the files to add to them."""

    earlier: Entry | None
    kept: np.ndarray
    wanted: dict[int, tuple[str, int]]
    """The path and size of each file to decode, by its stamp."""
    readers: Readers
    notify: Notify
    problems: list[CnnError] = field(default_factory=list)

    def adds_anything(self) -> bool:
        with closing(self._decoded()) as pieces:
            return next(pieces, None) is not None

    def write(self, key: str) -> Entry:
        try:
            return self._write_as(np.uint8, key)
        except _NeedsFloatsError:
            return self._write_as(np.float32, key)

    def _write_as(self, dtype: Any, key: str) -> Entry:
        shape = self.readers.spec.shape
        size = picture_cache.entry_bytes(len(self.kept) + len(self.wanted), shape, dtype)
        try:
            with closing(self._pieces(dtype)) as pieces:
                return picture_cache.store_entry(key, shape, pieces, size)
        except (OSError, CnnError) as error:
            cause = error.__cause__ if isinstance(error, CnnError) else error
            if not isinstance(cause, OSError):
                raise
            problem = f"cannot write to {picture_cache.cache_folder()}: {cause.strerror}"
        if size > MAX_BYTES_WITHOUT_CACHE:
            raise CnnError(
                f"the pictures take {size / 1e9:,.1f} GB once decoded, and cnn {problem}",
                "Make room there, or use a smaller --size.",
            )
        stream = io.BytesIO()
        with closing(self._pieces(dtype)) as pieces:
            picture_cache.write_entry(stream, pieces)
        self.notify(f"The pictures are held in memory, since cnn {problem}.")
        return picture_cache.parse_entry(stream.getbuffer(), shape)

    def _pieces(self, dtype: Any) -> Generator[Entry, None, None]:
        with closing(self._decoded()) as decoded:
            for images, records in chain(self._copied(), decoded):
                if images.dtype != dtype and dtype == np.uint8:
                    raise _NeedsFloatsError
                fits = images.dtype == dtype
                yield Entry(
                    images if fits else widened(images, self.readers.spec.units.scale), records
                )

    def _copied(self) -> Iterator[Entry]:
        step = _COPIED_BYTES // self.readers.spec.shape.size + 1
        for start in range(0, len(self.kept), step):
            assert self.earlier
            rows = self.kept[start : start + step]
            yield Entry(self.earlier.images[rows], self.earlier.records[rows])

    def _decoded(self) -> Generator[Entry, None, None]:
        self.problems = []
        if not self.wanted:
            return
        paths, sizes = zip(*self.wanted.values(), strict=True)
        stamps, done = list(self.wanted), 0
        chunks: Any = decode(paths, sizes, self.readers)
        try:
            for pixels, digests, problems in chunks:
                good = [stamps[done + at] for at, problem in enumerate(problems) if not problem]
                self.problems += filter(None, problems)
                done += len(problems)
                self.notify(Progress(_TASK, done, len(paths)))
                if good:
                    yield Entry(pixels, np.array(list(zip(good, digests, strict=True)), RECORD))
        finally:
            chunks.close()
            if done < len(paths):
                self.notify(Progress(_TASK, len(paths), len(paths)))
