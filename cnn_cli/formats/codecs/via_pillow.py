"""Pictures through Pillow: 8-bit formats and animations."""

import io
from typing import Any

import numpy as np
from PIL import Image, ImageOps, ImageSequence

from cnn_cli.formats.picture import Picture, check_size, with_channels

# check_size sets the limit instead.
Image.MAX_IMAGE_PIXELS = None
DEFAULT_DELAY = 100


def read(data: bytes, max_pixels: int, format: str) -> Picture:
    with Image.open(io.BytesIO(data), formats=[format]) as image:
        check_size(image.height, image.width, getattr(image, "n_frames", 1), max_pixels)
        info = dict(image.info)
        frames, delays = [], []
        for frame in ImageSequence.Iterator(image):
            frames.append(ImageOps.exif_transpose(frame))
            delays.append(round(frame.info.get("duration", DEFAULT_DELAY)))
    # An APNG may start with a still for viewers that cannot animate.
    first = 1 if info.get("default_image") and len(frames) > 1 else 0
    has_alpha = any(frame.has_transparency_data for frame in frames)
    grey = all(frame.mode in ("1", "L", "LA") for frame in frames)
    mode = "F" if frames[0].mode in ("F", "I") else ("L" if grey else "RGB") + "A" * has_alpha
    dpi = info.get("dpi", (0, 0))
    return Picture(
        [with_channels(np.asarray(frame.convert(mode))) for frame in frames[first:]],
        has_alpha,
        info.get("icc_profile") if frames[0].mode not in ("LAB", "CMYK") else None,
        (float(dpi[1]), float(dpi[0])) if min(dpi) > 1 else None,
        tuple(delays[first:]) if len(frames) > 1 else (),
        info.get("loop", -1 if format == "GIF" else 0),
    )


def images(picture: Picture) -> list[Image.Image]:
    return [
        Image.fromarray(each[..., 0] if each.shape[2] == 1 else each) for each in picture.frames
    ]


def write(
    picture: Picture, format: str, frames: list[Image.Image] | None = None, **options: Any
) -> bytes:
    """`frames` stands in for the picture's own, where a format needs them prepared."""
    first, *rest = frames or images(picture)
    if rest:
        delays = list(picture.delays) or DEFAULT_DELAY
        options = {"loop": picture.plays, **options}
        options |= {"save_all": True, "append_images": rest, "duration": delays}
    if picture.profile:
        options["icc_profile"] = picture.profile
    if picture.dpi:
        options["dpi"] = picture.dpi[::-1]
    stream = io.BytesIO()
    first.save(stream, format, **options)
    return stream.getvalue()
