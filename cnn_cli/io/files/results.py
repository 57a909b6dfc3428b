"""Marking folders of cnn's own results, so that a later run does not read them as inputs."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from cnn_cli.errors import CnnError
from cnn_cli.io.files.atomic import make_folder
from cnn_cli.io.images.formats import SUFFIXES

MARK = ".cnn-results"
"""This file holds the path up to the originals, such as `../..`. Empty means the same level."""

_LITTER = "@eaDir"
"""Synology puts it in folders that their user sees as empty."""


def make_results_folder(folder: Path, levels: int = 0) -> None:
    """A folder that holds pictures or folders already is the user's, and gets no mark."""
    make_folder(folder)
    # If the folder is not writable, saving the first result reports that.
    with suppress(OSError), os.scandir(folder) as entries:
        own = (it for it in entries if it.name[0] != "." and it.name != _LITTER)
        if not any(it.is_dir() or Path(it).suffix.lower() in SUFFIXES for it in own):
            with (folder / MARK).open("x") as mark:
                mark.write("/".join([os.pardir] * levels))


def mark_if_inside(folder: Path, sources: Collection[str]) -> None:
    """Mark a folder for filtered pictures if it lies inside the one that holds all `sources`.

    `sources` are the folders that the inputs come from. Elsewhere, results are new data.
    """
    # Two drives have no common path. A folder that cannot be made is reported by the first result.
    with suppress(ValueError, CnnError):
        top = Path(os.path.commonpath([os.path.abspath(it) for it in sources])).resolve()
        above = Path(os.path.realpath(folder)).parents
        if top in above:
            homes = [Path(it).resolve() for it in sources]
            holders = {top, *homes, *(parent for home in homes for parent in home.parents)}
            make_results_folder(folder, next(n for n, it in enumerate(above, 1) if it in holders))


def holds_results(folder: str | Path, depth: int) -> bool:
    """Whether a walk that began `depth` levels above `folder` should leave it out.

    A walk that began below the originals reads it: the user then wants the results as inputs.
    """
    try:
        with open(os.path.join(folder, MARK), "rb") as mark:
            return mark.read(1024).count(b"..") <= depth
    except OSError:
        return False


def left_out(folder: str) -> str:
    """The notice that names such a folder."""
    return f"Left out {folder}: it holds cnn's results. To use it, name it or delete its {MARK}."
