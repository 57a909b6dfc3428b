"""The pictures under a folder, found without opening any."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from cnn_cli.errors import CnnError
from cnn_cli.formats.inputs import natural_order
from cnn_cli.formats.pictures import SUFFIXES
from cnn_cli.formats.results import holds_results

MAX_FILES = 5_000_000
MAX_DEPTH = 100
MAX_VISITS = 1_000
"""Of one folder. Links that part and meet again double the count at each level."""

_CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini"}


@dataclass
class Folder:
    path: str
    pictures: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    """The paths of the pictures directly in it, and of its other files."""
    folders: list["Folder"] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    """The paths of the folders in it that hold cnn's own results, and are not read."""
    count: int = 0
    """How many pictures it holds at any depth."""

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


def visible(path: str) -> list[os.DirEntry[str]]:
    """A folder's entries in natural order, without hidden ones and what systems leave behind."""
    with os.scandir(path) as entries:
        shown = [it for it in entries if it.name[0] != "." and it.name not in _CLUTTER]
    return sorted(shown, key=lambda entry: natural_order(entry.name))


def read_tree(path: str) -> Folder:
    return _read(path, (), Counter())


def _read(path: str, ancestors: tuple[str, ...], visits: Counter[str]) -> Folder:
    folder, real = Folder(path), os.path.join(os.path.realpath(path), "")
    # A link to a folder further up would bring every class in again, without end.
    if any(ancestor.startswith(real) for ancestor in ancestors):
        return folder
    if len(ancestors) > MAX_DEPTH:
        raise CnnError(f"its folders are nested more than {MAX_DEPTH} deep, which is the limit")
    visits[real] += 1
    if visits[real] > MAX_VISITS:
        raise CnnError(f"links lead to {real} in more than {MAX_VISITS:,} ways, which is the limit")
    for entry in visible(path):
        if entry.is_dir() if not entry.is_symlink() else os.path.isdir(entry):
            if holds_results(entry.path):
                folder.results.append(entry.path)
                continue
            folder.folders.append(_read(entry.path, (*ancestors, real), visits))
            folder.count += folder.folders[-1].count
        elif suffix_of(entry.name) in SUFFIXES:
            folder.pictures.append(entry.path)
            folder.count += 1
        else:
            folder.others.append(entry.path)
        if folder.count > MAX_FILES:
            raise CnnError(f"it has more than {MAX_FILES:,} pictures, which is the limit")
    return folder
