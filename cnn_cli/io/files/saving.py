"""Saving a result under a name that the user gave, or one that cnn derived."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from cnn_cli.io.files.atomic import WriteError, make_folder, write_whole


class NoRoomError(WriteError):
    """The disk or the quota is full, so the rest of a batch would fail too."""


@contextmanager
def saving(path: Path, derived: bool, force: bool) -> Iterator[BinaryIO]:
    """A file with a derived name replaces one with other contents only under `force`."""
    check = partial(_refuse_overwriting, path) if derived and not force else None
    try:
        if derived and not os.path.isdir(path.parent):
            make_folder(path.parent)
        with write_whole(path, check) as stream:
            yield stream
    except WriteError as error:
        if getattr(error.__cause__, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise NoRoomError(error.message) from error
        raise


def _refuse_overwriting(path: Path, finished: Path) -> None:
    # Linking is atomic and fails if the name exists, so two runs cannot both take the name.
    with suppress(OSError):
        return os.link(finished, path)
    from filecmp import cmp

    if path.exists() and not cmp(finished, path, shallow=False):
        raise WriteError(
            f"{path} exists, with other contents",
            "Add --force to replace it, or --skip-existing to keep it.",
        )
