"""Decoding a large PNG on a second core while the first is still importing NumPy."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from cnn_cli.io.files.contents import PIECE_BYTES, STRIP_VALUES, FileOrBytes

_MOST_STRIPS = 48


class Prefetch(NamedTuple):
    image: Any
    step: int
    strips: dict[int, Callable[[], Any]]
    """By top row, a function that waits for that strip and returns its bytes."""


_begun: dict[Path, Prefetch] = {}


@contextmanager
def prefetch_png(path: Path) -> Iterator[None]:
    with ExitStack() as stack:
        # The real read will fail in the same way, and report it.
        with suppress(OSError, ValueError):
            if path.suffix.lower() == ".png" and os.path.getsize(path) > PIECE_BYTES:
                _begin(path, stack)
        yield


def claim(file: FileOrBytes) -> Prefetch | None:
    """The file's decoding, if it has begun. Its strips must be taken before any later rows."""
    return _begun.pop(file, None) if isinstance(file, Path) else None


def _begin(path: Path, stack: ExitStack) -> None:
    from concurrent.futures import ThreadPoolExecutor

    from cnn_cli.io.images.codecs.vips_files import field, load, rows_of

    image = load(path, "pngload")
    height, width = image.get("height"), image.get("width")
    step = STRIP_VALUES // (width * image.get("bands"))
    # --max-pixels has not been checked yet, so only a few small strips may be decoded.
    if not step or field(image, "interlaced"):
        return
    decoder = ThreadPoolExecutor(1)
    stack.callback(decoder.shutdown, cancel_futures=True)
    strips: dict[int, Callable[[], Any]] = {
        top: decoder.submit(rows_of, image, top, min(top + step, height), width).result
        for top in range(0, height, step)[:_MOST_STRIPS]
    }
    _begun[path] = Prefetch(image, step, strips)
    stack.callback(claim, path)
