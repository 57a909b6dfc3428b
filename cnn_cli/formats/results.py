"""Folders of cnn's own results, marked so that one inside a data set is not taken for a class."""

import os
from contextlib import suppress
from pathlib import Path

from cnn_cli.formats.atomic import make_folder

MARK = ".cnn-results"


def make_results_folder(folder: Path) -> None:
    """A folder that holds anything already is the user's, and gets no mark."""
    make_folder(folder)
    # If it cannot be written, the first result says so.
    with suppress(OSError), os.scandir(folder) as entries:
        if next(entries, None) is None:
            (folder / MARK).touch()


def holds_results(folder: str | Path) -> bool:
    return os.path.exists(os.path.join(folder, MARK))
