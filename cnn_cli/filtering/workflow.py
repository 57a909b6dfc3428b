"""Running `convolve` or `pool`: each input is read, filtered and written, several at a time."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property
from io import BytesIO
from typing import NamedTuple

import numpy as np

from cnn_cli.backends.devices import select_card
from cnn_cli.concurrency import in_order
from cnn_cli.cores import usable_cores
from cnn_cli.errors import CnnError
from cnn_cli.filtering.chains import FeatureMap, to_gray
from cnn_cli.filtering.destinations import Target, WorkItem, is_done, is_stream
from cnn_cli.filtering.reading import PICTURE_FORMATS, TYPED, LoadedInput, as_one, read_input
from cnn_cli.filtering.rendering import Renderer
from cnn_cli.filtering.settings import FilterSettings
from cnn_cli.filtering.strips import Engine
from cnn_cli.geometry import channels_first_note
from cnn_cli.io.files.atomic import WriteError
from cnn_cli.io.files.contents import FileOrBytes
from cnn_cli.io.files.saving import saving
from cnn_cli.io.images.formats import UnreadableError
from cnn_cli.io.images.picture import MAX_PIXELS
from cnn_cli.io.images.streams import (
    Piped,
    frame_name,
    is_concatenated,
    is_netpbm,
    may_hold_several,
    split,
)

_MANY_FILES = 16
_MOST_NOTES = 64
"""Each frame of an endless stream could add one."""
_FILES_ON_A_GPU = 4
"""While one is on the GPU, the others are being decoded or encoded. Each is whole in memory."""


class Result(NamedTuple):
    target: Target
    summary: str | None = None
    """Its size, for people; None for a file that is already there and is skipped."""
    data: Iterable[bytes] | None = None
    """The bytes for the caller to write, if the target is a stream, so that they arrive in order.

    Later frames are read and filtered only as they are asked for, which may raise a CnnError.
    """
    error: CnnError | None = None
    """Why it could not be saved."""
    array: np.ndarray | None = None


@dataclass
class Outcome:
    """The results, notes and error of one input."""

    results: list[Result] = field(default_factory=list)
    explanation: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    preview: np.ndarray | None = None
    error: CnnError | None = None


def choose_engine(gpu: bool, threads: int | None, notify: Callable[[str], None]) -> Engine:
    if not gpu:
        return Engine(np, threads or usable_cores())
    from cnn_cli.filtering.gpu_engine import gpu_engine

    return gpu_engine(threads or usable_cores(), notify)


def run(items: Sequence[WorkItem], settings: FilterSettings, engine: Engine) -> Iterator[Outcome]:
    _reuse_memory()
    # Threads take whole files where they can, since one file cannot be decoded in parallel.
    on_cpu = engine.xp is np
    at_once = min(engine.threads, len(items) or 1, engine.threads if on_cpu else _FILES_ON_A_GPU)
    if any(isinstance(item.data, Piped) for item in items):
        at_once = 1  # A thread that waits for a pipe could not be interrupted.
    each = engine._replace(threads=engine.threads // at_once)
    is_batch = on_cpu and at_once > 1 and len(items) >= _MANY_FILES
    to_files = not settings.preview and all(t.derived for item in items for t in item.targets)
    fork = is_batch and to_files
    return in_order(lambda item: _Run(item, settings, each).attempt(), items, at_once, fork=fork)


@cache
def _reuse_memory() -> None:
    """Once glibc has freed a block this large, it reuses smaller ones instead of mapping pages."""
    np.empty(30 << 20, np.uint8)


class _Run:
    """Reads, filters and writes one input."""

    def __init__(self, item: WorkItem, settings: FilterSettings, engine: Engine) -> None:
        self.item, self.settings, self.engine = item, settings, engine
        self.name = "the input" if item.input_format == TYPED else item.input.label
        self.max_pixels = settings.max_pixels or MAX_PIXELS
        self.outcome = Outcome()

    def attempt(self) -> Outcome:
        targets = self.item.targets
        if targets and all(is_done(target, self.settings) for target in targets):
            return Outcome([Result(target) for target in targets])
        if self.engine.card is not None:
            select_card(self.engine.card)
        try:
            if self._is_frame_by_frame():
                self.outcome.results.append(self._save_frame_by_frame(*targets))
            else:
                for result in self._filter(self._read_whole(), targets, 1):
                    self.outcome.results.append(result)
        except CnnError as error:
            self.outcome.error = _copy_of(error)
        return self.outcome

    @contextmanager
    def _reporting_memory(self, name: str) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            memory = "memory" if self.engine.xp is np else "memory, on the host or the GPU"
            raise CnnError(f"{name}: out of {memory}", "Try --threads 1.") from None

    @cached_property
    def _is_split(self) -> bool:
        """Whether pictures may follow one another in the input."""
        input, data = self.item.input, self.item.data
        if data is not None:
            return isinstance(data, Piped)
        return may_hold_several(input) or is_concatenated(input)

    def _read_each(self) -> Iterator[LoadedInput]:
        """The input, or each of the pictures that follow one another in it."""
        input, data = self.item.input, self.item.data
        pieces: Iterable[FileOrBytes | np.ndarray]
        with self._reporting_memory(self.name):
            if isinstance(data, Piped):
                pieces = itertools.chain([data.first], data.rest)
            elif data is not None:
                pieces = [data]
            else:
                pieces = split(input) if self._is_split else [input.file_or_bytes()]
            for number, piece in enumerate(pieces, 1):
                name = frame_name(self.name, number)
                yield read_input(piece, name, self.item.input_format, self.max_pixels)

    def _read_whole(self) -> LoadedInput:
        pictures = self._read_each()
        first = next(pictures)
        if (second := next(pictures, None)) is None:
            return first
        # Checked before the rest is read, since a camera's stream never ends.
        format = PICTURE_FORMATS.get(self.item.format)
        if not (format and format.frames):
            raise CnnError(
                f"{self.name} has several frames, which {self.item.format.upper()} cannot hold",
                "Write TIFF, GIF, WebP or PNG, or send pictures on one at a time with -o -.",
            )
        with self._reporting_memory(self.name):
            return as_one(itertools.chain([first, second], pictures), self.name, self.max_pixels)

    def _is_frame_by_frame(self) -> bool:
        """Whether both the input and the result can be pictures one after another."""
        format, targets = self.item.format, self.item.targets
        if format not in PICTURE_FORMATS or len(targets) != 1:
            return False
        return self._is_split and (is_stream(targets[0]) or is_netpbm(PICTURE_FORMATS[format]))

    def _save_frame_by_frame(self, target: Target) -> Result:
        summary, count = "", 0

        def files() -> Iterator[bytes]:
            nonlocal summary, count
            for count, loaded in enumerate(self._read_each(), 1):
                (result,) = self._filter(loaded, [Target(None)], count)
                summary = summary or str(result.summary)
                yield from result.data or ()

        # A bad first frame must be found before a pipe is opened for the result.
        pending = files()
        data = itertools.chain([next(pending)], pending)
        if target.path is None or is_stream(target):
            return Result(target, summary, data)
        with saving(target.path, target.derived, self.settings.force) as stream:
            stream.writelines(data)
        return Result(target, summary + f", {count} frames" * (count > 1))

    def _filter(self, loaded: LoadedInput, targets: list[Target], number: int) -> Iterator[Result]:
        """`number` counts the input's pictures from 1. Errors name the input and the picture."""
        name = frame_name(self.name, number)
        # NaN and infinity are results like any other.
        with self._reporting_memory(name), np.errstate(all="ignore"):
            try:
                yield from self._results(loaded, targets, number)
            except CnnError as error:
                has_name = self.item.input_format == TYPED or isinstance(error, UnreadableError)
                raise _copy_of(error, "" if has_name else f"{name}: ") from None

    def _results(self, loaded: LoadedInput, targets: list[Target], number: int) -> Iterator[Result]:
        settings, outcome, chains = self.settings, self.outcome, self.settings.chains
        if loaded.has_channel_axis and (note := channels_first_note(loaded.picture.pixels.shape)):
            outcome.notes.append(f"{note} Move the channels last with array.transpose(1, 2, 0)")
        if len(chains) > 1 or loaded.picture.has_alpha:
            loaded = loaded.held()
        frames = [to_gray(it) if settings.gray else it for it in loaded.frames(self.item.format)]
        for chain in chains:
            chain.refuse_volumes(frames)
        explanation = outcome.explanation if settings.explain and number == 1 else None
        # A generator, so that a bank that is written to files never holds every result at once.
        maps = (each for chain in chains for each in chain.apply(frames, self.engine, explanation))
        groups = [list(maps)] if len(targets) == 1 else ([each] for each in maps)
        renderer = Renderer(loaded, settings, self.engine.threads)
        for target, group in zip(targets, groups, strict=True):
            yield self._save(renderer, group, target)
            if settings.preview and outcome.preview is None:
                outcome.preview = renderer.preview(group)
        notes = [*outcome.notes, *renderer.painter.all_notes()]
        stages = (it for chain in chains for it in chain.convolutions if it.kernel.padding is None)
        if not loaded.is_picture and any(it.border is not None for it in stages):
            notes.append("a matrix has no padding for --border to fill; add --padding same")
        outcome.notes = list(dict.fromkeys(notes))[:_MOST_NOTES]

    def _save(self, renderer: Renderer, maps: list[FeatureMap], target: Target) -> Result:
        if is_done(target, self.settings):
            return Result(target)
        if self.settings.in_memory:
            return Result(target, array=renderer.array(maps))
        if target.path is None or is_stream(target):
            summary = renderer.render(maps, self.item.format, buffer := BytesIO())
            return Result(target, summary, [buffer.getvalue()])
        try:
            with saving(target.path, target.derived, self.settings.force) as stream:
                return Result(target, renderer.render(maps, self.item.format, stream))
        except WriteError as error:
            # Only this file has failed, so the rest of a bank goes on.
            return Result(target, error=_copy_of(error))


def _copy_of(error: CnnError, prefix: str = "") -> CnnError:
    """The error without its traceback, which would keep pictures in memory."""
    return type(error)(prefix + error.message, error.hint)
