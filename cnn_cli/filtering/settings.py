"""The options of `convolve` and `pool`. Help reads them, so NumPy is loaded late."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from cnn_cli.errors import CnnError, UsageError, suggest
from cnn_cli.geometry import Padding, Pair
from cnn_cli.options.common import FilesFrom, Force, Gpu, Json, SkipExisting, Threads
from cnn_cli.options.declaration import Option
from cnn_cli.options.parsers import parse_padding, parse_pair

if TYPE_CHECKING:
    from cnn_cli.filtering.chains import Chain
    from cnn_cli.filtering.kernels.parsing import Kernel
    from cnn_cli.io.units import PixelRange

Layout = Annotated[
    Literal["oihw", "hwio"], Option("The axes of 4-D weights: PyTorch's order, or TensorFlow's.")
]
Seed = Annotated[int, Option("For random:SIZE:FILTERS.", "N", min=0)]


def _parse_number(flag: str, text: str) -> float:
    from cnn_cli.io.matrices.text import number

    try:
        value = number(text, flag)
    except CnnError as error:
        raise UsageError(error.message) from None
    if not math.isfinite(value):
        raise UsageError(f"{flag} must be finite, not {text}")
    return value


def _parse_numbers(flag: str, text: str) -> tuple[float, ...]:
    return tuple(_parse_number(flag, word) for word in re.split(r"[\s,;]+", text.strip("[] ")))


def _border_names() -> list[str]:
    from cnn_cli.filtering.convolution import BORDER_NAMES

    return [*BORDER_NAMES]


def _parse_border(flag: str, text: str) -> str | float:
    if text.lower() in _border_names():
        return text.lower()
    if text[:1].isalpha():
        raise UsageError(f"unknown {flag} '{text}'", suggest(text, _border_names()))
    return _parse_number(flag, text)


def _parse_pixel_range(flag: str, text: str) -> "PixelRange":
    from cnn_cli.io.units import PixelRange

    return PixelRange.parse(text)


class ConvolveSettings(NamedTuple):
    """How kernels are read and applied. None leaves a setting to the kernel."""

    stride: Annotated[Pair | None, Option("Stride (1).", "N|HxW", parse=parse_pair)] = None
    dilation: Annotated[
        Pair | None, Option("Spacing of the weights (1).", "N|HxW", parse=parse_pair)
    ] = None
    padding: Annotated[
        Padding | None,
        Option(
            "Padding (same for a picture, else valid).", "same|valid|full|N", parse=parse_padding
        ),
    ] = None
    border: Annotated[
        str | float | None,
        Option(
            "What padding holds: zero, edge, reflect, symmetric, wrap, mean or a number "
            "(zero with --padding, else edge).",
            "NAME|NUMBER",
            parse=_parse_border,
            complete=_border_names,
        ),
    ] = None
    flip: Annotated[bool, Option("True convolution, not cross-correlation.")] = False
    normalize: Annotated[bool, Option("Divide the kernel by its sum.")] = False
    scale: Annotated[float, Option("Multiply by X.", "X", parse=_parse_number)] = 1
    bias: Annotated[
        tuple[float, ...], Option("Add X, or one X a filter.", "X[,X...]", parse=_parse_numbers)
    ] = ()
    activation: Annotated[Literal["relu", "sigmoid", "tanh"] | None, Option("Applied last.")] = None
    layout: Layout = "oihw"
    seed: Seed = 0

    def chains(self, bank: "list[Kernel]", then: "list[Kernel]") -> "list[Chain]":
        from cnn_cli.filtering.chains import bank_chains

        return bank_chains(bank, then, self)


class PoolSettings(NamedTuple):
    mode: Annotated[Literal["max", "avg", "min", "median"], Option("What a window becomes.")] = (
        "max"
    )
    size: Annotated[Pair | None, Option("The window (2).", "N|HxW", parse=parse_pair)] = None
    stride: Annotated[Pair | None, Option("Stride (the size).", "N|HxW", parse=parse_pair)] = None
    padding: Annotated[
        Padding | None,
        Option("Padding, which never counts (0).", "same|valid|full|N", parse=parse_padding),
    ] = None
    ceil: Annotated[bool, Option("Keep a last window that overhangs the edge.")] = False
    global_: Annotated[bool, Option("One value for each channel.")] = False

    def chains(self) -> "list[Chain]":
        from cnn_cli.filtering.chains import Chain
        from cnn_cli.filtering.pooling import Pooling

        if self.global_ and (self.size, self.stride, self.padding) != (None, None, None):
            raise UsageError("--global takes no --size, --stride or --padding")
        size = None if self.global_ else self.size or (2, 2)
        pooling = Pooling(self.mode, size, self.stride, self.padding or 0, self.ceil)
        return [Chain(pooling.name, (pooling,))]


@dataclass(frozen=True)
class FilterSettings:
    """The chains to run, and the options that `convolve` and `pool` share."""

    chains: "Sequence[Chain]" = ()
    sheet: bool = False
    in_memory: bool = False
    """Whether the result is wanted as an array instead of a file."""
    output: Annotated[
        str | None, Option("A file, a folder/, or - for stdout.", "PATH", "--output -o")
    ] = None
    range: Annotated[
        Literal["clip", "abs", "offset", "stretch"] | None,
        Option("How values become pixels (what suits the kernel)."),
    ] = None
    pixel_range: Annotated[
        "PixelRange | None",
        Option("The input's values of black and white.", "LOW-HIGH", parse=_parse_pixel_range),
    ] = None
    gray: Annotated[bool, Option("Convert to grey first.")] = False
    explain: Annotated[bool, Option("Show the padded input and each window's working.")] = False
    preview: Annotated[bool, Option("Draw the result in the terminal too.")] = False
    format: Annotated[str | None, Option("Write png, jpg, tiff, webp, npy, csv...", "EXT")] = None
    depth: Annotated[Literal[8, 16] | None, Option("Bits a channel (the input's).")] = None
    quality: Annotated[int | None, Option("For JPEG, WebP and AVIF (90).", "N", min=1, max=100)] = (
        None
    )
    files_from: FilesFrom = None
    relative_to: Annotated[
        str | None, Option("In -o's folder, keep each input's path below DIR.", "DIR")
    ] = None
    force: Force = False
    skip_existing: SkipExisting = False
    max_pixels: Annotated[
        int | None, Option("Refuse larger pictures (a gigapixel).", "N", min=1)
    ] = None
    as_json: Json = False
    gpu: Gpu = False
    threads: Threads = None

    @property
    def map_names(self) -> list[str]:
        return [name for chain in self.chains for name in chain.map_names]
