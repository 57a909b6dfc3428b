"""Finding the files that a table names, however loosely it spells them."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice, takewhile
from pathlib import Path

from cnn_cli.data.datasets.classes import composed, split_called
from cnn_cli.data.datasets.table import unguarded
from cnn_cli.errors import CnnError
from cnn_cli.io.files.results import holds_results
from cnn_cli.io.files.walk import suffix_of, visible
from cnn_cli.io.images.formats import SUFFIXES

_MOST_FOLDERS = 1_000
_MOST_COMPARED = 10
_WHOLE = re.compile(r"([0-9]+)(\.0+)?")
_OTHER_SPLIT, _ANY, _OWN, _HOME = range(4)
"""How well a folder suits the rows, from another split's folder up to the table's own."""


def names_picture(cell: str) -> bool:
    return suffix_of(cell) in SUFFIXES


class Finder:
    """Allows for backslashes, case, accents in either form and a missing extension.

    Names may start from the table's own folder, two levels of folders in it, or the one above.
    """

    def __init__(self, home: str) -> None:
        self._home, self._above = home, os.path.join(home, os.pardir)
        self._listings: dict[str, dict[str, list[os.DirEntry[str]]]] = {}

    def has(self, name: str) -> bool:
        return bool(self._find_in(self._home, name) or any(self._places(name)))

    def locate(self, names: Sequence[str], split: str | None, table: str) -> list[str]:
        """Each name's file, or where it would be. They may lie in several folders.

        `split` is the rows' split, if that is known, and `table` is the table's name.
        """
        at_home = list(takewhile(bool, (self._find_in(self._home, name) for name in names)))
        if len(at_home) == len(names):
            return list(filter(None, at_home))
        distinct = dict.fromkeys(names)
        found: dict[str, dict[str, str]] = defaultdict(dict)
        for name in distinct:
            for folder, path in self._places(name):
                found[folder][name] = path
        fit = {folder: self._fit(folder, split, table) for folder in found}
        # If train/7.png is missing, test/7.png must not be used in its place.
        if split and _OWN in fit.values():
            fit = {folder: each for folder, each in fit.items() if each != _OTHER_SPLIT}
        most = max((len(found[it]) for it in fit), default=0)
        ranks = {it: (2 * len(found[it]) >= most, fit[it], len(found[it])) for it in fit}
        first, *rest = sorted(ranks, key=ranks.__getitem__, reverse=True) or [self._home]
        files = found[first]
        for folder in rest:
            twice = [name for name in found[folder] if name in files]
            if all(_alike(files[it], found[folder][it]) for it in twice[:_MOST_COMPARED]):
                files = found[folder] | files
                continue
            is_stray = len(twice) == len(found[folder]) < most / 2 and len(distinct) == len(names)
            if fit[first] <= max(fit[folder], _ANY) and not is_stray:
                raise CnnError(
                    f"the pictures that it names, such as {twice[0]}, are in both "
                    f"{os.path.dirname(files[twice[0]]) or os.curdir} and {folder or os.curdir}",
                    "Write their paths from the CSV's own folder, or move the CSV in with them.",
                )
        return [files.get(name) or os.path.join(first, name) for name in names]

    def _fit(self, folder: str, split: str | None, table: str) -> int:
        """How well a folder suits the rows. train_images/ suits train.csv, and labels.csv too."""
        if folder == self._home:
            return _HOME
        parts = Path(os.path.relpath(folder, self._home or os.curdir)).parts
        splits = set(filter(None, map(split_called, parts)))
        if (split or "train") in splits or (table in parts and not splits):
            return _OWN
        return _OTHER_SPLIT if splits else _ANY

    def _places(self, name: str) -> Iterator[tuple[str, str]]:
        """Each folder in which the name is a picture, and that picture's path."""
        start = unguarded(name).replace("\\", "/").removeprefix("./").partition("/")[0]
        # A name that starts with /, .. or a hidden folder appears in no listing.
        unlisted = [self._home, self._above] if start[:1] == "." else [self._home]
        folders = self._holders.get(_key(start), unlisted)
        return ((it, path) for it in folders if (path := self._find_in(it, name)))

    @cached_property
    def _holders(self) -> dict[str, list[str]]:
        """For each name, the folders that contain it."""
        inner = self._folders(self._home, 1)[:_MOST_FOLDERS]
        deeper = (folder for each in inner for folder in self._folders(each, 2))
        holders = defaultdict(list)
        for folder in [self._home, *inner, *islice(deeper, _MOST_FOLDERS), self._above]:
            for key in self._listing(folder):
                holders[key].append(folder)
        return holders

    def _find_in(self, folder: str, name: str) -> str | None:
        found, bare = self._find(folder, name), unguarded(name)
        return found if found or bare == name else self._find(folder, bare)

    def _find(self, folder: str, name: str) -> str | None:
        name = name.replace("\\", "/")
        if os.path.isfile(path := os.path.join(folder, name)) and names_picture(name):
            return path
        *parents, last = name.split("/")
        if os.path.isdir(parent := os.path.dirname(path) or os.curdir):
            folder, parents = parent, []
        for part in parents:
            matches = [entry for entry in self._matches(folder, part) if entry.is_dir()]
            if not matches:
                return None
            folder = matches[0].path
        pictures = [entry for entry in self._matches(folder, last) if names_picture(entry.name)]
        exact = [entry for entry in pictures if os.path.splitext(entry.name)[0] == last]
        match exact or pictures:
            case [first, second, *_]:
                raise CnnError(
                    f"'{name}' could be {first.path} or {second.name}", "Write the whole name."
                )
            case [only]:
                return only.path.removeprefix(os.curdir + os.sep)
        return None

    def _folders(self, folder: str, depth: int) -> list[str]:
        entries = dict.fromkeys(it for each in self._listing(folder).values() for it in each)
        paths = (os.path.join(folder, entry.name) for entry in entries if entry.is_dir())
        return [path for path in paths if not holds_results(path, depth)]

    def _matches(self, folder: str, name: str) -> list[os.DirEntry[str]]:
        return self._listing(folder).get(_key(name), [])

    def _listing(self, folder: str) -> dict[str, list[os.DirEntry[str]]]:
        folder = folder or os.curdir
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            with suppress(OSError, UnicodeEncodeError):
                for entry in visible(folder)[0]:
                    key = _key(entry.name)
                    listing.setdefault(key, []).append(entry)
                    if names_picture(key):
                        listing.setdefault(_key(os.path.splitext(key)[0]), []).append(entry)
        return self._listings[folder]


def _key(name: str) -> str:
    """A spreadsheet saves the id 007 as 7, and a data frame may save it as 7.0."""
    number = _WHOLE.fullmatch(name)
    return number[1].lstrip("0") or "0" if number else composed(name).casefold()


def _alike(first: str, second: str) -> bool:
    """Whether two files are one, or copies, so that it does not matter which is read."""
    with suppress(OSError):
        if os.path.samefile(first, second):
            return True
        return os.path.getsize(first) > 0 and filecmp.cmp(first, second, shallow=False)
    return False
