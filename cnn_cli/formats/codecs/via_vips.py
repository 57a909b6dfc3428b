"""Pictures through libvips, which keeps 16 bits and notices damage."""

from typing import Any

import numpy as np
import pyvips

from cnn_cli.formats.picture import Picture, check_size, white, with_channels

MILLIMETRES_PER_INCH = 25.4
# libvips gives a file with no resolution one of these, in pixels a millimetre.
_UNSTATED = (1.0, 72 / MILLIMETRES_PER_INCH)

# Nothing is decoded twice, so the cache would only hold on to memory.
pyvips.cache_set_max(0)


def read(data: bytes, max_pixels: int, loader: str, **options: Any) -> Picture:
    """One frame. Without `fail_on`, libvips would fill in whatever a damaged file lacks."""
    options = {"fail_on": "warning", **options}
    try:
        return _decode(pyvips.Operation.call(f"{loader}_buffer", data, **options), max_pixels)
    except pyvips.Error as error:
        cause = error.detail.strip().partition("\n")[0].rpartition(": ")[2]
        raise ValueError(cause or "it cannot be decoded") from error


def count_pages(data: bytes) -> int:
    return field(pyvips.Image.new_from_buffer(data, ""), "n-pages") or 1


def _decode(image: Any, max_pixels: int) -> Picture:
    check_size(image.height, image.width, 1, max_pixels)
    dpi = None
    stated = field(image, "resolution-unit") or not np.isclose(image.xres, _UNSTATED).any()
    if stated and image.xres and image.yres:
        dpi = image.yres * MILLIMETRES_PER_INCH, image.xres * MILLIMETRES_PER_INCH
        dpi = dpi[::-1] if (field(image, "orientation") or 1) > 4 else dpi
    image = image.autorot()
    profile = field(image, "icc-profile-data")
    if image.interpretation == "cmyk":
        pixels, profile = _from_cmyk(image, profile), None
    else:
        pixels = with_channels(image.numpy())
    return Picture([pixels], pixels.shape[2] in (2, 4), profile, dpi)


def field(image: Any, name: str) -> Any:
    return image.get(name) if image.get_typeof(name) else None


def _from_cmyk(image: Any, profile: bytes | None) -> np.ndarray:
    if profile:
        depth = 16 if image.format == "ushort" else 8
        return image.icc_transform("srgb", embedded=True, depth=depth).numpy()
    inks = image.numpy()
    top = np.float32(white(inks.dtype))
    colours = np.rint((top - inks[..., :3]) * (1 - inks[..., 3:4] / top)).astype(inks.dtype)
    return np.concatenate([colours, inks[..., 4:]], axis=2)


def write(picture: Picture, saver: str, **options: Any) -> bytes:
    """The first frame, with its profile."""
    pixels = np.ascontiguousarray(picture.pixels)
    height, width, channels = pixels.shape
    deep = pixels.dtype == np.uint16
    image = pyvips.Image.new_from_memory(
        pixels.data.cast("B"), width, height, channels, "ushort" if deep else "uchar"
    )
    spaces = ("grey16", "rgb16") if deep else ("b-w", "srgb")
    image = image.copy(interpretation=spaces[channels > 2])
    if picture.profile:
        image.set_type(pyvips.GValue.blob_type, "icc-profile-data", picture.profile)
    return pyvips.Operation.call(f"{saver}_buffer", image, keep="icc", **options)
