"""WebP, through Pillow."""

from dataclasses import replace
from typing import BinaryIO

from PIL.Image import DecompressionBombError
from PIL.WebPImagePlugin import WebPImageFile

from cnn_cli.io.files.contents import FileOrBytes, contents
from cnn_cli.io.images.codecs import via_pillow
from cnn_cli.io.images.codecs.exif import with_exif
from cnn_cli.io.images.picture import Encoding, Picture

_LARGE_PIXELS = 16_000_000
"""On larger photos the usual method takes several times as long for each, and saves only 4%."""


def read(file: FileOrBytes, max_pixels: int, first_only: bool) -> Picture:
    data = contents(file)
    try:
        picture = via_pillow.read(data, max_pixels, WebPImageFile, first_only)
    except DecompressionBombError:
        # Pillow holds a WebP to its own limit on size, however it is opened.
        from cnn_cli.io.images.codecs import via_vips, vips_files

        header = vips_files.load(data, "webpload")
        if not first_only and (vips_files.field(header, "n-pages") or 1) > 1:
            raise NotImplementedError("an animation whose frames are so large") from None
        picture = via_vips.read(data, max_pixels, "webpload")
        picture = with_exif(picture, vips_files.field(header, "exif-data"))
    # Pillow does not say how a file was compressed; lossless data has a chunk of its own.
    return replace(picture, lossless=b"VP8L" in data)


def write(picture: Picture, stream: BinaryIO, encoding: Encoding) -> None:
    images = via_pillow.images(picture, encoding)
    if picture.lossless and encoding.quality is None:
        via_pillow.write(picture, images, stream, "WEBP", lossless=True, exact=True)
    else:
        height, width, _ = picture.pixels.shape
        quick = {"method": 2} if height * width > _LARGE_PIXELS else {}
        via_pillow.write(picture, images, stream, "WEBP", quality=encoding.lossy_quality, **quick)
