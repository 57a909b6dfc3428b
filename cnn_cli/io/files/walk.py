"""Listing the pictures under a folder, without opening any."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from cnn_cli.errors import CnnError
from cnn_cli.io.files.results import holds_results
from cnn_cli.io.images.formats import SUFFIXES

MAX_FILES = 5_000_000
MAX_DEPTH = 100
MAX_VISITS = 1_000
"""Visits to one folder. Links that branch and rejoin can double them at each level."""

# Case counts, since `recycler` may be a class.
SYSTEM_NAMES = frozenset({
    "@eaDir", "@sharebin", "@tmp", "#recycle", "#snapshot",  # Synology
    "@Recycle", "@Recently-Snapshot", "@Transcode", "@__thumb",  # QNAP
    "#Recycle", "~snapshot",  # Asustor, NetApp
    "$RECYCLE.BIN", "$Recycle.Bin", "RECYCLER", "System Volume Information", "FOUND.000",  # Windows
    "Thumbs.db", "desktop.ini",
    "__MACOSX", "Network Trash Folder", "Temporary Items", "TheVolumeSettingsFolder",  # macOS
    "lost+found", "LOST.DIR", "__pycache__",  # Linux, Android, Python
})  # fmt: skip
_DIGITS = re.compile(r"([0-9]+)")


@dataclass
class Folder:
    path: str
    entries: list["str | Folder"] = field(default_factory=list)
    """Its `pictures` and `folders` together, in natural order."""
    pictures: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    """The paths of the pictures directly in it, and of its other files."""
    folders: list["Folder"] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    """The paths of the folders in it that hold cnn's own results, and are not read."""
    hidden: int = 0
    """How many of its entries are hidden, a system's own, or links that lead upwards."""
    count: int = 0
    """How many pictures it holds at any depth."""
    problem: CnnError | None = None
    """Why it could not be listed."""

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def filled(self) -> list["Folder"]:
        return [folder for folder in self.folders if folder.count]

    def walk(self) -> Iterator["Folder"]:
        yield self
        for folder in self.folders:
            yield from folder.walk()


def suffix_of(name: str) -> str:
    return name[name.rfind(".") :].lower() if "." in name else ""


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts img2 before img10."""
    parts = _DIGITS.split(name.casefold())
    parts[1::2] = map(int, parts[1::2])
    return parts, name


def visible(path: str) -> tuple[list[os.DirEntry[str]], int]:
    """A folder's entries in natural order, and how many more are hidden or a system's own."""
    with os.scandir(path) as stream:
        entries = list(stream)
    shown = [it for it in entries if it.name[0] != "." and it.name not in SYSTEM_NAMES]
    return sorted(shown, key=lambda entry: natural_order(entry.name)), len(entries) - len(shown)


def read_tree(path: str, suffixes: Collection[str] = SUFFIXES) -> Folder:
    """Files count as pictures by their `suffixes`."""
    visits: Counter[str] = Counter()

    def read(folder: Folder, ancestors: tuple[str, ...]) -> Folder:
        """`ancestors` are the real paths from the top down to `folder` itself."""
        _check_limits(ancestors, visits)
        try:
            entries, folder.hidden = visible(folder.path)
        except OSError as error:
            entries, folder.problem = [], CnnError(f"cannot read {folder.path}: {error.strerror}")
        for entry in entries:
            is_link = entry.is_symlink()
            if os.path.isdir(entry) if is_link else entry.is_dir():
                enter(folder, entry.path, ancestors)
            # A broken link is kept, so that reading it gives an error. A pipe would never end.
            elif suffix_of(entry.name) in suffixes and (is_link or entry.is_file()):
                folder.pictures.append(entry.path)
                folder.entries.append(entry.path)
                folder.count += 1
            else:
                folder.others.append(entry.path)
            if folder.count > MAX_FILES:
                raise CnnError(f"it has more than {MAX_FILES:,} pictures, which is the limit")
        return folder

    def enter(parent: Folder, path: str, ancestors: tuple[str, ...]) -> None:
        real = _real(path)
        # A link to a folder further up would bring everything in again, without end.
        if any(ancestor.startswith(real) for ancestor in ancestors):
            parent.hidden += 1
        elif holds_results(path, depth=len(ancestors)):
            parent.results.append(path)
        else:
            folder = read(Folder(path), (*ancestors, real))
            parent.folders.append(folder)
            parent.entries.append(folder)
            parent.count += folder.count

    return read(Folder(path), (_real(path),))


def _real(path: str) -> str:
    return os.path.join(os.path.realpath(path), "")


def _check_limits(ancestors: tuple[str, ...], visits: Counter[str]) -> None:
    if len(ancestors) - 1 > MAX_DEPTH:
        raise CnnError(f"its folders are nested more than {MAX_DEPTH} deep, which is the limit")
    visits[real := ancestors[-1]] += 1
    if visits[real] > MAX_VISITS:
        raise CnnError(f"links lead to {real} in more than {MAX_VISITS:,} ways, which is the limit")
