"""The output path, checked before a run starts."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from cnn_cli.errors import CnnError, UsageError
from cnn_cli.io.files.atomic import is_special
from cnn_cli.io.images.formats import SUFFIXES


def check_room(output: Path, parameters: int) -> None:
    needed = 4 * parameters
    if not is_special(output) and shutil.disk_usage(output.resolve().parent).free < needed:
        raise CnnError(f"cannot write {output}: its disk has no room for {needed:,} bytes")


def _is_stdout(output: Path) -> bool:
    with suppress(OSError):
        return os.path.samestat(output.stat(), os.fstat(1)) and output != Path(os.devnull)
    return str(output) == "-"


@contextmanager
def claim(output: Path, data: Path) -> Iterator[None]:
    """Find out now whether `output` can be written, and keep other runs off it."""
    if output.is_dir():
        raise UsageError(f"{output} is a folder", "Give the model another name.")
    if output.is_file() and data.exists() and output.samefile(data):
        raise UsageError(f"-o {output} is the data set", "Give the model another name.")
    if output.suffix.lower() in SUFFIXES:
        raise UsageError(f"-o {output} names a picture", "Give the model another name.")
    if _is_stdout(output):
        raise UsageError("the model cannot share stdout with the accuracies", "Give -o a file.")
    if is_special(output):
        yield
        return
    target = output.resolve()
    if not target.parent.is_dir():
        raise CnnError(f"cannot write {output}: there is no folder {output.parent}")
    lock = FileLock(target.with_name(f".{target.name}.lock"), blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise CnnError(f"another run is training {output}", "Give this one its own -o.") from None
    except OSError as error:
        raise CnnError(f"cannot write {output}: {error.strerror}") from error
    try:
        yield
    finally:
        # Windows cannot remove an open file, and there the release removes it.
        if os.name != "nt":
            Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()
