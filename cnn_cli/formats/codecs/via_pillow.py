"""Pictures through Pillow: 8-bit formats and animations."""

import struct
import warnings
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageOps, ImageSequence

from cnn_cli.errors import CnnError
from cnn_cli.formats.picture import DEFAULT_DELAY, Encoding, Picture, check_size, with_channels
from cnn_cli.formats.rows import whole
from cnn_cli.formats.stored import Stored, opened

# check_size sets the limit instead.
Image.MAX_IMAGE_PIXELS = None
# Damaged EXIF tags harm no pixel.
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")


def read(stored: Stored, max_pixels: int, format: str) -> Picture:
    with opened(stored) as stream, Image.open(stream, formats=[format]) as image:
        check_size(image.height, image.width, getattr(image, "n_frames", 1), max_pixels)
        info = dict(image.info)
        frames, delays = [], []
        for frame in ImageSequence.Iterator(image):
            frames.append(ImageOps.exif_transpose(frame))
            delays.append(round(frame.info.get("duration", DEFAULT_DELAY)))
    has_alpha = any(frame.has_transparency_data for frame in frames)
    grey = all(frame.mode in ("1", "L", "LA") for frame in frames)
    mode = "F" if frames[0].mode in ("F", "I") else ("L" if grey else "RGB") + "A" * has_alpha
    dpi = info.get("dpi", (0, 0))
    return Picture(
        [with_channels(np.asarray(frame.convert(mode))) for frame in frames],
        has_alpha,
        info.get("icc_profile") if frames[0].mode not in ("LAB", "CMYK") else None,
        (float(dpi[1]), float(dpi[0])) if min(dpi) > 1 else None,
        tuple(delays) if len(frames) > 1 else (),
        info.get("loop", -1 if format == "GIF" else 0),
    )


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
