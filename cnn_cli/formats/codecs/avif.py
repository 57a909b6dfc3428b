"""AVIF: libvips for stills, since it keeps 10 and 12 bits, and Pillow for animations."""

from cnn_cli.errors import CnnError
from cnn_cli.formats.codecs import via_pillow, via_vips
from cnn_cli.formats.picture import Encoding, Picture


def read(data: bytes, max_pixels: int) -> Picture:
    if data[8:12] == b"avis":
        return via_pillow.read(data, max_pixels, "AVIF")
    picture = via_vips.read(data, max_pixels, "heifload")
    if (count := via_vips.count_pages(data)) > 1:
        raise CnnError(f"it is a collection of {count} pictures", "Save them as separate files.")
    return picture


def write(picture: Picture, encoding: Encoding) -> bytes:
    quality = encoding.lossy_quality
    if len(picture.frames) > 1:
        return via_pillow.write(picture, "AVIF", quality=quality)
    bits = 8 if picture.pixels.itemsize == 1 else 12
    return via_vips.write(picture, "heifsave", Q=quality, compression="av1", bitdepth=bits)
