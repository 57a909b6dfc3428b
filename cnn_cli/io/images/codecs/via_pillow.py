"""Pictures through Pillow: 8-bit formats and animations."""

import struct
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageSequence
from PIL.ImageFile import ImageFile

from cnn_cli.errors import CnnError
from cnn_cli.io.files.contents import FileOrBytes, opened
from cnn_cli.io.images.codecs.exif import with_exif
from cnn_cli.io.images.picture import DEFAULT_DELAY, Encoding, Picture, check_size, with_channels
from cnn_cli.io.images.rows import whole


def read(
    file: FileOrBytes, max_pixels: int, plugin: type[ImageFile], first_only: bool = False
) -> Picture:
    """Avoids `Image.open`, whose size limit is a global that belongs to the calling program."""
    with opened(file) as stream, plugin(stream) as image:
        count = 1 if first_only else getattr(image, "n_frames", 1)
        check_size(image.height, image.width, count, max_pixels)
        info = dict(image.info)
        frames, delays = [], []
        for frame in islice(ImageSequence.Iterator(image), count):
            frames.append(frame.copy())
            delays.append(round(frame.info.get("duration", DEFAULT_DELAY)))
    has_alpha = any(frame.has_transparency_data for frame in frames)
    grey = all(frame.mode in ("1", "L", "LA") for frame in frames)
    mode = ("L" if grey else "RGB") + "A" * has_alpha
    dpi = info.get("dpi", (0, 0))
    picture = Picture(
        [with_channels(np.asarray(frame.convert(mode))) for frame in frames],
        has_alpha,
        info.get("icc_profile"),
        (float(dpi[1]), float(dpi[0])) if min(dpi) > 1 else None,
        tuple(delays) if len(frames) > 1 else (),
        info.get("loop", -1 if plugin.format == "GIF" else 0),
    )
    return with_exif(picture, info.get("exif"))


def images(picture: Picture, encoding: Encoding) -> list[Image.Image]:
    frames = (whole(frame, encoding.threads) for frame in picture.frames)
    return [Image.fromarray(each[..., 0] if each.shape[2] == 1 else each) for each in frames]


def write(
    picture: Picture, frames: list[Image.Image], stream: BinaryIO, format: str, **options: Any
) -> None:
    first, *rest = frames
    if rest:
        options = {"loop": picture.plays, **options}
        options |= {"save_all": True, "append_images": rest, "duration": list(picture.timing)}
    if picture.profile:
        options["icc_profile"] = picture.profile
    if picture.dpi:
        options["dpi"] = picture.dpi[::-1]
    try:
        first.save(stream, format, **options)
    except (OverflowError, RuntimeError, struct.error) as error:
        # Such as a delay or a number of plays that is too large for its field.
        raise CnnError(f"{format} cannot hold it ({error})", "Write PNG or TIFF.") from error
