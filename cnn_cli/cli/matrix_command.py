"""What the commands that take pictures or typed matrices have in common."""

import os
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from typer.core import TyperCommand

from cnn_cli.cli.startup import lasting_imports
from cnn_cli.options.declaration import Option

InputNames = Annotated[
    list[str] | None,
    Option(
        'A picture, .npy or text matrix file, a folder, - for stdin, or rows: "1 2; 3 4".',
        "INPUT",
        positional=True,
    ),
]


class MatrixCommand(TyperCommand):
    """Takes an argument such as "-1 2; 3 4" for a value, where Typer would see a flag."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        matrix = re.compile(r"-(\.?\d|inf)(?!.*\.[A-Za-z]\w+$).*[\s,;|].*", re.DOTALL)
        return super().parse_args(
            ctx, [f" {arg}" if matrix.fullmatch(arg) else arg for arg in args]
        )

    def invoke(self, ctx: Any) -> Any:
        """A single PNG file starts decoding on a thread while NumPy is being imported."""
        # We filter on threads of our own, and OpenBLAS's would busy-wait beside them.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        names = ctx.params.get("inputs") or []
        with ExitStack() as stack:
            # A batch keeps the cores busy anyway, and may fork, which is unsafe beside a thread.
            if len(names) == 1 and not ctx.params["files_from"] and ctx.params["threads"] != "1":
                with lasting_imports():
                    from cnn_cli.io.images.png_prefetch import prefetch_png

                    stack.enter_context(prefetch_png(Path(names[0])))
            return super().invoke(ctx)
