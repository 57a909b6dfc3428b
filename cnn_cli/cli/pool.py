"""cnn pool: shrink pictures, arrays and matrices a window at a time."""

from typing import Annotated, Literal

from cnn_cli.cli import filter_options as shared
from cnn_cli.cli.filter_options import flag, text_option
from cnn_cli.cli.options import FilesFrom, Gpu, Json, Threads, parse_padding, parse_pair
from cnn_cli.cli.startup import lasting_imports
from cnn_cli.errors import UsageError

SETTINGS = {"cls": shared.MatrixCommand}


def pool(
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
    if whole and (size, stride, padding) != (None, None, None):
        raise UsageError("--global takes no --size, --stride or --padding")
    with lasting_imports():
        from cnn_cli.cli.filter_run import run_job
        from cnn_cli.filtering.chains import Chain
        from cnn_cli.filtering.job import Job
        from cnn_cli.filtering.pooling import Pooling

    pooling = Pooling(
        mode,
        None if whole else parse_pair("--size", "2" if size is None else size),
        None if stride is None else parse_pair("--stride", stride),
        0 if padding is None else parse_padding("--padding", padding),
        ceil,
    )
    job = Job(
        [Chain(pooling.name, (pooling,))],
        output,
        format,
        int(depth) if depth else None,
        quality,
        range_,
        gray,
        explain,
        preview,
        force,
        skip_existing,
        max_pixels,
        relative_to=relative_to,
    )
    run_job(job, inputs or [], files_from, as_json, gpu, threads)
