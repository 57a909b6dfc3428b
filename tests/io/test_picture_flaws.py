"""A file is refused when pixels are lost, and reading it costs and changes no more than it must."""

import io
import shutil
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cnn_cli.errors import CnnError
from cnn_cli.io.images.codecs import jpeg
from cnn_cli.io.images.formats import read_picture
from tests.io.test_pictures import noise, read_frames, saved


def zeroed_scan_header(data):
    start = data.index(b"\xff\xda") + 2
    end = start + int.from_bytes(data[start : start + 2])
    return data[: end - 3] + bytes(3) + data[end:]


JPEG_FLAWS = {
    "scan header": zeroed_scan_header,
    "stray bytes": lambda data: data.replace(b"\xff\xc4", b"\1\2\xff\xc4", 1),
    "stray bytes first": lambda data: data[:2] + b"\0\0" + data[2:],
    "version": lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\0"),
    "profile": lambda data: data[:2] + b"\xff\xe2\0\x10ICC_PROFILE\0\0\0" + data[2:],
    "no end": lambda data: data[:-2],
    "filler for an end": lambda data: data[:-2] + bytes(999),
    "long padding": lambda data: data[:-2] + bytes(999) + b"\xff" + data[-2:],
    "padding": lambda data: data[:-2] + b"padding" * 9 + data[-2:],
}


def refusal(data):
    with pytest.raises(CnnError) as caught:
        read_picture(data, "a")
    return caught.value.message


@pytest.mark.parametrize("flaw", JPEG_FLAWS)
@pytest.mark.parametrize("held_bytes", [0, 10**8])
def test_a_jpegs_harmless_flaw_neither_refuses_it_nor_hides_damage(monkeypatch, flaw, held_bytes):
    monkeypatch.setattr(jpeg, "HELD_BYTES", held_bytes)
    clean = saved([noise(200, 200, 3)], "JPEG")
    data = JPEG_FLAWS[flaw](clean)
    np.testing.assert_array_equal(read_picture(data, "a").pixels, Image.open(io.BytesIO(clean)))
    assert "damaged JPEG" in refusal(data[: len(data) // 2])
    assert "damaged JPEG" in refusal(data[:8000] + data[12096:])


def test_a_progressive_jpeg_may_have_zeros_between_its_scans_but_not_lose_one():
    clean = saved([noise(64, 64, 3)], "JPEG", progressive=True)
    padded = clean.replace(b"\xff\xc4", bytes(12) + b"\xff\xc4")
    np.testing.assert_array_equal(read_picture(padded, "a").pixels, Image.open(io.BytesIO(clean)))
    assert "damaged JPEG" in refusal(clean[: clean.rindex(b"\xff\xc4")])


JPEG_CODINGS = [{}, {"optimize": True}, {"progressive": True}, {"restart_marker_rows": 1}]
JPEG_LOSSES = {
    "cut": lambda head, tail: head + tail[4096:],
    "repeated": lambda head, tail: head + head[-4096:] + tail,
    "overwritten": lambda head, tail: head + (noise(4096) // 2).tobytes() + tail[4096:],
    "wiped": lambda head, tail: head + bytes(4096) + tail[4096:],
    "zeros to the end": lambda head, tail: head + bytes(4 * len(tail)),
    "spaces to the end": lambda head, tail: head + b" " * 4 * len(tail),
    "zeros to the end marker": lambda head, tail: head + bytes(4 * len(tail)) + tail[-2:],
}


@pytest.mark.parametrize("loss", JPEG_LOSSES)
@pytest.mark.parametrize("coding", JPEG_CODINGS, ids=str)
def test_a_jpeg_that_has_lost_pixels_is_refused(coding, loss):
    with Image.open(Path(__file__).parents[2] / "samples/chelsea.png") as photo:
        data = saved([np.asarray(photo.convert("RGB"))], "JPEG", quality=95, **coding)
    for place in range(6000, len(data) - 5000, 7000):
        assert "damaged JPEG" in refusal(JPEG_LOSSES[loss](data[:place], data[place:]))


def test_padding_does_not_hide_that_a_jpegs_last_rows_are_missing():
    data = saved([noise(64, 64, 3)], "JPEG", restart_marker_rows=1)
    assert "damaged JPEG" in refusal(data[: data.rindex(b"\xff\xd2")] + b"a" * 40 + data[-2:])


@pytest.mark.parametrize("coding", JPEG_CODINGS, ids=str)
@pytest.mark.parametrize("padding", [0, 16, 60])
def test_a_jpegs_flat_areas_may_be_coded_as_zeros(coding, padding):
    pixels = np.full((800, 800, 3), 255, np.uint8)
    pixels[400:432, 400:432] = noise(32, 32, 3)
    data = saved([pixels], "JPEG", **coding)
    found = read_picture(data[:-2] + bytes(padding) + data[-2:], "a").pixels
    np.testing.assert_array_equal(found, Image.open(io.BytesIO(data)))


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
@pytest.mark.parametrize(
    "codec", ["jpegls", "qoi", "targa", "sgi", "jpeg2000", "dpx", "pcx", "sunrast", "exr", "xwd"]
)
def test_ffmpegs_other_formats_are_named_with_the_remedy(codec):
    command = f"ffmpeg -v error -f lavfi -i testsrc=size=64x48 -frames:v 1 -c:v {codec}"
    sent = subprocess.run([*command.split(), "-f", "image2pipe", "-"], capture_output=True)
    if sent.returncode:
        pytest.skip("this ffmpeg lacks the encoder")
    with pytest.raises(CnnError, match="not supported") as caught:
        read_picture(sent.stdout, "a")
    assert "-c:v png" in caught.value.hint


def test_a_preview_does_not_pass_for_a_jpeg_whose_header_is_cut():
    data = saved([noise(64, 64, 3)], "JPEG", comment=b"a" * 2000)
    assert "damaged JPEG" in refusal(data[:100] + data[1900:] + saved([noise(8, 8, 3)], "JPEG"))


def test_each_bad_file_of_a_batch_gets_its_own_message():
    data, png = saved([noise(64, 64, 3)], "JPEG"), saved([noise(9, 9)], "PNG")
    frame = data.index(b"\xff\xc0")
    files = [
        data[:100],
        data[:2000],
        data[: frame + 4] + b"\x0c" + data[frame + 5 :],
        data[: frame + 11] + b"\0" + data[frame + 12 :],
        saved([noise(18, 9)], "PNG")[:33] + png[33:],
    ]
    alone = list(map(refusal, files))
    assert len(set(alone)) == len(files)
    assert "not supported (12 bits a sample)" in alone[2]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(refusal, files * 40)) == alone * 40


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_png_may_have_a_damaged_remark_or_lack_its_last_chunk(dtype):
    pixels = noise(9, 9, dtype=dtype)
    data = saved([pixels], "PNG")
    for flawed in data[:33] + b"\0\0\0\3tEXta\0b????" + data[33:], data[:-12]:
        np.testing.assert_array_equal(read_picture(flawed, "a").pixels[..., 0], pixels)


def test_only_a_still_gif_may_lack_its_last_byte():
    frames = noise(2, 9, 9)
    still = read_frames(saved(frames[:1], "GIF")[:-1], "a")
    np.testing.assert_array_equal(still.pixels[..., 0], frames[0])
    with pytest.raises(CnnError, match="its end is missing"):
        read_frames(saved(frames, "GIF", loop=0)[:-1], "a")


def test_os2_bitmaps_are_read_or_named():
    def bitmap(header):
        start = 14 + len(header)
        return struct.pack("<2sIHHI", b"BM", start + 4, 1, 1, start) + header + b"\1\2\3\0"

    for header in struct.pack("<I4H", 12, 1, 1, 1, 24), struct.pack("<3I2H48x", 64, 1, 1, 1, 24):
        assert read_picture(bitmap(header), "a").pixels.tolist() == [[[3, 2, 1]]]
    assert "not supported" in refusal(bitmap(struct.pack("<3I2H", 16, 1, 1, 1, 24)))
    assert "OS/2 bitmap array format, which is not" in refusal(b"BA" + bytes(12) + bitmap(header))


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF", "AVIF"])
def test_only_the_first_frame_is_decoded_or_counted(format):
    data = saved(noise(5, 16, 16, 3), format)
    picture = read_picture(data, "a", max_pixels=16 * 16)
    np.testing.assert_array_equal(picture.frames, read_frames(data, "a").frames[:1])
    with pytest.raises(CnnError, match="1,280 pixels"):
        read_frames(data, "a", 16 * 16)


@pytest.mark.parametrize("format", ["GIF", "WEBP", "BMP"])
def test_the_callers_limit_in_pillow_is_not_ours(monkeypatch, format):
    data = saved([noise(16, 16, 3)], format)
    expected = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    np.testing.assert_array_equal(read_picture(data, "a").pixels, expected)


def test_reading_leaves_the_settings_of_libraries_alone(tmp_path):
    for format in "GIF", "WEBP", "TIFF", "AVIF", "BMP":
        (tmp_path / format).write_bytes(saved([noise(16, 16, 3)], format))
    script = """
import logging, pathlib, sys, warnings, numpy, pyvips, tifffile, PIL.Image
def settings():
    log = logging.getLogger("tifffile")
    record = logging.makeLogRecord({})
    limits = PIL.Image.MAX_IMAGE_PIXELS, pyvips.cache_get_max(), pyvips.cache_get_size()
    return limits, list(warnings.filters), list(log.handlers), bool(log.filter(record))
before = settings()
from cnn_cli.io.images.formats import read_picture
for path in pathlib.Path(sys.argv[1]).glob("[A-Z]*"):
    read_picture(path.read_bytes(), "a")
assert settings() == before, (settings(), before)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
