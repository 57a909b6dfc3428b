"""The commands as functions, for notebooks. Keywords are named as the flags are."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from cnn_cli.errors import CnnError, UsageError
from cnn_cli.filtering import workflow as filtering
from cnn_cli.filtering.chains import Chain
from cnn_cli.filtering.destinations import Target, WorkItem, plan
from cnn_cli.filtering.kernels.files import from_array
from cnn_cli.filtering.kernels.parsing import Kernel, parse_kernel
from cnn_cli.filtering.settings import ConvolveSettings, FilterSettings, PoolSettings
from cnn_cli.geometry import channels_first_note, format_shape
from cnn_cli.graph.tensors import Shape
from cnn_cli.inference.batching import likeliest, predict_files
from cnn_cli.io.files.in_memory import InMemoryInput, as_input, as_numbers
from cnn_cli.models.model import Model
from cnn_cli.models.settings import OnnxSettings, PixelRangeText
from cnn_cli.models.sources import open_model
from cnn_cli.nn.settings import LayerSettings, NetworkSettings
from cnn_cli.options.common import DEFAULT_MODEL, Gpu, Threads, Top
from cnn_cli.options.keywords import as_text, read_keywords
from cnn_cli.options.parsers import parse_input_size
from cnn_cli.tasks.metrics import Score
from cnn_cli.training.events import EpochEnded
from cnn_cli.training.settings import TrainOutputs, TrainSettings
from cnn_cli.views.progress import ProgressView
from cnn_cli.views.terminal import notice
from cnn_cli.views.training import train_and_report

__all__ = ["Classifier", "CnnError", "convolve", "load", "output_shape", "pool", "train"]

_COMMAND_ONLY = {"output", "format", "quality", "files_from", "relative_to", "force"}
_COMMAND_ONLY |= {"skip_existing", "explain", "preview", "as_json"}
"""The filters' options that are about files and the terminal, and mean nothing for an array."""


def convolve(image: Any, kernel: Any, *bank: Any, then: Any = None, **options: Any) -> np.ndarray:
    """Filter an array, a Pillow image or a file, as `cnn convolve -o result.npy` does.

    A kernel is anything that --kernel takes, or an array; the maps of several are stacked
    as channels. The result is signed floats on the input's scale, or pixels if `depth` is 8 or 16.

    The options are stride, dilation, padding, border, flip, normalize, scale, bias, activation,
    layout, seed, gray, depth, range, pixel_range, max_pixels, gpu and threads.
    """
    convolution, settings = read_keywords(
        options, ConvolveSettings, FilterSettings, without=_COMMAND_ONLY
    )
    # A list of numbers or of rows is one kernel; a list that holds a name or an array is several.
    several = isinstance(then, list | tuple) and any(
        isinstance(it, str | np.ndarray) for it in then
    )
    later = then if several else [] if then is None else [then]
    first, rest = ([_kernel(it, convolution) for it in each] for each in ([kernel, *bank], later))
    return _filter(image, convolution.chains(first, rest), settings)


def pool(image: Any, **options: Any) -> np.ndarray:
    """Shrink an array, a Pillow image or a file, as `cnn pool -o result.npy` does.

    The options are mode, size, stride, padding, ceil, global_, gray, depth, range, pixel_range,
    max_pixels, gpu and threads.
    """
    pooling, settings = read_keywords(options, PoolSettings, FilterSettings, without=_COMMAND_ONLY)
    return _filter(image, pooling.chains(), settings)


def output_shape(input: int | Sequence[int], **options: Any) -> tuple[int, ...]:
    """The output for an input of H, (H, W) or (H, W, C), as `cnn shape --json` gives it.

    Give `arch` and perhaps `classes`; or one layer's `size` and any of `filters`, `stride`,
    `padding`, `dilation`, `groups`, `ceil`, `transpose` and `output_padding`.
    """
    shape = Shape(*(*parse_input_size("input", as_text(input)), 1)[:3])
    if note := channels_first_note(shape):
        notice(f"note: {note}")
    layer, network = read_keywords(options, LayerSettings, NetworkSettings)
    if network.arch is not None and layer == LayerSettings():
        return network.build(shape.extent, shape.channels).output.dimensions
    if network.arch is not None or layer.size is None:
        raise UsageError("give either arch, or a layer's size and settings")
    return layer.setup(shape.extent, shape.channels).output()


class _PredictOptions(NamedTuple):
    top: Top = 0
    """0 asks for the likeliest label by itself, instead of a list."""
    pixel_range: PixelRangeText = None
    gpu: Gpu = False
    threads: Threads = None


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

    def predict(self, pictures: Any, **options: Any) -> Any:
        """The (label, probability) of a path, a Pillow image or an array; a list, with `top`.

        A list of pictures, or an array with one more axis than a picture, gives a list of results.
        The options are top, pixel_range, gpu and threads.
        """
        top, pixel_range, gpu, threads = read_keywords(options, _PredictOptions)[0]
        model = OnnxSettings(pixel_range=pixel_range).overrides().applied_to(self.model)
        model.task.check_can_answer()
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
    """A model file, an ONNX file, or a pretrained network such as "resnet18".

    `pixel_range` gives black and white. For ONNX: `labels` (a list or a file), `mean`, `std`,
    `bgr`, `framing` and `size`.
    """
    (settings,) = read_keywords(onnx, OnnxSettings)
    is_text = isinstance(labels, str | os.PathLike)
    overrides = settings.overrides(os.fspath(labels) if is_text else None)
    if labels is not None and not is_text:
        overrides = overrides._replace(labels=tuple(map(str, labels)))
    with ProgressView() as view:
        return Classifier(open_model(os.fspath(model), view.notify, overrides))


def train(
    data: str | os.PathLike[str] = TrainSettings.data, *, quiet: bool = False, **options: Any
) -> Classifier:
    """Train and save a model, as `cnn train` does with the same flags, and return it."""
    settings, outputs = read_keywords(options, TrainSettings, TrainOutputs)
    done = train_and_report(replace(settings, data=os.fspath(data)), outputs, quiet=quiet)
    return Classifier(done.model, tuple(done.history), done.validation, done.test)


def _filter(image: Any, chains: list[Chain], settings: FilterSettings) -> np.ndarray:
    settings = replace(settings, chains=chains, output="-", format="npy", in_memory=True)
    input = as_input(image, "the image")
    if isinstance(input, InMemoryInput):
        data = input.read() if input.is_picture else as_numbers(image, input.name)
        items = [WorkItem(input, data, "npy", "npy", [Target(None)])]
    elif os.path.isdir(image):
        raise UsageError(f"{image} is a folder", "Give one picture at a time.")
    else:
        items, _ = plan([input.name], None, settings)
    engine = filtering.choose_engine(settings.gpu, settings.threads, notice)
    (outcome,) = filtering.run(items, settings, engine)
    for note in outcome.notes:
        notice(f"note: {note}")
    if outcome.error:
        raise outcome.error
    return cast(np.ndarray, outcome.results[0].array)


def _kernel(given: Any, settings: ConvolveSettings) -> Kernel:
    if isinstance(given, str | os.PathLike):
        return parse_kernel(os.fspath(given), settings.layout, settings.seed)
    weights = from_array(as_numbers(given, "the kernel"), "the kernel", settings.layout).weights
    return replace(Kernel.of("custom", weights), users_own=True)
