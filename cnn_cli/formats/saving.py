"""Saving a result under a name that the user gave, or one that cnn derived."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from cnn_cli.errors import CnnError
from cnn_cli.formats.atomic import make_folder, write_whole


@contextmanager
def saving(path: Path, derived: bool, force: bool) -> Iterator[BinaryIO]:
    def keep_other_contents(finished: Path) -> None:
        if force or not derived or not path.exists():
            return
        from filecmp import cmp

        if not cmp(finished, path, shallow=False):
            raise CnnError(
                f"{path} exists, with other contents",
                "Add --force to replace it, or --skip-existing to keep it.",
            )

    if derived and not os.path.isdir(path.parent):
        make_folder(path.parent)
    with write_whole(path, keep_other_contents) as stream:
        yield stream
