"""The layouts, colours and loose tags that TIFFs have, against tifffile and Pillow."""

import io
import struct

import numpy as np
import pytest
import tifffile
from PIL import Image

from cnn_cli.errors import CnnError
from cnn_cli.io.images.formats import read_picture
from tests.io.test_pictures import noise, read_frames, saved


def tiff(*pages, **options):
    """Each page is an array, or an array and its own options."""
    with tifffile.TiffWriter(stream := io.BytesIO()) as file:
        for page in pages:
            pixels, own = page if isinstance(page, tuple) else (page, {})
            file.write(pixels, metadata=None, **options, **own)
    return stream.getvalue()


def retagged(data, name, value=None, code=None):
    """With another value for a tag of one short number, or another code."""
    data = bytearray(data)
    for page in tifffile.TiffFile(io.BytesIO(data)).pages:
        place = page.tags[name].offset
        struct.pack_into("<H", data, *((place, code) if code else (place + 8, value)))
    return bytes(data)


LOOSE_TAGS = {
    "text without its NUL": lambda data: data.replace(b"a camera\0", b"a cameras"),
    "NUL within text": lambda data: data.replace(b"a camera\0", b"a\0camera\0"),
    "out of order": lambda data: retagged(data, "Software", code=100),
}


@pytest.mark.parametrize("flaw", LOOSE_TAGS)
@pytest.mark.parametrize("count", [1, 3])
def test_loose_tags_neither_refuse_a_file_nor_hide_its_damage(tmp_path, capfd, flaw, count):
    pages, path = noise(count, 60, 50, 3) // 32, tmp_path / "a.tif"
    data = LOOSE_TAGS[flaw](saved(pages, "TIFF", software="a camera", compression="packbits"))
    path.write_bytes(data)
    for stored in data, path:
        np.testing.assert_array_equal(read_frames(stored, "a").frames, pages)
    path.write_bytes(data[:1000] + bytes(2000) + data[3000:])
    with pytest.raises(CnnError, match="damaged TIFF"):
        read_frames(path, "a")
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_fourth_sample_that_is_not_described_is_alpha(tmp_path, dtype):
    pixels, path = noise(5, 6, 4, dtype=dtype), tmp_path / "a.tif"
    path.write_bytes(retagged(tiff(pixels, photometric="rgb"), "ExtraSamples", code=65000))
    picture = read_picture(path, "a")
    assert picture.has_alpha
    np.testing.assert_array_equal(picture.pixels, pixels)


@pytest.mark.parametrize("compression", ["zstd", "lzma"])
@pytest.mark.parametrize("predictor", [1, 2])
def test_compressions_that_libvips_lacks(compression, predictor):
    pixels = noise(50, 31, 3)
    data = saved([pixels], "TIFF", compression=compression, tiffinfo={317: predictor, 278: 7})
    np.testing.assert_array_equal(read_picture(data, "a").pixels, pixels)
    floats = pixels[..., 0] / np.float32(7)
    data = saved([floats], "TIFF", compression=compression, tiffinfo={317: 2 * predictor - 1})
    np.testing.assert_array_equal(read_picture(data, "a").pixels[..., 0], floats)


@pytest.mark.parametrize("bits", [6, 10, 12, 14])
def test_odd_depths_keep_black_and_white(bits):
    values = np.array([[0, 1, 2**bits - 1], [5, 40, 2 ** (bits - 1)]])
    digits = (values[..., None] >> np.arange(bits)[::-1] & 1).reshape(2, -1)
    data = retagged(tiff(np.packbits(digits, axis=1)), "BitsPerSample", bits)
    pixels = read_picture(retagged(data, "ImageWidth", 3), "a").pixels[..., 0]
    top = 255 if bits < 8 else 65535
    np.testing.assert_array_equal(pixels, np.rint(values * top / (2**bits - 1)))


@pytest.mark.parametrize("layout", [{"tile": (16, 32)}, {"tile": (16, 48)}, {"rowsperstrip": 6}])
@pytest.mark.parametrize("dtype", ["<u1", ">u2", ">i2", "<f8"])
def test_planes_in_any_layout(layout, dtype):
    planes, stream = (noise(3, 20, 37) - 99.0).astype(int).astype(dtype), io.BytesIO()
    options = {"compression": "zlib", "predictor": "f" not in dtype, "byteorder": dtype[0]}
    tifffile.imwrite(
        stream, planes, photometric="minisblack", planarconfig="separate", **options, **layout
    )
    pixels = read_picture(stream.getvalue(), "a").pixels
    np.testing.assert_array_equal(pixels, planes.transpose(1, 2, 0))


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("YCbCr", "raw"), ("YCbCr", "tiff_lzw"), ("YCbCr", "jpeg"), ("LAB", "raw"), ("PA", "raw")],
)
def test_other_colour_models_are_as_in_pillow(samples, mode, compression):
    photo = Image.open(samples / "chelsea.png").convert("RGB").crop((100, 100, 164, 148))
    converted = photo.convert("P" if mode == "PA" else "RGB").convert(mode)
    converted.save(stream := io.BytesIO(), "TIFF", compression=compression)
    pixels = read_picture(stream.getvalue(), "a").pixels
    original = Image.open(stream) if compression == "jpeg" else converted
    theirs = np.asarray(original.convert("RGBA" if mode == "PA" else "RGB"), int)
    assert abs(pixels - theirs).mean() < 1


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("layout", ["contig", "separate"])
def test_associated_alpha_is_divided_out(dtype, layout):
    top = 1 if dtype == np.float32 else np.iinfo(dtype).max
    pixels = np.tile(np.array([0.2, 0, 0.4, 0.4]) * top, (16, 16, 1)).astype(dtype)
    pixels = pixels if layout == "contig" else pixels.transpose(2, 0, 1)
    options = {"planarconfig": layout, "tile": (16, 16), "extrasamples": ["assocalpha"]}
    picture = read_picture(tiff(pixels, photometric="rgb", **options), "a")
    assert picture.has_alpha
    assert picture.pixels[3, 3] / top == pytest.approx([0.5, 0, 1, 0.4], abs=0.005)


def test_imagejs_colour_tables_only_display_its_measurements():
    values, steps = np.array([[20, 220]], np.uint8), np.arange(256)
    fire = np.clip([3 * steps, 3 * steps - 255, 3 * steps - 510], 0, 255).astype(np.uint16) * 256
    rgb332 = np.array([steps & 0xE0, steps << 3 & 0xE0, steps << 6 & 0xC0], np.uint16) * 256
    for table in fire, rgb332, noise(3, 256).astype(np.uint16) * 257:
        stream = io.BytesIO()
        tifffile.imwrite(stream, values, imagej=True, colormap=table)
        data = retagged(stream.getvalue(), "PhotometricInterpretation", 3)
        assert read_picture(data, "a").pixels.tolist() == [[[20], [220]]]


def test_thumbnails_and_masks_are_skipped_wherever_they_are():
    one, two = noise(2, 20, 30, 3)
    small, mask = (one[::4, ::4], {"subfiletype": 1}), (one[..., 0] > 9, {"subfiletype": 4})
    for pages in [small, one, small, two], [one, mask, two, small]:
        np.testing.assert_array_equal(read_frames(tiff(*pages), "a").frames, [one, two])
        np.testing.assert_array_equal(read_picture(tiff(*pages), "a").pixels, one)
    nested = tiff((small[0], small[1] | {"subifds": 1}), one)
    np.testing.assert_array_equal(read_frames(nested, "a").frames, [one])
    np.testing.assert_array_equal(read_frames(tiff(small), "a").frames, [small[0]])


@pytest.mark.parametrize(
    ("tag", "value", "reason"),
    [("Compression", 34712, "JPEG2000"), ("PhotometricInterpretation", 32803, "CFA")],
)
def test_what_cannot_be_decoded_is_not_called_damaged(tag, value, reason):
    with pytest.raises(CnnError, match=f"a is a kind of TIFF file that is not supported.*{reason}"):
        read_picture(retagged(tiff(noise(4, 4)), tag, value), "a")
