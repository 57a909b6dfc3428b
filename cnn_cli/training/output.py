"""The files that a run will write, checked before it starts."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from cnn_cli.errors import CnnError, UsageError


def is_stream(output: Path) -> bool:
    """A device or a pipe, which has no files beside it."""
    return output.exists() and not (output.is_file() or output.is_dir())


@contextmanager
def claim(option: str, output: Path, inputs: Collection[Path]) -> Iterator[None]:
    """Find out now whether `output` can be written, and keep other runs off it."""
    if output.is_dir():
        raise UsageError(f"{option} {output} is a folder", "Name a file.")
    if output.is_file() and any(it.exists() and output.samefile(it) for it in inputs):
        raise UsageError(f"{option} {output} is one of the inputs", "Give it another name.")
    if is_stream(output):
        yield
        return
    target = output.resolve()
    if not target.parent.is_dir():
        raise CnnError(f"cannot write {output}: there is no folder {output.parent}")
    lock = FileLock(target.with_name(f".{target.name}.lock"), blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise CnnError(
            f"another run is writing {output}", f"Give this one its own {option}."
        ) from None
    except OSError as error:
        raise CnnError(f"cannot write {output}: {error.strerror}") from error
    try:
        yield
    finally:
        # Windows cannot remove an open file, and there the release removes it.
        if os.name != "nt":
            Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()
