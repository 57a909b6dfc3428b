"""Saving a result under a name that the user gave, or one that cnn derived."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from cnn_cli.errors import CnnError
from cnn_cli.io.files.atomic import make_folder, write_whole


class NoRoomError(CnnError):
    """The disk or the quota is full, so the rest of a batch would fail too."""


@contextmanager
def saving(path: Path, derived: bool, force: bool) -> Iterator[BinaryIO]:
    check = partial(_keep_other_contents, path) if derived and not force else None
    try:
        if derived and not os.path.isdir(path.parent):
            make_folder(path.parent)
        with write_whole(path, check) as stream:
            yield stream
    except CnnError as error:
        if getattr(error.__cause__, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise NoRoomError(error.message) from error
        raise


def _keep_other_contents(path: Path, finished: Path) -> None:
    # A link takes a free name in one step, so of two runs at once only one can get it.
    with suppress(OSError):
        return os.link(finished, path)
    from filecmp import cmp

    if path.exists() and not cmp(finished, path, shallow=False):
        raise CnnError(
            f"{path} exists, with other contents",
            "Add --force to replace it, or --skip-existing to keep it.",
        )
