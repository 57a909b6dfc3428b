"""Compiled kernels on disk: zip files, whose CRCs show damage, named by a hash of their source."""

import hashlib
import os
import subprocess
import sys
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from io import BytesIO
from pathlib import Path

from cnn_cli.errors import CnnError
from cnn_cli.io.files.atomic import write_whole
from cnn_cli.io.files.cache import cache_root

Members = dict[str, bytes]

_HERE = Path(__file__).parent


def folder() -> Path:
    return cache_root()


def digest(settings: object, patterns: Iterable[str] = ()) -> str:
    """A name for `settings` together with the back ends' source files that match `patterns`."""
    hashed = hashlib.sha256(repr(settings).encode())
    for source in sorted(path for pattern in patterns for path in _HERE.glob(pattern)):
        hashed.update(source.read_bytes())
    return hashed.hexdigest()[:20]


def read(path: Path) -> Members | None:
    """None if the file is missing or damaged."""
    try:
        return _unpack(path.read_bytes())
    except Exception:  # A damaged file can raise many types of error. All mean: compile again.
        return None


def write(path: Path, members: Members) -> bool:
    """False if there is nowhere to write, which costs the next run only time."""
    with suppress(OSError, CnnError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_whole(path) as stream:
            stream.write(pack(members))
        return True
    return False


def build(module: str, request: bytes = b"", environment: Mapping[str, str] = {}) -> Members:
    """Run a compiler that reads `request` and writes a packed result.

    It runs in another process, so its memory is freed when it ends and Ctrl-C stops it at once.
    """
    search = os.pathsep.join([str(_HERE.parents[1]), *filter(None, sys.path)])
    result = subprocess.run(
        [sys.executable, "-P", "-m", module],
        input=request,
        capture_output=True,
        env={**os.environ, **environment, "PYTHONPATH": search},
    )
    if result.returncode:
        log = result.stderr.decode(errors="replace").strip()
        reason = next((line for line in reversed(log.splitlines()) if "Error" in line), log)
        raise CnnError(f"a kernel did not compile: {reason}", "--debug shows more.") from Exception(
            log
        )
    return _unpack(result.stdout)


def pack(members: Members) -> bytes:
    packed = BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, contents in members.items():
            archive.writestr(zipfile.ZipInfo(name), contents)
    return packed.getvalue()


def _unpack(packed: bytes) -> Members:
    with zipfile.ZipFile(BytesIO(packed)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}
