"""Pictures through libvips, which keeps 16 bits, notices damage and decodes in strips."""

from typing import Any

import numpy as np

from cnn_cli.io.files.contents import FileOrBytes
from cnn_cli.io.images.codecs.vips_files import decoding, empty_cache, field, load, rows_of
from cnn_cli.io.images.libvips import pyvips
from cnn_cli.io.images.picture import Picture, check_size, white
from cnn_cli.io.images.png_prefetch import claim
from cnn_cli.io.images.rows import DecoderPixels, Fetch, whole

_TYPES = {
    **{"uchar": "u1", "ushort": "u2", "uint": "u4", "char": "i1", "short": "i2", "int": "i4"},
    **{"float": "f4", "double": "f8"},
}


def read(
    file: FileOrBytes, max_pixels: int, loader: str, profile: bytes | None = None, **options: Any
) -> Picture:
    """One frame as it is stored, which is decoded as its rows are asked for.

    `profile` is for a file whose own has been taken out.
    """
    begun = claim(file)
    unread = [image := begun.image if begun else load(file, loader, **options)]
    height, width, channels = image.get("height"), image.get("width"), image.get("bands")
    check_size(height, width, 1, max_pixels)
    profile = profile or field(image, "icc-profile-data")
    dtype = np.dtype(_TYPES[image.get("format")])
    is_cmyk = channels > 3 and image.get("interpretation") == "cmyk"
    is_managed = is_cmyk and _describes_inks(profile, dtype)

    def start() -> Fetch:
        early = begun.strips if begun and unread else {}
        image = unread.pop() if unread else load(file, loader, **options)
        if is_managed:
            image = _in_srgb(image, profile, dtype)

        def fetch(top: int, bottom: int) -> np.ndarray:
            data = early.pop(top)() if top in early else rows_of(image, top, bottom, width)
            rows = np.frombuffer(data, dtype).reshape(bottom - top, width, -1)
            return from_inks(rows) if is_cmyk and not is_managed else rows

        return fetch

    pixels = DecoderPixels(
        (height, width, channels - is_cmyk), dtype, start, begun.step if begun else 0
    )
    return Picture([pixels], pixels.shape[2] in (2, 4), None if is_cmyk else profile)


def from_inks(inks: np.ndarray, profile: bytes | None = None) -> np.ndarray:
    """Convert CMYK to RGB, keeping any further channels."""
    if _describes_inks(profile, inks.dtype):
        return in_srgb(inks, profile, "cmyk")
    top = np.float32(white(inks.dtype))
    colours = (top - inks[..., :3]) * (1 - inks[..., 3:4] / top)
    colours = colours if inks.dtype.kind == "f" else np.rint(colours)
    return np.concatenate([colours.astype(inks.dtype), inks[..., 4:]], axis=2)


def _describes_inks(profile: bytes | None, dtype: np.dtype) -> bool:
    return (profile or b"")[16:20] == b"CMYK" and dtype in (np.uint8, np.uint16)


def in_srgb(pixels: np.ndarray, profile: bytes | None, space: str = "") -> np.ndarray:
    """8- or 16-bit pixels as sRGB, with any alpha. A profile that cannot be used is ignored."""
    image = _in_srgb(_image(pixels, space), profile, pixels.dtype)
    height, width = pixels.shape[:2]
    return np.frombuffer(rows_of(image, 0, height, width), pixels.dtype).reshape(height, width, -1)


def _in_srgb(image: Any, profile: bytes | None, dtype: np.dtype) -> Any:
    with decoding():
        image = _with_profile(image.copy(), profile)
        return image.icc_transform("srgb", embedded=True, depth=8 * dtype.itemsize)


def _image(pixels: np.ndarray, space: str = "") -> Any:
    height, width, channels = pixels.shape
    deep, data = pixels.dtype == np.uint16, np.ascontiguousarray(pixels).data.cast("B")
    image = pyvips.Image.new_from_memory(
        data, width, height, channels, "ushort" if deep else "uchar"
    )
    spaces = ("grey16", "rgb16") if deep else ("b-w", "srgb")
    return image.copy(interpretation=space or spaces[channels > 2])


def _with_profile(image: Any, profile: bytes | None) -> Any:
    if profile:
        image.set_type(pyvips.GValue.blob_type, "icc-profile-data", profile)
    return image


def encode(picture: Picture, threads: int, saver: str, **options: Any) -> bytes:
    """The bytes of a file with the picture's profile and its frames, which must be of one size."""
    pixels = np.concatenate([whole(each, threads) for each in picture.frames])
    image = _with_profile(_image(pixels), picture.profile)
    options["page_height"] = len(picture.pixels)
    data = pyvips.Operation.call(f"{saver}_buffer", image, keep="icc", **options)
    empty_cache()
    return data
