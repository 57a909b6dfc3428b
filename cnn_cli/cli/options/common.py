"""Options that several commands share."""

import re
from typing import Annotated

import typer

from cnn_cli.errors import UsageError, suggest
from cnn_cli.geometry import MAX_SIZE, PADDING_NAMES, Padding, Pair

Json = Annotated[bool, typer.Option("--json", help="Print JSON Lines on stdout.")]
Gpu = Annotated[bool, typer.Option("--gpu", help="Run on CUDA.")]
Threads = Annotated[
    int | None,
    typer.Option("--threads", metavar="N", min=1, max=1024, help="CPU threads (every core)."),
]
FilesFrom = Annotated[
    str | None,
    typer.Option(
        "--files-from",
        metavar="FILE",
        help="Read input names, split by newlines or NULs, from FILE (- for stdin).",
    ),
]


def parse_sizes(option: str, text: str, forms: tuple[str, ...], least: int = 1) -> tuple[int, ...]:
    """Whole numbers split by x or commas, as many as in one of `forms`, such as "HxW"."""
    parts = [part.strip() for part in re.split("[x,\u00d7]", text.lower().strip("()[] "))]
    if len(parts) not in {len(re.split("[x,]", form)) for form in forms} or not all(
        re.fullmatch(r"-?\d{1,30}", part) for part in parts
    ):
        raise UsageError(f"{option} takes {' or '.join(forms)} in whole numbers, not '{text}'")
    sizes = tuple(map(int, parts))
    if not all(least <= size <= MAX_SIZE for size in sizes):
        raise UsageError(f"{option} must be from {least} to {MAX_SIZE:,}, not {text}")
    return sizes


def parse_pair(option: str, text: str) -> Pair:
    sizes = parse_sizes(option, text, ("N", "HxW"))
    return sizes[0], sizes[-1]


def parse_padding(option: str, text: str) -> Padding:
    if text.lower() in PADDING_NAMES:
        return text.lower()
    if text.isalpha():
        raise UsageError(f"unknown {option} '{text}'", suggest(text, PADDING_NAMES))
    sizes = parse_sizes(option, text, ("N", "HxW", "TOP,BOTTOM,LEFT,RIGHT"), least=0)
    return sizes[0] if len(sizes) == 1 else sizes
