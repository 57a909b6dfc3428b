"""Pictures through libvips, which keeps 16 bits, notices damage and decodes in strips."""

from typing import Any

import numpy as np
import pyvips

from cnn_cli.formats.codecs.vips_files import field, load, plain_errors, rows_of
from cnn_cli.formats.head_start import claim
from cnn_cli.formats.picture import MILLIMETRES_PER_INCH, Picture, check_size, white
from cnn_cli.formats.rows import Decoded, Fetch, whole
from cnn_cli.formats.stored import Stored

# libvips gives a file with no resolution one of these, in pixels a millimetre.
_UNSTATED = (1.0, 72 / MILLIMETRES_PER_INCH)
_TYPES = {
    **{"uchar": "u1", "ushort": "u2", "uint": "u4", "char": "i1", "short": "i2", "int": "i4"},
    **{"float": "f4", "double": "f8"},
}


def read(stored: Stored | memoryview, max_pixels: int, loader: str, **options: Any) -> Picture:
    """One frame, which is decoded as its rows are asked for."""
    begun = claim(stored)
    unread = [image := begun.image if begun else load(stored, loader, **options)]
    height, width, channels = image.get("height"), image.get("width"), image.get("bands")
    check_size(height, width, 1, max_pixels)
    orientation, profile = field(image, "orientation") or 1, field(image, "icc-profile-data")
    dpi, dtype = _dpi(image), np.dtype(_TYPES[image.get("format")])
    if orientation > 4:
        height, width, dpi = width, height, dpi and dpi[::-1]
    is_cmyk = channels > 3 and image.get("interpretation") == "cmyk"

    def start() -> Fetch:
        early = begun.strips if begun and unread else {}
        image = unread.pop() if unread else load(stored, loader, **options)
        with plain_errors():
            if is_cmyk and profile:
                image = image.icc_transform("srgb", embedded=True, depth=8 * min(dtype.itemsize, 2))
            if orientation > 1:
                image = image.copy_memory().autorot()

        def fetch(top: int, bottom: int) -> np.ndarray:
            data = early.pop(top)() if top in early else rows_of(image, top, bottom, width)
            rows = np.frombuffer(data, dtype).reshape(bottom - top, width, -1)
            return _from_inks(rows) if is_cmyk and not profile else rows

        return fetch

    pixels = Decoded((height, width, channels - is_cmyk), dtype, start, begun.step if begun else 0)
    return Picture([pixels], pixels.shape[2] in (2, 4), None if is_cmyk else profile, dpi)


def _dpi(image: Any) -> tuple[float, float] | None:
    down, across = image.get("yres"), image.get("xres")
    is_default = any(abs(across - default) < 1e-4 for default in _UNSTATED)
    if not (down and across) or (is_default and not image.get_typeof("resolution-unit")):
        return None
    return down * MILLIMETRES_PER_INCH, across * MILLIMETRES_PER_INCH


def _from_inks(inks: np.ndarray) -> np.ndarray:
    top = np.float32(white(inks.dtype))
    colours = (top - inks[..., :3]) * (1 - inks[..., 3:4] / top)
    colours = colours if inks.dtype.kind == "f" else np.rint(colours)
    return np.concatenate([colours.astype(inks.dtype), inks[..., 4:]], axis=2)


def encode(picture: Picture, threads: int, saver: str, **options: Any) -> bytes:
    """Frames of one size, with their profile."""
    pixels = np.ascontiguousarray(np.concatenate([whole(each, threads) for each in picture.frames]))
    height, width, channels = pixels.shape
    deep = pixels.dtype == np.uint16
    image = pyvips.Image.new_from_memory(
        pixels.data.cast("B"), width, height, channels, "ushort" if deep else "uchar"
    )
    spaces = ("grey16", "rgb16") if deep else ("b-w", "srgb")
    image = image.copy(interpretation=spaces[channels > 2])
    if picture.profile:
        image.set_type(pyvips.GValue.blob_type, "icc-profile-data", picture.profile)
    options["page_height"] = len(picture.pixels)
    return pyvips.Operation.call(f"{saver}_buffer", image, keep="icc", **options)
