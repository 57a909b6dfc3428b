"""Damaged pictures are refused by name, or give a picture that can be written and read again."""

import io
import random
import re

import numpy as np
import pytest
import tifffile
from PIL import Image

from cnn_cli.errors import CnnError
from cnn_cli.io.images.codecs.png_chunks import SIGNATURE, chunk, read_chunks
from cnn_cli.io.images.formats import SUFFIXES
from cnn_cli.io.images.picture import Encoding
from cnn_cli.io.images.writing import pixel_type, write_picture
from tests.io.test_picture_colours import ADOBE_POINTS, D65, fixed, png
from tests.io.test_pictures import noise, read_frames, saved
from tests.io.test_tiff_kinds import tiff

LIMIT = 5000
NUMBERS = [b"", b"0", b"-1", b"2", b"1e999", b"nan", b"65536", b"1.5", b"9" * 30]
WORDS = [b"\0", b"\x01", b"\xff", b"\xff\xff", b"\0\0\0\0", b"\0\0\0\x01", b"\xff\xff\xff\xff"]


def tags():
    exif = Image.Exif()
    exif.update({274: 6, 282: 300.0, 283: 150.0, 296: 2})
    return {"exif": exif, "dpi": (300, 150), "icc_profile": b"profile"}


def stack(**options):
    calibration = {"axes": "ZCYX", "PhysicalSizeX": 0.5, "Channel": {"Name": ["a", "b"]}}
    stream = io.BytesIO()
    tifffile.imwrite(stream, noise(2, 2, 5, 6), resolution=(2, 4), metadata=calibration, **options)
    return stream.getvalue()


SEEDS = {
    "png": lambda: saved([noise(5, 6, 3)], "PNG", dpi=(300, 150)),
    "apng": lambda: saved(noise(3, 5, 6, 4), "PNG", blend=1, disposal=2, dpi=(300, 150)),
    "gamma": lambda: png((b"gAMA", fixed(1)), (b"cHRM", fixed(*D65, *ADOBE_POINTS))),
    "jpeg": lambda: saved([noise(5, 6, 3)], "JPEG", optimize=True, **tags()),
    "gif": lambda: saved(noise(3, 4, 4) // 64, "GIF", loop=2, duration=50),
    "pgm": lambda: b"P2 # note\n3 2\n1000\n0 1 2\n500 999 1000\n",
    "ppm": lambda: saved([noise(2, 2, 3)], "PPM"),
    "pfm": lambda: b"Pf\n2 1\n-1.0\n" + bytes(8),
    "tiff": lambda: saved([noise(5, 6), noise(4, 4, 3)], "TIFF", dpi=(300, 150)),
    "planes": lambda: tiff(noise(3, 5, 6), photometric="rgb", planarconfig=2, tile=(16, 16)),
    "ycbcr": lambda: tiff(noise(3, 4, 3), photometric="ycbcr", subsampling=(1, 1)),
    "ome": lambda: stack(ome=True),
    "imagej": lambda: stack(imagej=True),
}


def mutated(data, chance):
    start = chance.randrange(len(data) + 1)
    end, patch = start + chance.randrange(4), chance.randbytes(chance.randrange(4))
    numbers = list(re.finditer(rb'(?<=[\s"=])[-\d.]+', data))
    if numbers and chance.random() < 0.4:
        (start, end), patch = chance.choice(numbers).span(), chance.choice(NUMBERS)
        if data.startswith(b"II"):
            # A TIFF's offsets must go on holding.
            patch = patch.ljust(end - start)[: end - start]
    elif chance.random() < 0.8:
        patch = chance.choice(WORDS)
        end = start + len(patch)
    return data[:start] + patch + data[end:]


def damaged(data, chance):
    """A PNG mostly gets sound checksums, or they would be all that is tested."""
    if not data.startswith(SIGNATURE) or chance.random() < 0.1:
        data = mutated(data, chance)
        return mutated(data, chance) if chance.random() < 0.3 else data
    chunks = list(read_chunks(data))
    kind, body = chunks.pop(index := chance.randrange(len(chunks)))
    for _ in range(chance.choice([0, 1, 1, 1, 1, 2])):
        chunks.insert(index, (kind, mutated(body, chance)))
    return SIGNATURE + b"".join(chunk(*each) for each in chunks)


def survives(data, suffix):
    try:
        picture = read_frames(data, "the-file", LIMIT)
    except CnnError as error:
        if "the-file" not in error.message:
            raise
        return False
    assert 0 < sum(frame[..., 0].size for frame in picture.frames) <= LIMIT
    format, stream = SUFFIXES[suffix], io.BytesIO()
    if any(pixel_type(format, each.dtype, None, []) != each.dtype for each in picture.frames):
        format = SUFFIXES[".tif"]
    try:
        write_picture(picture, format, stream, Encoding(), [])
    except CnnError:
        return False
    again = read_frames(stream.getvalue(), "the result")
    assert again.pixels.shape[:2] == picture.pixels.shape[:2]
    if format.name in ("png", "tiff"):
        for ours, theirs in zip(again.frames, picture.frames, strict=True):
            np.testing.assert_array_equal(ours, theirs)
    return True


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("kind", SEEDS)
def test_damage_is_refused_or_harmless(capfd, kind):
    seed, chance = SEEDS[kind](), random.Random(kind)
    suffixes = [".png", ".tif", ".tif", ".jpg", ".gif", ".webp", ".bmp"]
    results = {survives(damaged(seed, chance), chance.choice(suffixes)) for _ in range(150)}
    assert results == {False, True}
    assert capfd.readouterr() == ("", "")
