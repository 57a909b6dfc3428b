"""HEIC, read through pillow-heif, which is an extra because its wheel is under the GPL."""

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.formats.codecs.cicp import profile_for
from cnn_cli.formats.picture import Picture, check_size, with_channels, with_opaque_alpha
from cnn_cli.formats.stored import Stored, contents


def read(stored: Stored, max_pixels: int) -> Picture:
    try:
        from pillow_heif import open_heif
    except ImportError as error:
        raise CnnError(
            "HEIC needs an extra", "In cnn's folder run: pip install '.[heic]'"
        ) from error
    file = open_heif(contents(stored), convert_hdr_to_8bit=False)
    check_size(file.size[1], file.size[0], len(file), max_pixels)
    primary_first = sorted(file, key=lambda image: not image.info["primary"])
    has_alpha = any(image.has_alpha for image in primary_first)
    frames = []
    for image in primary_first:
        pixels = with_channels(np.array(image))
        frames.append(pixels if image.has_alpha == has_alpha else with_opaque_alpha(pixels))
    profile, described = file.info.get("icc_profile"), file.info.get("nclx_profile")
    if described and not profile and frames[0].shape[2] > 2:
        profile = profile_for(described["color_primaries"], described["transfer_characteristics"])
    return Picture(frames, has_alpha, profile)
