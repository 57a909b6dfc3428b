"""The options that name a model, and those that say what an ONNX file lacks."""

import math
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from cnn_cli.cli.options.common import parse_sizes
from cnn_cli.errors import UsageError

if TYPE_CHECKING:
    from cnn_cli.models.onnx_overrides import OnnxOverrides

DEFAULT_MODEL = "model.safetensors"
MODEL_HELP = "A model from cnn train, an ONNX file, resnet18 or resnet50."


def _for_onnx(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=f"ONNX: {help}")


ModelName = Annotated[str, typer.Option("--model", "-m", metavar="MODEL", help=MODEL_HELP)]
Labels = Annotated[
    str | None, _for_onnx("--labels", "FILE|A,B,...", "the classes, in order (0, 1, ...).")
]
Mean = Annotated[str | None, _for_onnx("--mean", "X|R,G,B", "subtracted from each pixel (0).")]
Std = Annotated[str | None, _for_onnx("--std", "X|R,G,B", "divides each pixel, after --mean (1).")]
LabelColumn = Annotated[
    str | None,
    typer.Option("--label-column", metavar="NAME", help="Which column of a CSV holds the labels."),
]
PixelRange = Annotated[
    str | None,
    typer.Option(
        "--pixel-range",
        metavar="LOW-HIGH",
        help="Black and white in arrays and deep pictures, or in another program's ONNX file.",
    ),
]
Bgr = Annotated[
    bool | None, typer.Option("--bgr/--rgb", help="ONNX: whether it takes blue first, or red.")
]
Framing = Annotated[
    Literal["resize", "crop", "digit"] | None,
    _for_onnx("--framing", "resize|crop|digit", "how a picture is fitted (resize)."),
]
Size = Annotated[
    str | None, _for_onnx("--size", "N|HxW|HxWxC", "the input's size, if the file leaves it open.")
]


def parse_overrides(
    labels: str | None = None,
    mean: str | None = None,
    std: str | None = None,
    pixel_range: str | None = None,
    framing: str | None = None,
    size: str | None = None,
    bgr: bool | None = None,
) -> "OnnxOverrides":
    """The values of the options above, for `open_model`. Calling it loads NumPy."""
    from cnn_cli.io import units
    from cnn_cli.models.onnx_overrides import OnnxOverrides, read_labels

    deviations = None if std is None else _numbers("--std", std)
    if deviations and min(deviations) <= 0:
        raise UsageError(f"--std must be above 0, not {std}")
    return OnnxOverrides(
        None if labels is None else read_labels(labels),
        None if mean is None else _numbers("--mean", mean),
        deviations,
        None if pixel_range is None else units.PixelRange.parse(pixel_range),
        framing,
        None if size is None else parse_input_size("--size", size),
        bgr,
    )


def parse_input_size(option: str, text: str) -> tuple[int, ...]:
    sizes = parse_sizes(option, text, ("N", "HxW", "HxWxC"))
    return sizes * 2 if len(sizes) == 1 else sizes


def _numbers(option: str, text: str) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, re.split(r"\s*,\s*|\s+", text.strip("()[] "))))
    except ValueError:
        numbers = (math.nan,)
    if not all(map(math.isfinite, numbers)):
        raise UsageError(f"{option} takes a number, or one a channel split by commas, not '{text}'")
    return numbers
