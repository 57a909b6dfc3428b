"""Running a job: each input is read, filtered and encoded, several at once in a batch."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.filtering.chains import Chain, to_gray
from cnn_cli.filtering.convolution import Convolution
from cnn_cli.filtering.destinations import Target, Task, is_done
from cnn_cli.filtering.explain import explain
from cnn_cli.filtering.job import Job
from cnn_cli.filtering.rendering import Map, Rendered, Renderer
from cnn_cli.filtering.strips import Engine, Frame
from cnn_cli.formats.picture import MAX_PIXELS, white
from cnn_cli.formats.sources import TYPED, Source, read_source
from cnn_cli.formats.text import SEPARATORS
from cnn_cli.geometry import Pair, pair
from cnn_cli.threads import in_order


@dataclass
class Outcome:
    """What came of one input. Nothing has been written yet."""

    task: Task
    files: list[tuple[Target, Rendered | None]] = field(default_factory=list)
    """None stands for a file that is already there and is skipped."""
    explanation: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    preview: np.ndarray | None = None
    error: CnnError | None = None


def run(tasks: list[Task], job: Job, engine: Engine) -> Iterator[Outcome]:
    # Whole files keep the cores busier than strips do, since decoding one cannot be shared.
    at_once = min(engine.threads, len(tasks)) if engine.xp is np else 1
    each = engine._replace(threads=engine.threads // max(at_once, 1))
    return in_order(lambda task: _attempt(task, job, each), tasks, max(at_once, 1))


def _attempt(task: Task, job: Job, engine: Engine) -> Outcome:
    outcome = Outcome(task)
    if task.targets and all(is_done(target, job) for target in task.targets):
        outcome.files = [(target, None) for target in task.targets]
        return outcome
    typed = task.input_format == TYPED
    name = "the input" if typed else task.input.label
    try:
        data = task.input.read() if task.data is None else task.data
        source = read_source(data, name, task.input_format, job.max_pixels or MAX_PIXELS)
    except CnnError as error:
        return Outcome(task, error=error)
    try:
        # NaN and infinity are results like any other.
        with np.errstate(all="ignore"):
            _filter(source, outcome, job, engine)
    except CnnError as error:
        message = error.message if typed else f"{name}: {error.message}"
        return Outcome(task, error=type(error)(message, error.hint))
    except MemoryError as error:
        return Outcome(task, error=CnnError(f"{name}: out of memory ({error})"))
    return outcome


def _filter(source: Source, outcome: Outcome, job: Job, engine: Engine) -> None:
    task = outcome.task
    frames = [_frame(pixels, source, task.format) for pixels in source.picture.frames]
    frames = [to_gray(frame) for frame in frames] if job.gray else frames
    explanation = outcome.explanation if job.explain else None
    # Made one chain at a time, so that a bank of files never holds every result at once.
    maps = (each for chain in job.chains for each in _maps(chain, frames, engine, explanation))
    groups = [list(maps)] if len(task.targets) == 1 else ([each] for each in maps)
    renderer = Renderer(source, job, engine.threads)
    for target, group in zip(task.targets, groups, strict=True):
        rendered = None if is_done(target, job) else renderer.render(group, task.format)
        outcome.files.append((target, rendered))
        if job.preview and outcome.preview is None:
            outcome.preview = renderer.preview(group)
    outcome.notes = list(dict.fromkeys(renderer.notes))


def _frame(pixels: np.ndarray, source: Source, format: str) -> Frame:
    # Text shows nine digits, which is more than float32 has.
    narrow = np.can_cast(pixels.dtype, np.float32) and format not in SEPARATORS
    real = np.float32 if narrow else np.float64
    level = white(pixels.dtype) if pixels.itemsize <= 2 else 1.0
    if pixels.dtype not in (np.uint8, np.uint16):
        pixels = pixels.astype(real, copy=False)
    frame = Frame(pixels, False, source.is_picture, real, level)
    if not source.picture.has_alpha:
        return frame
    if (pixels[..., -1] == level).all():
        return frame._replace(values=pixels[..., :-1])
    values: np.ndarray = pixels.astype(real)
    values[..., -1] /= level
    return frame._replace(values=values, has_alpha=True)


def _maps(
    chain: Chain, frames: list[Frame], engine: Engine, explanation: list[str] | None
) -> list[Map]:
    display, stride = chain.display(frames[0]), _stride(chain)
    for stage in chain.stages:
        results = [stage.apply(frame, engine) for frame in frames]
        if explanation is not None:
            explanation += explain(stage, frames[0], results[0])
        frames = results
    if chain.filters is None:
        own = (
            stage.weights_for(1)
            for stage in chain.stages
            if isinstance(stage, Convolution) and stage.kernel.users_own
        )
        return [Map(chain.name, frames, display, stride, False, next(own, None))]
    return [
        Map(
            name,
            [frame._replace(values=frame.values[..., index, None]) for frame in frames],
            display.of_map(index),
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
