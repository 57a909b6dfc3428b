"""The options that say what an ONNX file lacks. Help reads them, so NumPy is loaded late."""

import math
import re
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from cnn_cli.errors import UsageError
from cnn_cli.options.declaration import Option
from cnn_cli.options.parsers import parse_input_size

if TYPE_CHECKING:
    from cnn_cli.models.onnx_overrides import OnnxOverrides

Labels = Annotated[str | None, Option("ONNX: the classes, in order (0, 1, ...).", "FILE|A,B,...")]
Bgr = Annotated[
    bool | None, Option("ONNX: whether it takes blue first, or red.", flags="--bgr/--rgb")
]
PixelRangeText = Annotated[
    str | None,
    Option(
        "Black and white in arrays and deep pictures, or in another program's ONNX file.",
        "LOW-HIGH",
    ),
]


def _parse_numbers(flag: str, text: str) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, re.split(r"\s*,\s*|\s+", text.strip("()[] "))))
    except ValueError:
        numbers = (math.nan,)
    if not all(map(math.isfinite, numbers)):
        raise UsageError(f"{flag} takes a number, or one a channel split by commas, not '{text}'")
    return numbers


def _parse_positive(flag: str, text: str) -> tuple[float, ...]:
    if min(numbers := _parse_numbers(flag, text)) <= 0:
        raise UsageError(f"{flag} must be above 0, not {text}")
    return numbers


class OnnxSettings(NamedTuple):
    mean: Annotated[
        tuple[float, ...] | None,
        Option("ONNX: subtracted from each pixel (0).", "X|R,G,B", parse=_parse_numbers),
    ] = None
    std: Annotated[
        tuple[float, ...] | None,
        Option("ONNX: divides each pixel, after --mean (1).", "X|R,G,B", parse=_parse_positive),
    ] = None
    pixel_range: PixelRangeText = None
    bgr: Bgr = None
    framing: Annotated[
        Literal["resize", "crop", "digit"] | None,
        Option("ONNX: how a picture is fitted (resize).", "resize|crop|digit"),
    ] = None
    size: Annotated[
        tuple[int, ...] | None,
        Option(
            "The input's size, for a pretrained network or an ONNX file that leaves it open.",
            "N|HxW|HxWxC",
            parse=parse_input_size,
        ),
    ] = None

    def overrides(self, labels: str | None = None) -> "OnnxOverrides":
        """What `open_model` takes. `labels` is a file's name, or a list split by commas."""
        from cnn_cli.io.units import PixelRange
        from cnn_cli.models.onnx_overrides import OnnxOverrides, read_labels

        return OnnxOverrides(**self._asdict())._replace(
            labels=None if labels is None else read_labels(labels),
            pixel_range=None if self.pixel_range is None else PixelRange.parse(self.pixel_range),
        )
