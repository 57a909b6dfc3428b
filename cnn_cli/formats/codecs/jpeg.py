"""JPEG, read by libvips: Pillow accepts a file with a piece missing from its middle."""

from cnn_cli.formats.codecs import via_vips
from cnn_cli.formats.picture import Encoding, Picture


def read(data: bytes, max_pixels: int) -> Picture:
    return via_vips.read(data, max_pixels, "jpegload")


def write(picture: Picture, encoding: Encoding) -> bytes:
    # libvips writes a resolution only inside EXIF, which is dropped.
    from cnn_cli.formats.codecs import via_pillow

    quality = encoding.lossy_quality
    subsampling = "4:4:4" if quality >= 90 else "4:2:0"
    return via_pillow.write(picture, "JPEG", quality=quality, subsampling=subsampling)
