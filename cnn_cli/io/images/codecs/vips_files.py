"""Opening a file with libvips and taking its rows as bytes. This needs no NumPy."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any

from cnn_cli.io.files.contents import FileOrBytes
from cnn_cli.io.images.libvips import pyvips

# pyvips logs warnings from Python, where the garbage collector may free another damaged picture,
# which warns too. GLib aborts the process on a warning within a warning. So warnings go to a
# harmless C function that ignores its arguments; those that matter are also raised as errors.
_IGNORE = pyvips.ffi.cast("GLogFunc", pyvips.ffi.addressof(pyvips.vips_lib, "vips_cache_get_max"))
pyvips.glib_lib.g_log_set_handler(
    b"VIPS", pyvips.GLogLevelFlags.LEVEL_WARNING, _IGNORE, pyvips.ffi.NULL
)
_emptying = Lock()


def empty_cache() -> None:
    """Nothing is decoded twice, so libvips's cache would only hold on to whole files.

    The cache's size is restored, since a program that imports cnn may have set it.
    """
    if pyvips.cache_get_size():
        with _emptying:
            most = pyvips.cache_get_max()
            pyvips.cache_set_max(0)
            pyvips.cache_set_max(most)


@contextmanager
def decoding() -> Iterator[None]:
    try:
        yield
    except pyvips.Error as error:
        # libvips keeps one list of errors for all threads, so its message may be another file's.
        raise ValueError("some of its pixels cannot be decoded") from error
    finally:
        empty_cache()


def load(file: FileOrBytes, loader: str, **options: Any) -> Any:
    """Only the header is read. Without `fail_on`, libvips would fill in what a file lacks."""
    # libpng warns of harmless things, such as a well-known faulty sRGB profile.
    fail_on = "error" if loader == "pngload" else "warning"
    options = {"fail_on": fail_on, "access": "sequential", **options}
    with decoding():
        if isinstance(file, bytes):
            return pyvips.Operation.call(f"{loader}_buffer", file, **options)
        # By name, libvips would refuse one that is not UTF-8, and take [brackets] for options.
        with file.open("rb") as stream:
            source = pyvips.Source.new_from_descriptor(stream.fileno())
        return pyvips.Operation.call(f"{loader}_source", source, **options)


def field(image: Any, name: str) -> Any:
    return image.get(name) if image.get_typeof(name) else None


def rows_of(image: Any, top: int, bottom: int, width: int) -> Any:
    with decoding():
        # A region belongs to the thread that made it.
        return pyvips.Region.new(image).fetch(0, top, width, bottom - top)
