"""A picture looks the same in every format, however its file stated its colours and orientation."""

import io
import struct

import numpy as np
import pytest
import pyvips
from PIL import Image, ImageCms

from cnn_cli.io.images.codecs.png_chunks import chunk, read_chunks
from cnn_cli.io.images.formats import SUFFIXES, read_picture
from cnn_cli.io.images.picture import Encoding
from cnn_cli.io.images.writing import write_picture
from tests.io.test_pictures import noise, read_frames, saved

COLOUR = [150, 100, 60]
ADOBE_POINTS = [0.64, 0.33, 0.21, 0.71, 0.15, 0.06]
D65 = [0.3127, 0.329]


def encoded(light):
    return 255 * (1.055 * np.asarray(light) ** (1 / 2.4) - 0.055)


# The published matrices from linear Adobe RGB and Display P3 to linear sRGB.
AS_ADOBE = encoded(
    [[1.3983, -0.3983, 0], [0, 1, 0], [0, -0.0429, 1.0429]] @ (np.array(COLOUR) / 255) ** 2.2
)
AS_P3 = encoded(
    [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]]
    @ ((np.array(COLOUR) / 255 + 0.055) / 1.055) ** 2.4
)
AS_LINEAR = encoded(np.array(COLOUR) / 255)


def flat(colour=COLOUR):
    return np.full((16, 16, len(colour)), colour, np.uint8).squeeze()


def png(*chunks, colour=COLOUR, **options):
    data = saved([flat(colour)], "PNG", **options)
    return data[:33] + b"".join(chunk(*each) for each in chunks) + data[33:]


def fixed(*numbers):
    return struct.pack(f">{len(numbers)}I", *(round(each * 100_000) for each in numbers))


def camera(space, index=None, **tags):
    exif = Image.Exif()
    exif[0x8769] = {0xA001: space, **({0xA005: {1: index}} if index else {})}
    if tags:
        exif.update({318: tuple(D65), 319: tuple(tags["primaries"])})
        exif[0x8769][0xA500] = 2.2
    return exif.tobytes()


def converted(data, suffix):
    stream = io.BytesIO()
    write_picture(read_frames(data, "a"), SUFFIXES[suffix], stream, Encoding(100), [])
    return stream.getvalue()


def shown(data):
    """The first pixel in sRGB, as a viewer that knows only profiles shows it."""
    image = Image.open(io.BytesIO(data))
    if profile := image.info.get("icc_profile"):
        source, screen = io.BytesIO(profile), ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, source, screen, outputMode="RGB")
    return image.convert("RGB").getpixel((0, 0))


STATED = {
    "cICP": (lambda: png((b"cICP", bytes([12, 13, 0, 1])), (b"gAMA", fixed(1))), AS_P3),
    "gAMA": (lambda: png((b"gAMA", fixed(1))), AS_LINEAR),
    "grey gAMA": (lambda: png((b"gAMA", fixed(1)), colour=COLOUR[:1]), AS_LINEAR[[0, 0, 0]]),
    "cHRM": (
        lambda: png((b"gAMA", fixed(1 / 2.2)), (b"cHRM", fixed(*D65, *ADOBE_POINTS))),
        AS_ADOBE,
    ),
    "sRGB": (lambda: png((b"sRGB", b"\0"), (b"gAMA", fixed(1))), COLOUR),
    "iCCP": (lambda: png(icc_profile=pyvips.Operation.call("profile_load", "p3")), AS_P3),
    "EXIF index": (lambda: saved([flat()], "JPEG", exif=camera(65535, "R03")), AS_ADOBE),
    "EXIF points": (
        lambda: saved([flat()], "JPEG", exif=camera(65535, primaries=ADOBE_POINTS)),
        AS_ADOBE,
    ),
    "EXIF sRGB": (lambda: saved([flat()], "JPEG", exif=camera(1, "R98")), COLOUR),
    "EXIF in PNG": (lambda: png(exif=camera(65535, "R03")), AS_ADOBE),
    "EXIF in TIFF": (lambda: saved([flat()], "TIFF", exif=camera(2)), AS_ADOBE),
    "EXIF in WebP": (lambda: saved([flat()], "WEBP", exif=camera(2), lossless=True), AS_ADOBE),
}


@pytest.mark.parametrize("source", STATED)
def test_colours_look_the_same_in_every_format(source):
    make, expected = STATED[source]
    for suffix in ".jpg", ".tif", ".webp", ".gif", ".bmp", ".ppm":
        # JPEG rounds each way by a level or two, and ignoring the statement is 9 or more off.
        assert shown(converted(make(), suffix)) == pytest.approx(expected, abs=4), suffix


def test_a_png_keeps_its_own_chunks_and_gains_no_profile():
    kinds = dict(read_chunks(converted(png((b"gAMA", fixed(1))), ".png")))
    assert (kinds[b"gAMA"], b"iCCP" in kinds) == (fixed(1), False)


def test_what_is_srgb_already_is_not_converted():
    pixels, profile = noise(30, 30, 3), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
    data = converted(saved([pixels], "PNG", icc_profile=profile.tobytes()), ".ppm")
    np.testing.assert_array_equal(Image.open(io.BytesIO(data)), pixels)
    assert read_picture(png((b"gAMA", fixed(0.45455))), "a").profile is None


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1), (8, 1)])
@pytest.mark.parametrize("count", [1, 3])
def test_every_frame_of_a_png_is_turned_and_its_dpi_too(orientation, turns, count):
    frames, exif = noise(count, 6, 9, 3), Image.Exif()
    exif[274] = orientation
    picture = read_frames(saved(frames, "PNG", exif=exif, dpi=(254, 127)), "a")
    np.testing.assert_array_equal(picture.frames, np.rot90(frames, turns, (1, 2)))
    assert picture.dpi == pytest.approx((254, 127) if turns % 2 else (127, 254))
