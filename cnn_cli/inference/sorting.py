"""Copying pictures into a folder for each label."""

import os
import re
import shutil
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from cnn_cli.data.datasets.dataset import UNSURE, digest
from cnn_cli.errors import CnnError
from cnn_cli.inference.batching import Guess
from cnn_cli.io.files.atomic import make_folder, write_whole
from cnn_cli.io.files.inputs import Input, read_file
from cnn_cli.io.files.results import make_results_folder
from cnn_cli.io.images.formats import format_of

_MOST_BYTES = 120
_FORBIDDEN = re.compile(r'[<>:"/\\|?*]|^[. ]|[. ]$')
_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|$)", re.IGNORECASE)


class Sorter:
    def __init__(self, folder: Path, labels: Sequence[str], least: float) -> None:
        self._folder, self._least = folder, least
        self._names = folder_names(labels)
        self._series: dict[Path, tuple[Iterator[Path], set[int]]] = {}
        """For each name: the numbered paths not yet tried, and digests of the files so far."""

    def copy(self, source: Input, data: bytes, guess: Guess) -> None:
        """Copy under the first free name, unless an earlier one holds the same bytes."""
        name = source.relative.name
        if not (source.path and source.path.is_file()) and not source.relative.suffix:
            name += kind.suffixes[0] if (kind := format_of(data)) else ".npy"
        folder = UNSURE if guess.probability < self._least else self._names[guess.label]
        wanted, contents = self._folder / folder / name, digest(data)
        paths, held = self._series.setdefault(wanted, (_numbered(wanted), set()))
        while contents not in held:
            if not os.path.lexists(path := next(paths)):
                make_results_folder(self._folder)
                _write(source, data, path)
                held.add(contents)
            elif path.is_file():
                with suppress(CnnError):
                    held.add(digest(read_file(path)))


def folder_names(labels: Sequence[str]) -> dict[str, str]:
    """For each label, one folder name that every system allows and tells from the others."""
    names, taken = {}, {_folded(UNSURE)}
    # A label that is a good name already has the first claim to it.
    for label in sorted(dict.fromkeys(labels), key=lambda label: _allowed(label) != label):
        name, numbers = (stem := _allowed(label)), count(2)
        while _folded(name) in taken:
            name = f"{stem}-{next(numbers)}"
        taken.add(_folded(name))
        names[label] = name
    return names


def _allowed(label: str) -> str:
    printable = "".join(each if each.isprintable() else "_" for each in label)
    name = _FORBIDDEN.sub("_", printable.encode()[:_MOST_BYTES].decode(errors="ignore"))
    return f"_{name}" if not name or _DEVICE.match(name) else name


def _folded(name: str) -> str:
    """Windows and macOS ignore case, and macOS also how accents are encoded."""
    return unicodedata.normalize("NFKD", name.upper().casefold())


def _numbered(path: Path) -> Iterator[Path]:
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in count(2))


def _write(source: Input, data: bytes, path: Path) -> None:
    def finish(copy: Path) -> None:
        if source.path and source.path.is_file():
            # Some file systems keep neither. `copystat` would also copy macOS's lock on renaming.
            with suppress(OSError):
                status = source.path.stat()
                os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
                shutil.copymode(source.path, copy)
        if os.path.lexists(path):
            raise CnnError(f"{path} appeared while it was being written", "Run this again.")

    make_folder(path.parent)
    with write_whole(path, finish) as stream:
        stream.write(data)
