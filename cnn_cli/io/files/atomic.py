"""Writing a file so that it appears whole or not at all."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import BinaryIO

from cnn_cli.errors import CnnError


class WriteError(CnnError):
    """A file or its folder cannot be written."""


def is_special(path: Path) -> bool:
    """Whether something other than a file is there, such as a device or a pipe."""
    return os.path.exists(path) and not os.path.isfile(path)


def names_folder(output: str) -> bool:
    """Whether what follows -o is a folder: one that exists, or a name that ends in a slash."""
    return output.endswith(("/", os.sep)) or os.path.isdir(output)


def check_folder(folder: Path) -> None:
    if os.path.lexists(folder) and not folder.is_dir():
        raise CnnError(f"{folder} is not a folder", "Name a folder, or one to be made.")


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WriteError(f"cannot make the folder {folder}: {error.strerror}") from error


@contextmanager
def write_whole(
    path: Path, before_replacing: Callable[[Path], None] | None = None, sole_writer: bool = False
) -> Iterator[BinaryIO]:
    """A stream whose contents replace `path` once the block ends without an error.

    A device or pipe is written to directly. `before_replacing` gets the finished temporary file,
    and may raise to keep what is at `path`. With `sole_writer` the temporary name is always the
    same, so a temporary file that a killed run left behind is removed.
    """
    try:
        if is_special(path):
            with path.open("wb") as stream:
                yield stream
            return
        # Resolving writes through a symbolic link instead of replacing the link.
        target = path.resolve() if os.path.islink(path) else path
        partial = target.with_name(f".cnn-{os.urandom(8).hex()}.part")
        if sole_writer:
            partial = target.with_name(f".{target.name}.part")
            partial.unlink(missing_ok=True)
        try:
            with partial.open("xb") as stream:
                if target.exists():
                    shutil.copymode(target, partial)
                yield stream
            if before_replacing:
                before_replacing(partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise WriteError(f"cannot write {path}: {error.strerror or error}") from error


def keep_numbered(path: Path) -> Path:
    """Give the file at `path` a second, numbered name, so that replacing it loses nothing."""
    names = (path.with_name(f"{path.stem}.{number}{path.suffix}") for number in count(1))
    kept = next(name for name in names if not os.path.lexists(name))
    try:
        os.link(path.resolve(), kept)
    except FileExistsError:
        return keep_numbered(path)
    except OSError:
        # FAT and some network file systems have no hard links.
        with path.open("rb") as source, write_whole(kept) as copy:
            shutil.copyfileobj(source, copy)
    return kept
