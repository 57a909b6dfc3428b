"""The arguments and options that `convolve` and `pool` share."""

import os
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from cnn_cli.cli.startup import lasting_imports


class MatrixCommand(TyperCommand):
    """Takes an argument such as "-1 2; 3 4" for a value, where Typer would see a flag."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        matrix = re.compile(r"-(\.?\d|inf)(?!.*\.[A-Za-z]\w+$).*[\s,;|].*", re.DOTALL)
        return super().parse_args(
            ctx, [f" {arg}" if matrix.fullmatch(arg) else arg for arg in args]
        )

    def invoke(self, ctx: Any) -> Any:
        # Strips have threads of their own. BLAS's would spin beside them from NumPy's import on.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        names = ctx.params.get("inputs") or []
        with ExitStack() as stack:
            # A batch keeps the cores busy anyway, and may fork, which a thread must not outlive.
            if len(names) == 1 and not ctx.params["files_from"] and ctx.params["threads"] != 1:
                with lasting_imports():
                    from cnn_cli.io.images.png_prefetch import prefetch_png

                    stack.enter_context(prefetch_png(Path(names[0])))
            return super().invoke(ctx)


def flag(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


def text_option(*names: str, metavar: str, help: str, words: Any = None) -> Any:
    """`words` gives those that the shell offers. If none fits, it offers files."""
    return typer.Option(*names, metavar=metavar, help=help, autocompletion=words)


def kernel_names() -> list[str]:
    from cnn_cli.filtering.kernels.named import NAMED

    return [*NAMED]


def border_names() -> list[str]:
    from cnn_cli.filtering.convolution import BORDER_NAMES

    return [*BORDER_NAMES]


InputNames = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="INPUT",
        help='A picture, .npy or text matrix file, a folder, - for stdin, or rows: "1 2; 3 4".',
    ),
]
Output = Annotated[
    str | None,
    text_option("--output", "-o", metavar="PATH", help="A file, a folder/, or - for stdout."),
]
RelativeTo = Annotated[
    str | None,
    text_option(
        "--relative-to", metavar="DIR", help="In -o's folder, keep each input's path below DIR."
    ),
]
Format = Annotated[
    str | None,
    text_option("--format", metavar="EXT", help="Write png, jpg, tiff, webp, npy, csv..."),
]
Depth = Annotated[
    Literal["8", "16"] | None, typer.Option("--depth", help="Bits a channel (the input's).")
]
Quality = Annotated[
    int | None,
    typer.Option("--quality", metavar="N", min=1, max=100, help="For JPEG, WebP and AVIF (90)."),
]
Range = Annotated[
    Literal["clip", "abs", "offset", "stretch"] | None,
    typer.Option("--range", help="How values become pixels (what suits the kernel)."),
]
PixelRange = Annotated[
    str | None,
    text_option(
        "--pixel-range",
        metavar="LOW-HIGH",
        help="The input's values of black and white.",
    ),
]
Gray = Annotated[bool, flag("--gray", "Convert to grey first.")]
Explain = Annotated[bool, flag("--explain", "Show the padded input and each window's working.")]
Preview = Annotated[bool, flag("--preview", "Draw the result in the terminal too.")]
Force = Annotated[bool, flag("--force", "Replace files under the names that cnn derives.")]
SkipExisting = Annotated[bool, flag("--skip-existing", "Leave results that are already there.")]
MaxPixels = Annotated[
    int | None,
    typer.Option("--max-pixels", metavar="N", min=1, help="Refuse larger pictures (a gigapixel)."),
]
Layout = Annotated[
    Literal["oihw", "hwio"],
    typer.Option("--layout", help="The axes of 4-D weights: PyTorch's order, or TensorFlow's."),
]
Seed = Annotated[int, typer.Option("--seed", metavar="N", min=0, help="For random:SIZE:FILTERS.")]
