"""cnn convolve: slide kernels over pictures, arrays and matrices."""

import math
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from cnn_cli.cli.options import filters as shared
from cnn_cli.cli.options.common import FilesFrom, Gpu, Json, Threads, parse_padding, parse_pair
from cnn_cli.cli.options.filters import flag, text_option
from cnn_cli.cli.startup import lasting_imports
from cnn_cli.errors import CnnError, UsageError, suggest
from cnn_cli.views.terminal import notice

if TYPE_CHECKING:
    from cnn_cli.filtering.chains import Arithmetic

SETTINGS = {"cls": shared.MatrixCommand}


def convolve(
    context: typer.Context,
    inputs: shared.InputNames = None,
    kernel: Annotated[
        list[str] | None,
        text_option(
            "--kernel",
            "-k",
            metavar="K",
            help="A name (see cnn kernels), typed rows, a file, or MODEL.safetensors:conv1. "
            "Repeat it for a bank.",
            words=shared.kernel_names,
        ),
    ] = None,
    then: Annotated[
        list[str] | None,
        text_option(
            "--then", metavar="K", help="Filter the result again.", words=shared.kernel_names
        ),
    ] = None,
    output: shared.Output = None,
    stride: Annotated[
        str | None, text_option("--stride", metavar="N|HxW", help="Stride (1).")
    ] = None,
    dilation: Annotated[
        str | None, text_option("--dilation", metavar="N|HxW", help="Spacing of the weights (1).")
    ] = None,
    padding: Annotated[
        str | None,
        text_option(
            "--padding",
            metavar="same|valid|full|N",
            help="Padding (same for a picture, else valid).",
        ),
    ] = None,
    border: Annotated[
        str | None,
        text_option(
            "--border",
            metavar="NAME|NUMBER",
            help="What padding holds: zero, edge, reflect, symmetric, wrap, mean or a number "
            "(zero with --padding, else edge).",
            words=shared.border_names,
        ),
    ] = None,
    flip: Annotated[bool, flag("--flip", "True convolution, not cross-correlation.")] = False,
    normalize: Annotated[bool, flag("--normalize", "Divide the kernel by its sum.")] = False,
    scale: Annotated[str | None, text_option("--scale", metavar="X", help="Multiply by X.")] = None,
    bias: Annotated[
        str | None, text_option("--bias", metavar="X[,X...]", help="Add X, or one X a filter.")
    ] = None,
    activation: Annotated[
        Literal["relu", "sigmoid", "tanh"] | None, flag("--activation", "Applied last.")
    ] = None,
    range_: shared.Range = None,
    pixel_range: shared.PixelRange = None,
    gray: shared.Gray = False,
    sheet: Annotated[bool, flag("--sheet", "Draw a bank as one labelled contact sheet.")] = False,
    layout: shared.Layout = "oihw",
    seed: shared.Seed = 0,
    explain: shared.Explain = False,
    preview: shared.Preview = False,
    format: shared.Format = None,
    depth: shared.Depth = None,
    quality: shared.Quality = None,
    files_from: FilesFrom = None,
    relative_to: shared.RelativeTo = None,
    force: shared.Force = False,
    skip_existing: shared.SkipExisting = False,
    max_pixels: shared.MaxPixels = None,
    as_json: Json = False,
    gpu: Gpu = False,
    threads: Threads = None,
) -> None:
    """Slide a kernel over pictures, arrays or text matrices.

    \b
      cnn convolve img.png --kernel edge                  # writes img_edge.png
      cnn convolve photos/ -k gaussian:2 --then sobel -o out/
      cnn convolve img.png -k sobel-x -k sobel-y -k edge --sheet -o maps.png
      cat img.png | cnn convolve - -k sharpen | cnn pool - > small.png
      cnn convolve "1 2 3; 4 5 6; 7 8 9" -k "1 0; 0 -1" --explain
    """
    if not kernel:
        raise UsageError("no kernel is given", "Add one such as -k edge; 'cnn kernels' lists them.")
    with lasting_imports():
        from cnn_cli.cli.filter_run import job_of, run_job
        from cnn_cli.filtering.kernels.parsing import parse_kernel

    arithmetic = arithmetic_of(context.params)
    bank, later = (
        [parse_kernel(spec, layout, seed) for spec in specs] for specs in (kernel, then or [])
    )
    for each in (*bank, *later):
        if each.note:
            notice(each.note)
    job = job_of(arithmetic.chains(bank, later), context.params)
    run_job(job, inputs or [], files_from, as_json, gpu, threads)


def arithmetic_of(given: dict[str, Any]) -> "Arithmetic":
    """From the command's parameters, which the API's keywords are read into too."""
    from cnn_cli.filtering.chains import Arithmetic

    parsers: dict[str, Callable[[str, str], Any]] = {
        "stride": parse_pair,
        "dilation": parse_pair,
        "padding": parse_padding,
        "border": _border,
        "scale": _number,
        "bias": _numbers,
    }
    parsed = {
        name: parse(f"--{name}", given[name])
        for name, parse in parsers.items()
        if given[name] is not None
    }
    return Arithmetic(**parsed, **{it: given[it] for it in ("flip", "normalize", "activation")})


def _number(option: str, text: str) -> float:
    from cnn_cli.io.matrices.text import number

    try:
        value = number(text, option)
    except CnnError as error:
        raise UsageError(error.message) from None
    if not math.isfinite(value):
        raise UsageError(f"{option} must be finite, not {text}")
    return value


def _numbers(option: str, text: str) -> tuple[float, ...]:
    return tuple(_number(option, word) for word in re.split(r"[\s,;]+", text.strip("[] ")))


def _border(option: str, text: str) -> str | float:
    from cnn_cli.filtering.convolution import BORDER_NAMES

    if text.lower() in BORDER_NAMES:
        return text.lower()
    if text[:1].isalpha():
        raise UsageError(f"unknown {option} '{text}'", suggest(text, BORDER_NAMES))
    return _number(option, text)
