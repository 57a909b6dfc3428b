"""cnn pool: shrink pictures, arrays and matrices a window at a time."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from cnn_cli.cli.options import filters as shared
from cnn_cli.cli.options.common import FilesFrom, Gpu, Json, Threads, parse_padding, parse_pair
from cnn_cli.cli.options.filters import flag, text_option
from cnn_cli.cli.startup import lasting_imports
from cnn_cli.errors import UsageError

if TYPE_CHECKING:
    from cnn_cli.filtering.chains import Chain

SETTINGS = {"cls": shared.MatrixCommand}


def pool(
    context: typer.Context,
    inputs: shared.InputNames = None,
    mode: Annotated[
        Literal["max", "avg", "min", "median"], flag("--mode", "What a window becomes.")
    ] = "max",
    size: Annotated[
        str | None, text_option("--size", metavar="N|HxW", help="The window (2).")
    ] = None,
    stride: Annotated[
        str | None, text_option("--stride", metavar="N|HxW", help="Stride (the size).")
    ] = None,
    padding: Annotated[
        str | None,
        text_option(
            "--padding", metavar="same|valid|full|N", help="Padding, which never counts (0)."
        ),
    ] = None,
    ceil: Annotated[bool, flag("--ceil", "Keep a last window that overhangs the edge.")] = False,
    whole: Annotated[bool, flag("--global", "One value for each channel.")] = False,
    output: shared.Output = None,
    range_: shared.Range = None,
    pixel_range: shared.PixelRange = None,
    gray: shared.Gray = False,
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
    """Shrink pictures, arrays or text matrices a window at a time.

    \b
      cnn pool img.png                                    # writes img_maxpool2.png
      cnn pool photos/ --mode avg --size 4 -o small/
      cnn pool scan.png --mode median --size 3 --stride 1 --padding same
      cnn pool "1 3 2 1; 2 9 1 1; 1 3 2 3; 5 6 1 2" --explain
    """
    with lasting_imports():
        from cnn_cli.cli.filter_run import job_of, run_job

    job = job_of([chain_of(context.params)], context.params)
    run_job(job, inputs or [], files_from, as_json, gpu, threads)


def chain_of(given: dict[str, Any]) -> "Chain":
    """From the command's parameters, which the API's keywords are read into too."""
    from cnn_cli.filtering.chains import Chain
    from cnn_cli.filtering.pooling import Pooling

    size, stride, padding = given["size"], given["stride"], given["padding"]
    if given["whole"] and (size, stride, padding) != (None, None, None):
        raise UsageError("--global takes no --size, --stride or --padding")
    pooling = Pooling(
        given["mode"],
        None if given["whole"] else parse_pair("--size", "2" if size is None else size),
        None if stride is None else parse_pair("--stride", stride),
        0 if padding is None else parse_padding("--padding", padding),
        given["ceil"],
    )
    return Chain(pooling.name, (pooling,))
