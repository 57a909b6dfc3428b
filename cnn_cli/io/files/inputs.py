"""What an INPUT argument stands for: a file, the files under a folder, or stdin."""

import codecs
import os
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

from cnn_cli.errors import CnnError, UsageError
from cnn_cli.io.files.contents import PIECE_BYTES, FileOrBytes, check_piped_length, read_at_most
from cnn_cli.io.files.results import MARK, left_out
from cnn_cli.io.files.walk import SYSTEM_NAMES, Folder, natural_order, read_tree
from cnn_cli.io.images.formats import SUFFIXES

STDIN = "-"
WALKED_SUFFIXES = frozenset({*SUFFIXES, ".npy"})
MAX_STREAM_BYTES = 1_200_000_000
_MOST_SUGGESTED = 16
"""Suggesting a similar name takes a pass over the folder, so it is done only for a few inputs."""


class Input(NamedTuple):
    name: str
    """As the user would write it."""
    path: Path | None
    """None for stdin."""
    relative: Path
    """Its place under the folder that was named; otherwise its bare name."""
    problem: CnnError | None = None
    """Why it cannot be read, if that is known. `read` raises it, so errors come in input order."""
    suggests: bool = False
    """Whether to suggest a similar name if the file is missing."""

    def read(self) -> bytes:
        if self.problem:
            raise self.problem
        return read_file(self.path, self.suggests)

    def file_or_bytes(self) -> FileOrBytes:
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
    notes: list[str] = field(default_factory=list)
    """For the user: each folder of pictures that was left out, and why."""


def gather(
    arguments: Sequence[str], files_from: str | None = None, outputs: Sequence[Path] = ()
) -> Inputs:
    """The files named, in order. `outputs` are this run's folders for results, and not inputs."""
    if not arguments and files_from is None:
        raise UsageError("no input is given", "Name a file or a folder, or - for stdin.")
    if "" in arguments:
        raise UsageError("an input's name is empty", "Is a shell variable unset?")
    if [*arguments, files_from].count(STDIN) > 1:
        raise UsageError("stdin (-) can be read only once")
    names = [name for argument in arguments for name in _expanded(argument)]
    names += [] if files_from is None else _listed(files_from)
    inputs, real_outputs = Inputs(), {os.path.realpath(it) for it in outputs}
    marked = [it for it in real_outputs if os.path.exists(os.path.join(it, MARK))]
    # Earlier results and system files are left out, unless they are all that was named.
    if wanted := [name for name in names if not _is_stray(name, marked)]:
        if strays := sorted(set(names) - set(wanted)):
            inputs.notes.append(
                f"Left out earlier results and system files: {len(strays):,}, as {strays[0]}."
            )
        names = wanted
    for name in names:
        if os.path.isdir(name):
            inputs.folders.append(name)
            inputs.files += _walked(name, real_outputs, inputs)
        else:
            inputs.files.append(_single(name, suggests=len(names) <= _MOST_SUGGESTED))
    return inputs


def read_file(path: Path | None, suggests: bool = False) -> bytes:
    with open_input(path, suggests) as stream:
        if path and path.is_file():
            return stream.read()
        data = read_at_most(stream, MAX_STREAM_BYTES + 1)
    check_piped_length(path or "stdin", len(data), MAX_STREAM_BYTES)
    return data


@contextmanager
def open_input(path: Path | None, suggests: bool = False) -> Iterator[BinaryIO]:
    """Open a file, or stdin for None. `suggests` is as in `Input`."""
    if path is None and sys.stdin.isatty():
        raise UsageError("- stands for stdin, but nothing is piped in")
    try:
        with path.open("rb") if path else nullcontext(sys.stdin.buffer) as stream:
            yield stream
    except FileNotFoundError as error:
        from difflib import get_close_matches

        assert path
        neighbours = os.listdir(path.parent) if suggests and os.access(path.parent, os.R_OK) else []
        nearest = get_close_matches(path.name, neighbours, n=1, cutoff=0.75)
        hint = f"Did you mean '{path.parent / nearest[0]}'?" if nearest else ""
        raise CnnError(f"{path} does not exist", hint) from error
    except OSError as error:
        raise CnnError(f"cannot read {path or 'stdin'}: {error.strerror}") from error


def _expanded(argument: str) -> list[str]:
    """Expand * and ? on Windows, whose shells leave that to the program. No name has them."""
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


def _is_stray(name: str, outputs: Collection[str]) -> bool:
    """Whether it is a system file or in an output folder, so a wildcard matched it by accident."""
    if os.path.basename(name.rstrip("/")) in SYSTEM_NAMES:
        return True
    return any(f"{os.path.realpath(name)}{os.sep}".startswith(it + os.sep) for it in outputs)


def _walked(name: str, outputs: Collection[str], inputs: Inputs) -> list[Input]:
    """The files under a folder, or one input that fails with the reason why there are none."""
    top, earlier_notes = Path(name), len(inputs.notes)
    try:
        tree = read_tree(str(top), WALKED_SUFFIXES)
    except CnnError as error:
        return [Input(name, top, Path(), CnnError(f"{name}: {error.message}"))]
    if files := list(_flattened(tree, Path(), outputs, inputs)):
        return files
    problem = CnnError(f"{name} holds no pictures")
    if len(inputs.notes) > earlier_notes:
        problem = CnnError(f"{name} holds no pictures outside the folders for cnn's own results")
    return [Input(name, top, Path(), problem)]


def _flattened(
    folder: Folder, relative: Path, outputs: Collection[str], inputs: Inputs
) -> Iterator[Input]:
    if folder.problem:
        yield Input(folder.path, Path(folder.path), relative, folder.problem)
    earlier = [it for it in folder.results if os.path.realpath(it) not in outputs]
    inputs.skipped += folder.hidden + len(folder.others) + len(earlier)
    inputs.notes += [left_out(str(Path(it))) for it in folder.results]
    for entry in folder.entries:
        if isinstance(entry, str):
            yield Input(str(path := Path(entry)), path, relative / path.name)
        elif not outputs or os.path.realpath(entry.path) not in outputs:
            yield from _flattened(entry, relative / entry.name, outputs, inputs)
        elif entry.count:
            example = next(Path(path) for it in entry.walk() for path in it.pictures)
            inputs.notes.append(
                f"Left out the pictures in {Path(entry.path)}, since the results go there: "
                f"{entry.count:,}, as {example}. To include them, choose another folder."
            )
