"""Opening a file with libvips and taking its rows as bytes. This needs no NumPy."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyvips

from cnn_cli.formats.stored import Stored

# Nothing is decoded twice, so the cache would only hold on to memory.
pyvips.cache_set_max(0)
# pyvips logs warnings in Python, where the collector may free another damaged picture. That one
# warns as it goes, and GLib answers a warning within a warning by aborting the process.
# So warnings go to a C function that reads no argument; those that matter are errors too.
_IGNORE = pyvips.ffi.cast("GLogFunc", pyvips.ffi.addressof(pyvips.vips_lib, "vips_cache_get_max"))
pyvips.glib_lib.g_log_set_handler(
    b"VIPS", pyvips.GLogLevelFlags.LEVEL_WARNING, _IGNORE, pyvips.ffi.NULL
)


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except pyvips.Error as error:
        cause = error.detail.strip().partition("\n")[0].rpartition(": ")[2]
        raise ValueError(cause or "it cannot be decoded") from error


def load(stored: Stored | memoryview, loader: str, **options: Any) -> Any:
    """Only the header is read. Without `fail_on`, libvips would fill in what a file lacks."""
    # libpng warns of harmless things, such as a well-known faulty sRGB profile.
    fail_on = "error" if loader == "pngload" else "warning"
    options = {"fail_on": fail_on, "access": "sequential", **options}
    with plain_errors():
        if isinstance(stored, bytes):
            return pyvips.Operation.call(f"{loader}_buffer", stored, **options)
        if isinstance(stored, memoryview):
            source = pyvips.Source.new_from_memory(stored)
        else:
            # By name, libvips would refuse one that is not UTF-8, and take [brackets] for options.
            with stored.open("rb") as stream:
                source = pyvips.Source.new_from_descriptor(stream.fileno())
        return pyvips.Operation.call(f"{loader}_source", source, **options)


def field(image: Any, name: str) -> Any:
    return image.get(name) if image.get_typeof(name) else None


def rows_of(image: Any, top: int, bottom: int, width: int) -> Any:
    with plain_errors():
        # A region belongs to the thread that made it.
        return pyvips.Region.new(image).fetch(0, top, width, bottom - top)
