"""HEIC, read through pillow-heif, which is an extra because its wheel is under the GPL."""

from dataclasses import replace

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.io.files.contents import FileOrBytes, contents
from cnn_cli.io.images.codecs.exif import described, read_tags
from cnn_cli.io.images.codecs.profiles import profile_for
from cnn_cli.io.images.picture import Picture, check_size, joined, with_channels


def read(file: FileOrBytes, max_pixels: int, first_only: bool) -> Picture:
    try:
        from pillow_heif import open_heif
    except ImportError as error:
        raise CnnError(
            "HEIC needs an extra", "In cnn's folder run: pip install '.[heic]'"
        ) from error
    heif = open_heif(contents(file), convert_hdr_to_8bit=False)
    images = sorted(heif, key=lambda image: not image.info["primary"])[: 1 if first_only else None]
    check_size(sum(image.size[0] * image.size[1] for image in images), 1, 1, max_pixels)
    picture = joined([Picture([with_channels(np.array(each))], each.has_alpha) for each in images])
    profile, codes = heif.info.get("icc_profile"), heif.info.get("nclx_profile")
    if codes and not profile and picture.pixels.shape[2] > 2:
        profile = profile_for(codes["color_primaries"], codes["transfer_characteristics"])
    tags = read_tags(heif.info.get("exif") or b"")
    return described(replace(picture, profile=profile), tags)
