"""The commands as functions, for notebooks. Keywords are named as the flags are."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, cast

import numpy as np

from cnn_cli.cli.commands.convolve import arithmetic_of
from cnn_cli.cli.commands.pool import chain_of
from cnn_cli.cli.commands.shape import setup_of
from cnn_cli.cli.filter_run import job_of
from cnn_cli.cli.keywords import read_keywords
from cnn_cli.cli.options.common import parse_pair
from cnn_cli.cli.options.models import DEFAULT_MODEL, parse_input_size, parse_overrides
from cnn_cli.cli.train_run import train_and_report
from cnn_cli.errors import CnnError, UsageError, suggest
from cnn_cli.filtering import workflow as filtering
from cnn_cli.filtering.chains import Chain
from cnn_cli.filtering.destinations import Target, WorkItem, plan
from cnn_cli.filtering.kernels.files import from_array
from cnn_cli.filtering.kernels.parsing import Kernel, parse_kernel
from cnn_cli.geometry import Padding, Pair, channels_first_note, format_shape
from cnn_cli.graph.tensors import Shape
from cnn_cli.inference.batching import likeliest, predict_files
from cnn_cli.io.files.in_memory import InMemoryInput, as_input, as_numbers
from cnn_cli.models.model import Model
from cnn_cli.models.sources import open_model
from cnn_cli.nn.layers import build
from cnn_cli.nn.presets import resolve
from cnn_cli.nn.sizing import Setup
from cnn_cli.tasks.score import Score
from cnn_cli.training.events import EpochEnded
from cnn_cli.training.settings import TrainSettings
from cnn_cli.views.progress import ProgressView
from cnn_cli.views.terminal import notice
from cnn_cli.views.training import TrainingView

__all__ = ["Classifier", "CnnError", "convolve", "load", "output_shape", "pool", "train"]

Sides = int | Pair

_LAYER_SETTINGS = [it for it in Setup._fields if it not in (*Shape._fields, "bias")]
_REQUEST_FIELDS = {"start": "from_", "seconds": "time"}
"""Where a parameter of the train command and the field that it fills differ in name."""


def convolve(
    image: Any,
    kernel: Any,
    *bank: Any,
    then: Any = None,
    stride: Sides | None = None,
    dilation: Sides | None = None,
    padding: Padding | None = None,
    border: str | float | None = None,
    flip: bool = False,
    normalize: bool = False,
    scale: float = 1,
    bias: float | Sequence[float] = (),
    activation: str | None = None,
    layout: str = "oihw",
    seed: int = 0,
    gray: bool = False,
    depth: int | None = None,
    range: str | None = None,
    pixel_range: str | tuple[float, float] | None = None,
    max_pixels: int | None = None,
    gpu: bool = False,
    threads: int | None = None,
) -> np.ndarray:
    """Filter an array, a Pillow image or a file, as `cnn convolve -o result.npy` does.

    A kernel is anything that --kernel takes, or an array; the maps of several are stacked
    as channels. The result is signed floats on the input's scale, or pixels if `depth` is 8 or 16.
    """
    given = read_keywords("convolve", **_flags(locals()))
    arithmetic = arithmetic_of(given)
    # A list of numbers is one kernel; a list that names any is several.
    several = isinstance(then, list | tuple) and any(
        isinstance(it, str | np.ndarray) for it in then
    )
    later = then if several else [] if then is None else [then]
    first, rest = (
        [_kernel(it, given["layout"], given["seed"]) for it in each]
        for each in ([kernel, *bank], later)
    )
    return _filter(image, arithmetic.chains(first, rest), given)


def pool(
    image: Any,
    *,
    mode: str = "max",
    size: Sides | None = None,
    stride: Sides | None = None,
    padding: Padding | None = None,
    ceil: bool = False,
    global_: bool = False,
    gray: bool = False,
    depth: int | None = None,
    range: str | None = None,
    pixel_range: str | tuple[float, float] | None = None,
    max_pixels: int | None = None,
    gpu: bool = False,
    threads: int | None = None,
) -> np.ndarray:
    """Shrink an array, a Pillow image or a file, as `cnn pool -o result.npy` does."""
    given = read_keywords("pool", **_flags(locals()))
    return _filter(image, [chain_of(given)], given)


def output_shape(
    input: int | Sequence[int], *, arch: str | None = None, classes: int = 10, **layer: Any
) -> tuple[int, ...]:
    """The output for an input of H, (H, W) or (H, W, C), as `cnn shape --json` gives it.

    Give `arch`, or one layer's `size` and any of `filters`, `stride`, `padding`, `dilation`,
    `groups`, `ceil`, `transpose` and `output_padding`.
    """
    shape = Shape(*(*parse_input_size("input", _typed(input)), 1)[:3])
    if note := channels_first_note(shape):
        notice(f"note: {note}")
    if unknown := sorted(layer.keys() - _LAYER_SETTINGS):
        raise UsageError(f"a layer has no '{unknown[0]}'", suggest(unknown[0], _LAYER_SETTINGS))
    given = read_keywords("shape", classes=classes, **layer)
    if arch is not None and not layer:
        return build(resolve(arch, shape), shape, given["classes"]).output.dimensions
    if arch is not None or given["size"] is None:
        raise UsageError("give either arch, or a layer's size and settings")
    return setup_of(shape.extent, shape.channels, given).output()


@dataclass(frozen=True, repr=False)
class Classifier:
    """A model, from `load` or `train`. Only `train` fills in how the training went."""

    model: Model
    history: tuple[EpochEnded, ...] = ()
    validation: Score | None = None
    test: Score | None = None

    @property
    def labels(self) -> tuple[str, ...]:
        return self.model.labels

    def predict(
        self,
        pictures: Any,
        *,
        top: int | None = None,
        pixel_range: str | tuple[float, float] | None = None,
        gpu: bool = False,
        threads: int | None = None,
    ) -> Any:
        """The (label, probability) of a path, a Pillow image or an array; a list, with `top`.

        A list of pictures, or an array with one more axis than a picture, gives a list of results.
        """
        given = read_keywords("predict", top=top, gpu=gpu, threads=threads)
        top, gpu, threads = top and given["top"], given["gpu"], given["threads"]
        model = parse_overrides(
            pixel_range=None if pixel_range is None else _typed(pixel_range)
        ).applied_to(self.model)
        many = self._is_batch(pictures)
        listed = list(pictures) if many else [pictures]
        inputs = [as_input(each, f"picture {index}") for index, each in enumerate(listed)]
        results = []
        for scored in predict_files(model, inputs, gpu=gpu, threads=threads, notify=notice):
            if isinstance(scored.outcome, CnnError):
                raise scored.outcome
            guesses = likeliest(scored.outcome, self.labels, top or 1)
            results.append(guesses if top else guesses[0])
        return results if many else results[0]

    def _is_batch(self, pictures: Any) -> bool:
        if isinstance(pictures, list | tuple):
            return True
        shape = np.shape(pictures) if isinstance(pictures, np.ndarray) else ()
        height, width, channels = self.model.network.input.shape
        if len(shape) == 3:
            return shape[2] not in (1, 3, 4, channels) and shape != (channels, height, width)
        return len(shape) == 4

    def __repr__(self) -> str:
        size = format_shape(self.model.network.input.shape)
        return f"<Classifier of {size} pictures into {len(self.labels):,} classes>"


def load(
    model: str | os.PathLike[str] = DEFAULT_MODEL, *, labels: Any = None, **onnx: Any
) -> Classifier:
    """A model file, an ONNX file, "resnet18" or "resnet50".

    `pixel_range` gives black and white. For ONNX: `labels` (a list or a file), `mean`, `std`,
    `bgr`, `framing` and `size`.
    """
    bgr = read_keywords("predict", **onnx)["bgr"]
    texts = {
        key: _typed(it) for key, it in onnx.items() if it is not None and key not in ("bgr", "rgb")
    }
    overrides = parse_overrides(**texts, bgr=False if onnx.get("bgr") is False else bgr)
    if isinstance(labels, str | os.PathLike):
        overrides = overrides._replace(labels=parse_overrides(os.fspath(labels)).labels)
    elif labels is not None:
        overrides = overrides._replace(labels=tuple(map(str, labels)))
    with ProgressView() as view:
        return Classifier(open_model(os.fspath(model), view.notify, overrides))


def train(
    data: str | os.PathLike[str] = "digits", *, quiet: bool = False, **options: Any
) -> Classifier:
    """Train and save a model, as `cnn train` does with the same flags, and return it."""
    given = read_keywords("train", **options)
    given["data"] = os.fspath(data)
    given["size"] = given["size"] and parse_pair("size", given["size"])
    output, report = given["output"], given["report"]
    given["assess"] = report is not None
    renamed = {_REQUEST_FIELDS.get(name, name): value for name, value in given.items()}
    request = TrainSettings(
        **{it.name: renamed[it.name] for it in fields(TrainSettings) if it.name in renamed}
    )
    with TrainingView(as_json=given["json"]) as view:
        done = train_and_report(request, output, report, (lambda _: None) if quiet else view.show)
    return Classifier(done.model, tuple(done.history), done.validation, done.test)


def _flags(arguments: dict[str, Any]) -> dict[str, Any]:
    """A filter's arguments, without the arrays that no flag could carry."""
    return {n: it for n, it in arguments.items() if n not in ("image", "kernel", "bank", "then")}


def _filter(image: Any, chains: list[Chain], given: dict[str, Any]) -> np.ndarray:
    job = replace(job_of(chains, given), output="-", format="npy", in_memory=True)
    input = as_input(image, "the image")
    if isinstance(input, InMemoryInput):
        data = input.read() if input.is_picture else as_numbers(image, input.name)
        tasks = [WorkItem(input, data, "npy", "npy", [Target(None)])]
    elif os.path.isdir(image):
        raise UsageError(f"{image} is a folder", "Give one picture at a time.")
    else:
        tasks, _ = plan([input.name], None, job)
    engine = filtering.choose_engine(given["gpu"], given["threads"], notice)
    (outcome,) = filtering.run(tasks, job, engine)
    for note in outcome.notes:
        notice(f"note: {note}")
    if outcome.error:
        raise outcome.error
    return cast(np.ndarray, outcome.results[0].array)


def _kernel(given: Any, layout: str, seed: int) -> Kernel:
    if isinstance(given, str | os.PathLike):
        return parse_kernel(os.fspath(given), layout, seed)
    stored = from_array(as_numbers(given, "the kernel"), "the kernel", layout)
    return replace(Kernel.of("custom", stored.weights), users_own=True)


def _typed(value: Any) -> str:
    return ",".join(map(str, np.ravel(value)))
