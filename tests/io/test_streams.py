import io
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from cnn_cli.errors import CnnError
from cnn_cli.io.files import inputs
from cnn_cli.io.files.inputs import Input
from cnn_cli.io.images.streams import is_concatenated, split

STDIN = Input("-", None, Path("stdin"))


def noise(seed, size=(9, 13)):
    return np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)


def saved(seed, format, mode="RGB", size=(9, 13), **options):
    image = Image.fromarray(noise(seed, size)).convert(mode)
    image.save(stream := io.BytesIO(), format, **options)
    return stream.getvalue()


def tiff(seed, **options):
    tifffile.imwrite(stream := io.BytesIO(), noise(seed, (32, 32)), **options)
    return stream.getvalue()


def with_segment(jpeg, marker, body):
    return jpeg[:2] + struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body + jpeg[2:]


def photo(seed):
    """As a camera's: with a whole JPEG inside its EXIF."""
    exif = Image.Exif().tobytes() + saved(9, "JPEG", size=(4, 4))
    return with_segment(saved(seed, "JPEG"), 0xE1, exif)


def two_views(seed):
    second = Image.fromarray(noise(seed + 50, (40, 40)))
    return saved(seed, "MPO", save_all=True, append_images=[second])


WRITERS = {
    "png": lambda seed: saved(seed, "PNG"),
    "jpeg": lambda seed: saved(seed, "JPEG"),
    "progressive": lambda seed: saved(seed, "JPEG", progressive=True),
    "restarts": lambda seed: saved(seed, "JPEG", size=(40, 40), restart_marker_blocks=1),
    "thumbnail": photo,
    "ppm": lambda seed: saved(seed, "PPM"),
    "pgm": lambda seed: saved(seed, "PPM", "L"),
    "pbm": lambda seed: saved(seed, "PPM", "1"),
    "pfm": lambda seed: saved(seed, "PPM", "F"),
    "deep": lambda seed: b"P5 # P5\n2 1 65535\n" + b"P5\n" + bytes([seed]),
    "pam": lambda seed: b"P7\nWIDTH 1\nHEIGHT 1\nDEPTH 2\nMAXVAL 9\nENDHDR\n" + bytes([seed, 9]),
    "bmp": lambda seed: saved(seed, "BMP"),
    "bmp of no length": lambda seed: b"BM\0\0\0\0" + saved(seed, "BMP")[6:],
    "tiff": lambda seed: saved(seed, "TIFF", compression="packbits"),
    "big-endian": lambda seed: tiff(seed, byteorder=">", rowsperstrip=4),
    "bigtiff": lambda seed: tiff(seed, bigtiff=True, tile=(16, 16)),
    "webp": lambda seed: saved(seed, "WEBP"),
    "gif": lambda seed: saved(seed, "GIF"),
}


class Trickle(io.BytesIO):
    def read1(self, size):
        return super().read1(1)


@pytest.fixture
def piped(monkeypatch):
    def pipe(data, kind=io.BytesIO):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(kind(data)))
        return split(STDIN)

    return pipe


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_each_picture_is_handed_on_at_its_last_byte(piped, write):

    files = [write(seed) for seed in range(3)]
    found = [(each, sys.stdin.buffer.tell()) for each in piped(b"".join(files), Trickle)]
    assert found == list(zip(files, np.cumsum(list(map(len, files))), strict=True))


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize("trailer", [b"\0" * 100, b"\r\n", b"\0\0\0\x18ftypmp42" + b"\xff\xd8\xff"])
def test_a_trailer_is_no_frame_and_hides_none(piped, write, trailer):
    files = [write(0), write(1)]
    assert list(piped(trailer.join([*files, b""]))) == files


def test_pictures_whose_end_shows_only_when_the_next_begins(piped):
    for files in ([b"P2 # P2\n1 1 9\n4\n", b"P1 1 1 0"], [saved(s, "AVIF") for s in range(3)]):
        assert list(piped(b"".join(files))) == files


def test_what_a_photo_carries_after_its_end_is_no_frame(piped):
    small = saved(5, "JPEG", size=(4, 4))
    bare = small[:2] + small[20:]
    xmp = b'http://ns.adobe.com/xap/1.0/\0<a Item:Length="%d"/>' % len(small)
    with_gain_map = with_segment(saved(0, "JPEG"), 0xE1, xmp) + small
    for file in (two_views(0), with_gain_map, photo(0) + bare, photo(0) + b"maker" + small):
        first, second = piped(file * 2)
        assert file.startswith(first)
        assert len(file) > len(first) == len(second)


def test_a_file_is_concatenated_only_if_a_like_picture_follows_at_once(tmp_path):
    def check(data):
        (path := tmp_path / "a").write_bytes(data)
        return is_concatenated(Input("a", path, Path("a")))

    for format in "png", "jpeg", "thumbnail", "bmp", "tiff", "bigtiff", "webp", "gif":
        one = WRITERS[format](0)
        assert check(one + WRITERS[format](1))
        assert not any(map(check, [one, one[:30], one + b"trailer" + one, one + saved(0, "PPM")]))
    stereo = saved(0, "MPO", save_all=True, append_images=[Image.fromarray(noise(1))])
    assert not any(map(check, [b"", b"text", stereo, photo(0) + saved(5, "JPEG", size=(4, 4))]))


def test_an_ordinary_jpeg_after_a_photo_is_a_frame(piped):
    small = saved(5, "JPEG", size=(4, 4))
    (without_second_view,) = piped(two_views(0))
    for first in (photo(0), without_second_view):
        assert list(piped(first + small)) == [first, small]


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_damage_loses_no_byte_in_silence(piped, write):
    whole, cut = write(0), write(1)[:-3]
    assert list(piped(whole + cut)) == [whole, cut]
    random = np.random.default_rng(0)
    for _ in range(30):
        damaged = bytearray(whole)
        damaged[random.integers(min(len(whole), 200))] = random.integers(256)
        first, *_ = piped(damaged * 2)
        assert first
        assert (damaged * 2).startswith(first)


def test_the_limit_on_bytes_is_for_each_picture(piped, monkeypatch):
    monkeypatch.setattr(inputs, "MAX_STREAM_BYTES", 500)
    assert len(list(piped(saved(0, "PPM") * 5, Trickle))) == 5
    for data in (saved(0, "PPM", size=(20, 20)), saved(0, "PPM") + bytes(900), bytes(900)):
        with pytest.raises(CnnError, match="over 500 bytes"):
            list(piped(data, Trickle))


def test_gif_frames_without_a_header_are_painted_over_the_last(piped):
    """ffmpeg ends every frame as if it were the file's last, and sends only what has changed."""
    frames = [noise(0) // 128 * 255 for _ in range(3)]
    frames[1][2:4, 3:6], frames[2][5:, 1:3] = (255, 0, 0), (0, 0, 255)
    first, *rest = map(Image.fromarray, frames)
    first.save(stream := io.BytesIO(), "GIF", save_all=True, append_images=rest, duration=50)
    head, *blocks = stream.getvalue().split(b"\0!\xf9\x04")
    data = head + b"".join(b"\0" + b";" * (len(blocks) - i < 3) + b"!\xf9\x04" + each
                           for i, each in enumerate(blocks))  # fmt: skip
    found = [np.asarray(Image.open(io.BytesIO(each)).convert("RGB")) for each in piped(data)]
    np.testing.assert_array_equal(found, frames)
    with pytest.raises(CnnError, match="damaged GIF frame"):
        list(piped(data[:-4]))
