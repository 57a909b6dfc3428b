"""Running a job: each input is read, filtered and written, several at once in a batch."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from io import BytesIO
from typing import BinaryIO, NamedTuple

import numpy as np

from cnn_cli.backends.devices import select_card
from cnn_cli.concurrency import in_order
from cnn_cli.cores import usable_cores
from cnn_cli.errors import CnnError
from cnn_cli.filtering.chains import Chain, to_gray
from cnn_cli.filtering.convolution import Convolution
from cnn_cli.filtering.destinations import Target, WorkItem, is_done, is_stream
from cnn_cli.filtering.display import Display
from cnn_cli.filtering.reading import PICTURE_FORMATS, TYPED, LoadedInput, joined, read_input
from cnn_cli.filtering.rendering import FeatureMap, Renderer
from cnn_cli.filtering.settings import FilterSettings
from cnn_cli.filtering.strips import Engine, Frame
from cnn_cli.geometry import Pair, channels_first_note, format_shape, pair
from cnn_cli.io.files.contents import FileOrBytes
from cnn_cli.io.files.saving import saving
from cnn_cli.io.images.formats import UnreadableError
from cnn_cli.io.images.picture import MAX_PIXELS, white
from cnn_cli.io.images.rows import Pixels, copy, each_strip, held, mapped, whole
from cnn_cli.io.images.streams import Piped, frame_name, is_netpbm, may_hold_several, split
from cnn_cli.io.matrices.text import SEPARATORS

_MANY_FILES = 16
_MOST_NOTES = 64
"""Each frame of an endless stream could add one."""
_STAGES_A_STRIP = 16
"""Each stage widens the margins that strips compute twice, so a long chain is cut into parts."""
_FILES_ON_A_GPU = 4
"""While one is copied and filtered, the others are in the codecs. Each is held whole."""


class Result(NamedTuple):
    target: Target
    summary: str | None = None
    """Its size, for people; None for a file that is already there and is skipped."""
    data: Iterable[bytes] | None = None
    """What is still to be written, if the target is a stream: those take their turns.

    Later frames are read and filtered only as they are asked for, which may raise a CnnError.
    """
    error: CnnError | None = None
    """Why it could not be saved."""
    array: np.ndarray | None = None


@dataclass
class Outcome:
    """What came of one input."""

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
    # Whole files keep the cores busier than strips do, since decoding one cannot be shared.
    on_cpu = engine.xp is np
    at_once = min(engine.threads, len(items), engine.threads if on_cpu else _FILES_ON_A_GPU)
    if any(isinstance(item.data, Piped) for item in items):
        at_once = 1  # A thread that waits for a pipe could not be interrupted.
    each = engine._replace(threads=engine.threads // max(at_once, 1))
    is_batch = on_cpu and at_once > 1 and len(items) >= _MANY_FILES
    to_files = not settings.preview and all(t.derived for item in items for t in item.targets)
    work = partial(_attempt, settings=settings, engine=each)
    return in_order(work, items, max(at_once, 1), fork=is_batch and to_files)


@cache
def _reuse_memory() -> None:
    """Once glibc has freed a block this large, it reuses smaller ones instead of mapping pages."""
    np.empty(30 << 20, np.uint8)


def _attempt(item: WorkItem, settings: FilterSettings, engine: Engine) -> Outcome:
    outcome = Outcome()
    if item.targets and all(is_done(target, settings) for target in item.targets):
        outcome.results = [Result(target) for target in item.targets]
        return outcome
    if engine.card is not None:
        select_card(engine.card)
    try:
        if _is_frame_by_frame(item, settings):
            outcome.results = [_save_in_turn(item, outcome, settings, engine)]
        else:
            with _blamed(_name(item), engine):
                source = _whole_source(item, settings)
            _filter_named(source, _name(item), item, outcome, settings, engine)
    except CnnError as error:
        outcome.error = _named(error)
    return outcome


def _name(item: WorkItem) -> str:
    return "the input" if item.input_format == TYPED else item.input.label


@contextmanager
def _blamed(name: str, engine: Engine) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        memory = "memory" if engine.xp is np else "memory, on the host or the GPU"
        raise CnnError(f"{name}: out of {memory}", "Try --threads 1.") from None


def _sources(item: WorkItem, settings: FilterSettings) -> Iterator[LoadedInput]:
    """The input, or each of the pictures that follow one another in it."""
    pieces: Iterable[FileOrBytes | np.ndarray]
    if isinstance(item.data, Piped):
        pieces = itertools.chain([item.data.first], item.data.rest)
    elif item.data is not None:
        pieces = [item.data]
    else:
        pieces = split(item.input) if may_hold_several(item.input) else [item.input.file_or_bytes()]
    for number, piece in enumerate(pieces, 1):
        name = frame_name(_name(item), number)
        yield read_input(piece, name, item.input_format, settings.max_pixels or MAX_PIXELS)


def _whole_source(item: WorkItem, settings: FilterSettings) -> LoadedInput:
    sources, name = _sources(item, settings), _name(item)
    first = next(sources)
    if (second := next(sources, None)) is None:
        return first
    # This is said at once, since a camera's stream never ends.
    format = PICTURE_FORMATS.get(item.format)
    if not (format and format.frames):
        raise CnnError(
            f"{name} has several frames, which {item.format.upper()} cannot hold",
            "Write TIFF, GIF, WebP or PNG, or send pictures on one at a time with -o -.",
        )
    return joined(
        itertools.chain([first, second], sources), name, settings.max_pixels or MAX_PIXELS
    )


def _is_frame_by_frame(item: WorkItem, settings: FilterSettings) -> bool:
    """Whether the input may be pictures one after another, and the result may be so too."""
    format = PICTURE_FORMATS.get(item.format)
    if format is None or len(item.targets) != 1:
        return False
    is_split = isinstance(item.data, Piped) or (item.data is None and may_hold_several(item.input))
    return is_split and (is_stream(item.targets[0]) or is_netpbm(format))


def _save_in_turn(
    item: WorkItem, outcome: Outcome, settings: FilterSettings, engine: Engine
) -> Result:
    (target,) = item.targets
    summary, count = "", 0

    def files() -> Iterator[bytes]:
        nonlocal summary, count
        buffered, later = item._replace(targets=[Target(None)]), replace(settings, explain=False)
        with _blamed(_name(item), engine):
            for count, source in enumerate(_sources(item, settings), 1):
                name = frame_name(_name(item), count)
                _filter_named(
                    source, name, buffered, outcome, later if summary else settings, engine
                )
                result = outcome.results.pop()
                summary = summary or str(result.summary)
                yield from result.data or ()

    # A bad first frame must be found before a pipe is opened for the result.
    pending = files()
    data = itertools.chain([next(pending)], pending)
    if target.path is None or is_stream(target):
        return Result(target, summary, data)
    with saving(target.path, target.derived, settings.force) as stream:
        stream.writelines(data)
    return Result(target, summary + f", {count} frames" * (count > 1))


def _filter_named(
    source: LoadedInput,
    name: str,
    item: WorkItem,
    outcome: Outcome,
    settings: FilterSettings,
    engine: Engine,
) -> None:
    with _blamed(name, engine):
        try:
            # NaN and infinity are results like any other.
            with np.errstate(all="ignore"):
                _filter(source, item, outcome, settings, engine)
        except CnnError as error:
            has_name = item.input_format == TYPED or isinstance(error, UnreadableError)
            raise _named(error, "" if has_name else name) from None


def _named(error: CnnError, name: str = "") -> CnnError:
    """A copy, whose traceback keeps no picture alive."""
    return type(error)(f"{name}: {error.message}" if name else error.message, error.hint)


def _filter(
    source: LoadedInput, item: WorkItem, outcome: Outcome, settings: FilterSettings, engine: Engine
) -> None:
    picture = source.picture
    if source.has_channel_axis and (note := channels_first_note(picture.pixels.shape)):
        outcome.notes.append(f"{note} Move the channels last with array.transpose(1, 2, 0)")
    if len(settings.chains) > 1 or picture.has_alpha:
        picture = replace(picture, frames=[held(each, 1) for each in picture.frames])
        source = source._replace(picture=picture)
    frames = [_frame(pixels, source, item.format) for pixels in picture.frames]
    frames = [to_gray(frame) for frame in frames] if settings.gray else frames
    _refuse_volumes(frames, settings)
    explanation = outcome.explanation if settings.explain else None
    # Made one chain at a time, so that a bank of files never holds every result at once.
    maps = (each for chain in settings.chains for each in _maps(chain, frames, engine, explanation))
    groups = [list(maps)] if len(item.targets) == 1 else ([each] for each in maps)
    renderer = Renderer(source, settings, engine.threads)
    for target, group in zip(item.targets, groups, strict=True):
        done = is_done(target, settings)
        outcome.results.append(Result(target) if done else _save(renderer, group, item, target))
        if settings.preview and outcome.preview is None:
            outcome.preview = renderer.preview(group)
    notes = [*outcome.notes, *renderer.all_notes()]
    stages = (it for chain in settings.chains for it in chain.stages if isinstance(it, Convolution))
    unpadded = (it for it in stages if it.kernel.padding is None and not source.is_picture)
    if any(it.border is not None for it in unpadded):
        notes.append("a matrix has no padding for --border to fill; add --padding same")
    outcome.notes = list(dict.fromkeys(notes))[:_MOST_NOTES]


def _refuse_volumes(frames: list[Frame], settings: FilterSettings) -> None:
    """A lone grey picture stands for three equal channels, but on a stack depth may be meant."""
    if len(frames) == 1 or frames[0].colour_count > 1:
        return
    for chain in settings.chains:
        kernel = next((it for it in chain.kernels if it.kind == "layer"), None)
        if kernel and kernel.users_own and kernel.filters == 1 < kernel.weights.shape[1]:
            raise CnnError(
                f"the kernel {kernel.name} is {format_shape(kernel.weights.shape[1:])}, "
                "but this is a stack "
                f"of {len(frames)} frames with one channel",
                "A kernel's third axis is channels, not depth. Give a 2-D kernel for each frame.",
            )


def _save(renderer: Renderer, maps: list[FeatureMap], item: WorkItem, target: Target) -> Result:
    if renderer.settings.in_memory:
        return Result(target, array=renderer.array(maps))
    failure = None

    def render(stream: BinaryIO) -> str:
        nonlocal failure
        try:
            return renderer.render(maps, item.format, stream)
        except CnnError as error:
            failure = error
            raise

    if target.path is None or is_stream(target):
        buffer = BytesIO()
        return Result(target, render(buffer), [buffer.getvalue()])
    try:
        with saving(target.path, target.derived, renderer.settings.force) as stream:
            return Result(target, render(stream))
    except CnnError as error:
        if error is failure:
            raise
        # The fault is this file's alone, so the rest of a bank goes on.
        return Result(target, error=_named(error))


def _frame(pixels: Pixels, source: LoadedInput, format: str) -> Frame:
    # Text shows nine digits, which is more than float32 has.
    is_printed = format in SEPARATORS
    narrow = np.can_cast(pixels.dtype, np.float32) and not is_printed
    real = np.float32 if narrow else np.float64
    level = white(pixels.dtype) if pixels.itemsize <= 2 else 1.0
    frame = Frame(
        pixels, False, source.is_picture, real, level, largest=level, is_printed=is_printed
    )
    if pixels.dtype not in (np.uint8, np.uint16):
        pixels = mapped(pixels, lambda rows: rows.astype(real, copy=False), real)
        frame = frame._replace(values=pixels, largest=np.inf)
    return _with_alpha(frame) if source.picture.has_alpha else frame


def _with_alpha(frame: Frame) -> Frame:
    """The frame with its last channel as alpha in 0-1, or without it if all is opaque."""

    def extremes(top: int, rows: np.ndarray) -> tuple[float, float]:
        alpha = np.ascontiguousarray(rows[..., -1])
        return alpha.min(), alpha.max()

    def scaled(rows: np.ndarray) -> np.ndarray:
        planes = copy(np.empty(np.roll(rows.shape, 1), frame.real).transpose(1, 2, 0), rows)
        planes[..., -1] /= frame.white
        return planes

    found = np.array(list(each_strip(frame.values, extremes, 1))) / frame.white
    if (found == 1).all():
        colours = mapped(frame.values, lambda rows: rows[..., :-1], channels=frame.colour_count - 1)
        return frame._replace(values=colours)
    values = mapped(frame.values, scaled, frame.real)
    return frame._replace(values=values, has_alpha=True, most_opaque=float(found.max()))


def _maps(
    chain: Chain, frames: list[Frame], engine: Engine, explanation: list[str] | None
) -> list[FeatureMap]:
    def computed(frame: Frame) -> Frame:
        return frame._replace(values=whole(frame.values, engine.threads))

    def display_of(index: int, black: float) -> Display:
        return display(black).of_map(index)

    display, stride = cache(partial(chain.display, frames[0])), _stride(chain)
    for number, stage in enumerate(chain.stages):
        if number and not number % _STAGES_A_STRIP:
            frames = [computed(frame) for frame in frames]
        results = [stage.apply(frame, engine) for frame in frames]
        if explanation is not None:
            from cnn_cli.filtering.explain import explain

            results[0] = computed(results[0])
            explanation += explain(stage, computed(frames[0]), results[0])
        frames = results
    if chain.filters is None:
        own = (
            stage.weights_for(1)
            for stage in chain.stages
            if isinstance(stage, Convolution) and stage.kernel.users_own
        )
        return [FeatureMap(chain.name, frames, display, stride, False, next(own, None))]
    # A layer's maps come from one product, but are written one by one.
    frames = [computed(frame) for frame in frames] if chain.filters > 1 else frames
    return [
        FeatureMap(
            name,
            [f._replace(values=f.values[..., index, None]) for f in frames]
            if chain.filters > 1
            else frames,
            partial(display_of, index),
            stride,
            from_layer=True,
            users_kernel=None,
        )
        for index, name in enumerate(chain.map_names)
    ]


def _stride(chain: Chain) -> Pair:
    """How many input pixels lie between two of the result's."""
    down = across = 1
    for stage in chain.stages:
        step = stage.kernel.stride if isinstance(stage, Convolution) else stage.stride or stage.size
        down, across = down * pair(step or 1)[0], across * pair(step or 1)[1]
    return down, across
