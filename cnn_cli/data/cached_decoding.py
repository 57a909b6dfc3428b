"""Picture files as one array, for which only those that the cache lacks are decoded."""

import io
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import PIL

from cnn_cli import __version__
from cnn_cli.data import picture_cache
from cnn_cli.data.decoding import Form, Readers, decode, dismiss, help_decode, widened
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
    """Uint8, or float32 with white at the form's scale."""
    rows: np.ndarray
    """Each file's place in `images`, or -1 if it has a problem."""
    digests: np.ndarray
    """For each row of `images`, the three that `Decoded` has."""
    problems: list[CnnError]


class _Deeper(Exception):
    """A picture of more than eight bits has turned up."""


def decode_with_cache(
    paths: Sequence[str], form: Form, threads: int, notify: Notify, team: Team
) -> DecodedFiles:
    """All decode for the leader's cache, then each host for its own if that is another one."""
    gathered = None
    for crew in (team, team.on_host):
        if crew.leads:
            gathered = gathered or _gather(paths, Readers(form, threads, crew), notify)
            dismiss(crew)
        else:
            help_decode(Readers(form, threads, crew))
    return gathered or _gather(paths, Readers(form, threads, ALONE), notify)


def _gather(paths: Sequence[str], readers: Readers, notify: Notify) -> DecodedFiles:
    form = readers.form
    folder = os.path.dirname(os.path.commonprefix(paths))  # noqa: RUF071
    identity = os.path.realpath(folder), form, _VERSION, __version__, PIL.__version__
    family = f"{digest(ascii(identity).encode()):016x}"
    stamped = [_stamp(path, len(folder)) for path in paths]
    stamps = np.array([stamp for stamp, _ in stamped], np.uint64)
    entry = picture_cache.find_entry(family, form.shape)
    kept = _rows_still_wanted(entry, stamps)
    known = set(entry.records["stamp"][kept].tolist() if entry else ())
    wanted = {
        stamp: (path, size)
        for path, (stamp, size) in zip(paths, stamped, strict=True)
        if stamp not in known
    }
    update = _Update(entry, kept, wanted, readers, notify)
    # Failures are never cached: they may pass, and must be named on every run.
    if not entry or len(kept) < len(entry.records) or update.adds_anything():
        entry = update.write(family)
    row_of = {stamp: row for row, stamp in enumerate(entry.records["stamp"].tolist())}
    rows = np.array([row_of.get(stamp, -1) for stamp, _ in stamped], np.int32)
    return DecodedFiles(entry.images, rows, entry.records["digests"], update.problems)


def _stamp(path: str, start: int) -> tuple[int, int]:
    """A number that changes when the file does, and its size."""
    try:
        status = os.stat(path)
    except OSError:
        return digest(os.fsencode(path)), 0
    # The time of the last change of status catches programs that put the other time back.
    times = f"\0{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return digest(os.fsencode(path[start:].lstrip(os.sep) + times)), status.st_size


def _rows_still_wanted(entry: Entry | None, stamps: np.ndarray) -> np.ndarray:
    if entry is None:
        return np.arange(0)
    kept = np.flatnonzero(np.isin(entry.records["stamp"], stamps))
    # The pictures that made an entry deep may be the ones that are gone.
    return kept if entry.images.dtype == np.uint8 or len(kept) == len(entry.records) else kept[:0]


class _Update:
    """The rows of an earlier entry that are still wanted, and the files to add to them."""

    def __init__(
        self,
        earlier: Entry | None,
        kept: np.ndarray,
        wanted: dict[int, tuple[str, int]],
        readers: Readers,
        notify: Notify,
    ) -> None:
        self.earlier, self.kept, self.wanted = earlier, kept, wanted
        self.form, self.readers, self.notify = readers.form, readers, notify
        self.problems: list[CnnError] = []

    def adds_anything(self) -> bool:
        with closing(self._decoded()) as pieces:
            return next(pieces, None) is not None

    def write(self, family: str) -> Entry:
        try:
            return self._write_as(np.uint8, family)
        except _Deeper:
            return self._write_as(np.float32, family)

    def _write_as(self, dtype: Any, family: str) -> Entry:
        shape = self.form.shape
        size = picture_cache.entry_bytes(len(self.kept) + len(self.wanted), shape, dtype)
        try:
            with closing(self._pieces(dtype)) as pieces:
                return picture_cache.store_entry(family, shape, pieces, size)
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
                    raise _Deeper
                fits = images.dtype == dtype
                yield Entry(images if fits else widened(images, self.form.units.scale), records)

    def _copied(self) -> Iterator[Entry]:
        step = _COPIED_BYTES // self.form.shape.size + 1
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
