"""What an INPUT argument stands for: a file, the files under a folder, or stdin."""

import codecs
import os
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

from cnn_cli.errors import CnnError, UsageError
from cnn_cli.formats.pictures import SUFFIXES
from cnn_cli.formats.stored import PIECE_BYTES, Stored

STDIN = "-"
WALKED_SUFFIXES = frozenset({*SUFFIXES, ".npy"})
MAX_STREAM_BYTES = 1_200_000_000
_MOST_SUGGESTED = 16
"""Finding a like name takes a pass over the folder, so a long list of names gets none."""


class Input(NamedTuple):
    name: str
    """As the user would write it."""
    path: Path | None
    """None for stdin."""
    relative: Path
    """Its place under the folder that was named; otherwise its bare name."""
    problem: CnnError | None = None
    """Why it cannot be read, if that is known. `read` raises it, so that it takes its turn."""
    suggests: bool = False
    """Whether, if it is missing, a like name is looked for."""

    def read(self) -> bytes:
        if self.problem:
            raise self.problem
        if self.path:
            return read_file(self.path, self.suggests)
        if sys.stdin.isatty():
            raise UsageError("- stands for stdin, but nothing is piped in")
        return _read_to_end(sys.stdin.buffer, "stdin")

    def stored(self) -> Stored:
        """Its bytes; or its path, if it is a large file that can be read as it is needed."""
        on_disk = self.path and not self.problem and os.access(self.path, os.R_OK)
        if self.path and on_disk and os.path.getsize(self.path) > PIECE_BYTES:
            return self.path
        return self.read()

    @property
    def label(self) -> str:
        """What messages call it."""
        return self.name if self.path else "stdin"


@dataclass
class Inputs:
    files: list[Input] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    """The arguments that were folders."""
    skipped: int = 0
    """Entries of those folders that are hidden, link loops, or of another kind."""


def gather(
    arguments: Sequence[str],
    files_from: str | None = None,
    leave_out: Path | None = None,
    suffixes: Collection[str] = WALKED_SUFFIXES,
) -> Inputs:
    """The files named, in order. `leave_out` is the output folder, which is not walked."""
    if not arguments and files_from is None:
        raise UsageError("no input is given", "Name a file or a folder, or - for stdin.")
    if "" in arguments:
        raise UsageError("an input's name is empty", "Is a shell variable unset?")
    if [*arguments, files_from].count(STDIN) > 1:
        raise UsageError("stdin (-) can be read only once")
    names = [name for argument in arguments for name in _expanded(argument)]
    names += [] if files_from is None else _listed(files_from)
    inputs = Inputs()
    for name in names:
        if not os.path.isdir(name):
            inputs.files.append(_single(name, suggests=len(names) <= _MOST_SUGGESTED))
            continue
        inputs.folders.append(name)
        found = list(_walk(Path(name), Path(), (), leave_out, suffixes))
        files = [each for each in found if each]
        inputs.skipped += len(found) - len(files)
        empty = Input(name, Path(name), Path(), CnnError(f"{name} holds no pictures"))
        inputs.files += files or [empty]
    return inputs


def read_file(path: Path, suggests: bool = True) -> bytes:
    """A file's bytes; if it is missing, the error suggests a neighbour with a like name."""
    try:
        with path.open("rb") as stream:
            return stream.read() if path.is_file() else _read_to_end(stream, path)
    except FileNotFoundError as error:
        from difflib import get_close_matches

        neighbours = os.listdir(path.parent) if suggests and os.access(path.parent, os.R_OK) else []
        nearest = get_close_matches(path.name, neighbours, n=1, cutoff=0.75)
        hint = f"Did you mean '{path.parent / nearest[0]}'?" if nearest else ""
        raise CnnError(f"{path} does not exist", hint) from error
    except OSError as error:
        raise CnnError(f"cannot read {path}: {error.strerror}") from error


def _read_to_end(stream: BinaryIO, name: object) -> bytes:
    """A pipe or a device need not have one."""
    taken = BytesIO()
    while taken.write(stream.read(1 << 20)):
        if taken.tell() > MAX_STREAM_BYTES:
            raise CnnError(f"{name} carries over {MAX_STREAM_BYTES:,} bytes", "Save it as a file.")
    return taken.getvalue()


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts img2 before img10."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def _expanded(argument: str) -> list[str]:
    """Windows leaves wildcards to the program, and allows neither of them in a name."""
    if sys.platform != "win32" or not {"*", "?"} & set(argument):
        return [argument]
    from glob import glob

    return sorted(glob(argument.replace("[", "[[]")), key=natural_order) or [argument]


def _single(name: str, suggests: bool = True) -> Input:
    if name == STDIN:
        return Input(name, None, Path("stdin"))
    return Input(name, Path(name), Path(Path(name).name), suggests=suggests)


def _listed(files_from: str) -> list[str]:
    data = _single(files_from).read().removeprefix(codecs.BOM_UTF8)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        # This is what > writes in Windows PowerShell.
        text = data.decode("utf-16", "replace")
    else:
        text = data.decode(sys.getfilesystemencoding(), "surrogateescape")
    names = re.split("\0" if "\0" in text else "[\r\n]", text)
    return [f"./{name}" if name == STDIN else name for name in names if name.strip()]


def _walk(
    root: Path,
    relative: Path,
    ancestors: tuple[Path, ...],
    leave_out: Path | None,
    suffixes: Collection[str],
) -> Iterator[Input | None]:
    """The files under a folder, and None for each entry that is skipped."""
    folder = root / relative
    real = folder.resolve()
    if ancestors and leave_out and real == leave_out.resolve():
        return
    if any(ancestor.is_relative_to(real) for ancestor in ancestors):
        yield None
        return
    try:
        names = sorted(os.listdir(folder), key=natural_order)
    except OSError as error:
        problem = CnnError(f"cannot read {folder}: {error.strerror}")
        yield Input(str(folder), folder, relative, problem)
        return
    for name in names:
        path = folder / name
        if name.startswith(".") or name == "__MACOSX":
            yield None
        elif os.path.isdir(path):
            yield from _walk(root, relative / name, (*ancestors, real), leave_out, suffixes)
        elif path.suffix.lower() in suffixes and (os.path.isfile(path) or path.is_symlink()):
            yield Input(str(path), path, relative / name)
        else:
            yield None
