"""Options that several commands share."""

from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print JSON Lines on stdout.")]
Gpu = Annotated[bool, typer.Option("--gpu", help="Run on CUDA.")]
Threads = Annotated[
    int | None,
    typer.Option("--threads", min=1, max=1024, help="How many CPU threads.  [default: every core]"),
]
FilesFrom = Annotated[
    str | None,
    typer.Option(
        "--files-from",
        metavar="FILE",
        help="Read input names, split by newlines or NULs, from FILE (- for stdin).",
    ),
]
