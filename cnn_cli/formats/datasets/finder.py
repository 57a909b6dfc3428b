"""Files by the names that people write for them in a table."""

import os
from contextlib import suppress
from itertools import islice

from cnn_cli.errors import CnnError
from cnn_cli.formats.datasets.classes import composed
from cnn_cli.formats.datasets.table import unguarded
from cnn_cli.formats.pictures import SUFFIXES
from cnn_cli.formats.walk import suffix_of, visible

_MOST_FOLDERS = 200


def names_picture(cell: str) -> bool:
    return suffix_of(cell) in SUFFIXES


class Finder:
    """Allows for backslashes, case, accents in either form and a missing extension."""

    def __init__(self) -> None:
        self._listings: dict[str, dict[str, list[os.DirEntry[str]]]] = {}

    def near(self, home: str) -> list[str]:
        """Where names may start from: `home`, two levels of folders in it, and the folder above."""
        inner = self._folders(home)[:_MOST_FOLDERS]
        deeper = (folder for each in inner for folder in self._folders(each))
        found = [*inner, *islice(deeper, _MOST_FOLDERS)]
        return [home, *found, os.path.join(home, os.pardir)]

    def find(self, folder: str, name: str) -> str | None:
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

    def _folders(self, folder: str) -> list[str]:
        entries = dict.fromkeys(it for each in self._listing(folder).values() for it in each)
        return [os.path.join(folder, entry.name) for entry in entries if entry.is_dir()]

    def _matches(self, folder: str, name: str) -> list[os.DirEntry[str]]:
        return self._listing(folder).get(composed(name).casefold(), [])

    def _listing(self, folder: str) -> dict[str, list[os.DirEntry[str]]]:
        folder = folder or os.curdir
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            with suppress(OSError, UnicodeEncodeError):
                for entry in visible(folder)[0]:
                    key = composed(entry.name).casefold()
                    listing.setdefault(key, []).append(entry)
                    if names_picture(key):
                        listing.setdefault(os.path.splitext(key)[0], []).append(entry)
        return self._listings[folder]
