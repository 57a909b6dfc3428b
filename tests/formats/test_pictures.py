import io
import zlib

import numpy as np
import pytest
import pyvips
import tifffile
from PIL import Image

from cnn_cli.errors import CnnError
from cnn_cli.formats import rows
from cnn_cli.formats.codecs.png_chunks import read_chunks
from cnn_cli.formats.picture import Encoding, Picture
from cnn_cli.formats.pictures import SUFFIXES, read_picture


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def written(suffix, picture, quality=None):
    stream = io.BytesIO()
    SUFFIXES[suffix].codec.write(picture, stream, Encoding(quality, threads=2))
    return stream.getvalue()


def saved(frames, format, **options):
    first, *rest = map(Image.fromarray, frames)
    stream = io.BytesIO()
    first.save(
        stream, format, **options, **({"save_all": True, "append_images": rest} if rest else {})
    )
    return stream.getvalue()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_the_png_writer_is_read_exactly_by_others(monkeypatch, dtype, channels):
    monkeypatch.setattr(rows, "STRIP_VALUES", 2000)
    pixels = noise(90, 101, channels, dtype=dtype)
    # Equal rows, then ramps, then noise: each suits another row filter.
    pixels[:30] = pixels[0]
    pixels[30:60] = pixels[30:60, :1] + np.arange(101, dtype=dtype)[:, None]
    data = written(".png", Picture([pixels], channels in (2, 4)))
    decoded = pyvips.Image.new_from_buffer(data, "", fail_on="warning").numpy()
    np.testing.assert_array_equal(np.atleast_3d(decoded), pixels, strict=True)
    lines = zlib.decompress(b"".join(body for kind, body in read_chunks(data) if kind == b"IDAT"))
    assert len(set(lines[:: pixels[0].nbytes + 1])) > 1


@pytest.mark.parametrize(
    ("format", "count"),
    [
        ("PNG", 1),
        ("PNG", 3),
        ("JPEG", 1),
        ("GIF", 3),
        ("WEBP", 3),
        ("TIFF", 1),
        ("TIFF", 3),
        ("BMP", 1),
        ("PPM", 1),
        ("AVIF", 1),
    ],
)
def test_a_file_cut_anywhere_is_refused_by_name(capfd, format, count):
    data = saved(noise(count, 40, 40, 3), format)
    assert len(read_picture(data, "whole").frames) == count
    for length in range(0, len(data) - 20, len(data) // 13):
        with pytest.raises(CnnError, match=r"cut\.pic"):
            read_picture(data[:length], "cut.pic")
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_file_with_its_middle_cut_out_is_refused(format):
    data = saved([noise(200, 200, 3)], format)
    middle = len(data) // 2
    with pytest.raises(CnnError, match=f"gap.pic is a damaged {format}"):
        read_picture(data[:middle] + data[middle + 4096 :], "gap.pic")


@pytest.mark.parametrize("compression", ["tiff_lzw", "tiff_adobe_deflate", "jpeg", "packbits"])
def test_a_compressed_tiff_with_a_wiped_stretch_is_refused(samples, compression):
    pixels = np.asarray(Image.open(samples / "chelsea.png"))
    data = saved([pixels], "TIFF", compression=compression)
    assert read_picture(data, "a").pixels.shape == pixels.shape
    middle = len(data) // 2
    with pytest.raises(CnnError, match="damaged TIFF"):
        read_picture(data[:middle] + bytes(2000) + data[middle + 2000 :], "a")


def test_a_png_with_sound_checksums_but_too_few_rows_is_refused():
    short, tall = saved([noise(9, 9)], "PNG"), saved([noise(18, 9)], "PNG")
    header = 33
    with pytest.raises(CnnError, match="damaged PNG"):
        read_picture(tall[:header] + short[header:], "a")


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "GIF", "PPM"])
def test_the_limit_on_pixels(format):
    data = saved([noise(10, 10, 3)], format)
    assert read_picture(data, "a", max_pixels=100).pixels.shape == (10, 10, 3)
    with pytest.raises(CnnError, match="100 pixels, and the limit is 99"):
        read_picture(data, "a", max_pixels=99)


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "WEBP", "AVIF"])
def test_orientation_is_applied(format):
    pixels = np.zeros((16, 32, 3), np.uint8)
    pixels[:8, :8] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    upright = read_picture(saved([pixels], format, exif=exif), "a").pixels
    np.testing.assert_array_equal(upright > 128, np.rot90(pixels, -1) > 128)


def test_16_bit_colour_pnm_keeps_its_bits():
    binary = b"P6 # a comment\n1 1\n65535\n" + np.array([1000, 1001, 65535], ">u2").tobytes()
    for data in (binary, b"P3\n1 1\n65535\n1000 1001 65535\n"):
        picture = read_picture(data, "a")
        assert picture.pixels.tolist() == [[[1000, 1001, 65535]]]
    assert written(".ppm", picture)[-6:] == binary[-6:]


@pytest.mark.parametrize(("kind", "has_alpha"), [("unspecified", False), ("unassalpha", True)])
def test_a_tiff_channel_is_alpha_only_if_the_file_says_so(kind, has_alpha):
    stream, pixels = io.BytesIO(), noise(5, 6, 4)
    tifffile.imwrite(stream, pixels, photometric="rgb", extrasamples=[kind])
    picture = read_picture(stream.getvalue(), "a")
    assert picture.has_alpha == has_alpha
    np.testing.assert_array_equal(picture.pixels, pixels)


@pytest.mark.parametrize(
    "dtype", ["int8", "int16", "uint32", "int32", "float16", "float32", "float64"]
)
def test_a_tiff_of_measurements_keeps_its_values(dtype):
    stream, values = io.BytesIO(), (np.arange(30).reshape(5, 6) * 4 - 9).astype(dtype)
    tifffile.imwrite(stream, values)
    np.testing.assert_array_equal(read_picture(stream.getvalue(), "a").pixels[..., 0], values)


def test_pngsuites_corrupt_files_are_refused(public_data):
    paths = list((public_data / "formats/pngsuite/corrupt").iterdir())
    assert paths
    for path in paths:
        with pytest.raises(CnnError, match=path.name):
            read_picture(path, path.name)
