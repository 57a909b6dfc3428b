"""HEIC, read through pillow-heif, which is an extra because its wheel is under the GPL."""

import io

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.formats.picture import Picture, check_size, with_channels


def read(data: bytes, max_pixels: int) -> Picture:
    try:
        from pillow_heif import open_heif
    except ImportError as error:
        raise CnnError(
            "HEIC needs an extra", "In cnn's folder run: pip install '.[heic]'"
        ) from error
    file = open_heif(io.BytesIO(data), convert_hdr_to_8bit=False)
    check_size(file.size[1], file.size[0], len(file), max_pixels)
    primary_first = sorted(file, key=lambda image: not image.info["primary"])
    if any(image.has_alpha != file.has_alpha for image in primary_first):
        raise CnnError("only some of its pictures have transparency")
    frames = [with_channels(np.array(image)) for image in primary_first]
    return Picture(frames, file.has_alpha, file.info.get("icc_profile"))
