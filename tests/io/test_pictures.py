import io
import struct
import subprocess
import sys
import zlib
from dataclasses import replace

import numpy as np
import pytest
import pyvips
import simplejpeg
import tifffile
from PIL import Image, ImageCms, ImageSequence

from cnn_cli.errors import CnnError
from cnn_cli.io.images import rows
from cnn_cli.io.images.codecs import jpeg, via_vips
from cnn_cli.io.images.codecs.png_chunks import SIGNATURE, read_chunks
from cnn_cli.io.images.codecs.profiles import profile_for
from cnn_cli.io.images.formats import SUFFIXES, open_picture
from cnn_cli.io.images.picture import Encoding, Picture


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def read_frames(stored, name, *limit, **options):
    picture = open_picture(stored, name, *limit, **options)
    return replace(picture, frames=list(map(rows.whole, picture.frames)))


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
    assert len(read_frames(data, "whole").frames) == count
    for length in range(0, len(data) - 20, len(data) // 13):
        with pytest.raises(CnnError, match=r"cut\.pic"):
            read_frames(data[:length], "cut.pic")
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_file_with_its_middle_cut_out_is_refused(format):
    data = saved([noise(200, 200, 3)], format)
    middle = len(data) // 2
    with pytest.raises(CnnError, match=f"gap.pic is a damaged {format}"):
        read_frames(data[:middle] + data[middle + 4096 :], "gap.pic")


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
@pytest.mark.parametrize("held_bytes", [0, 10**8])
def test_a_jpeg_that_runs_short_only_in_its_last_rows_is_refused(monkeypatch, mode, held_bytes):
    monkeypatch.setattr(jpeg, "HELD_BYTES", held_bytes)
    Image.fromarray(noise(32, 2000, 3)).convert(mode).save(stream := io.BytesIO(), "JPEG")
    data = stream.getvalue()
    padded = data[:-2] + bytes(20) + data[-2:]
    np.testing.assert_array_equal(read_frames(padded, "a").pixels, read_frames(data, "a").pixels)
    with pytest.raises(CnnError, match="damaged JPEG"):
        read_frames(data[:-3000] + data[-2000:], "a")


@pytest.mark.parametrize("orientation", range(10))
def test_a_jpegs_tags_are_read_as_libvips_reads_them(monkeypatch, orientation):
    exif = Image.Exif()
    exif.endian = "<>"[orientation % 2]
    exif[274] = orientation
    if orientation % 3:
        exif.update({282: 120.5, 283: 60.0, 296: 1 + orientation % 3})
    data = saved([noise(9, 14, 3)], "JPEG", exif=exif, dpi=(300, 150), icc_profile=b"a" * 70_000)
    ours = read_frames(data, "a")
    monkeypatch.setattr(jpeg, "HELD_BYTES", 0)
    theirs = read_frames(data, "a")
    np.testing.assert_array_equal(ours.pixels, theirs.pixels)
    assert (ours.dpi, ours.profile) == (pytest.approx(theirs.dpi), theirs.profile)


@pytest.mark.parametrize("layout", [{}, {"bigtiff": True}, {"byteorder": ">"}])
@pytest.mark.parametrize("on_disk", [False, True])
def test_libvips_sees_only_the_pages_that_it_reads(monkeypatch, tmp_path, layout, on_disk):
    pages, path = [noise(4 + index % 3, 5) for index in range(9)], tmp_path / "a.tif"
    with tifffile.TiffWriter(path, **layout) as file:
        for page in pages:
            file.write(page)
    before, images, load = path.read_bytes(), [], via_vips.load
    monkeypatch.setattr(
        via_vips, "load", lambda *a, **k: images.append(load(*a, **k)) or images[-1]
    )
    picture = read_frames(path if on_disk else before, "a")
    assert [image.get("n-pages") for image in images] == [1] * 9
    assert [frame[..., 0].tolist() for frame in picture.frames] == [p.tolist() for p in pages]
    assert path.read_bytes() == before


def test_each_page_keeps_its_own_resolution():
    dpis, stream = [(204, 98), (204, 196), (600, 600)], io.BytesIO()
    with tifffile.TiffWriter(stream) as file:
        for dpi in dpis:
            file.write(noise(4, 5), resolution=dpi, resolutionunit="inch")
    again = Image.open(io.BytesIO(written(".tif", read_frames(stream.getvalue(), "a"))))
    found = [page.info["dpi"] for page in ImageSequence.Iterator(again)]
    np.testing.assert_allclose(np.array(found, float), dpis, rtol=1e-5)


def test_a_micro_sign_in_imagejs_description_is_kept():
    stream, description = io.BytesIO(), "ImageJ=1.54\nunit=\u00b5m\n".encode("latin-1")
    tifffile.imwrite(stream, noise(4, 5), description=description, metadata=None)
    assert rb"unit=\u00B5m" in written(".tif", read_frames(stream.getvalue(), "a"))


def test_a_gif_frame_beyond_the_screen_counts_towards_the_limit():
    data = bytearray(saved(noise(2, 4, 4), "GIF"))
    struct.pack_into("<HH", data, data.rindex(b",\0\0\0\0\4\0\4\0") + 5, 100, 100)
    with pytest.raises(CnnError, match="it has 20,000 pixels"):
        read_frames(bytes(data), "a", 1000)


def test_libvips_warns_neither_in_python_nor_on_stderr():
    """The collector could run in Python's handler, and a second warning would abort the process."""
    data = saved([noise(64, 64)], "JPEG")
    script = (
        "import sys; from cnn_cli.io.images.codecs import via_vips as v;"
        "v.pyvips.logger.log = print;"
        "v.read(sys.stdin.buffer.read(), 10_000, 'jpegload').pixels[:]"
    )
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, input=data[: len(data) // 2], capture_output=True)
    assert b"remature end" in done.stderr
    assert (done.stdout, b"VIPS-WARNING" in done.stderr) == (b"", False)


def test_a_stacks_like_pages_are_read_at_once(monkeypatch):
    pages = [*noise(30, 5, 6), noise(4, 4, 3), *noise(2, 5, 6)]
    loads, load = [], via_vips.load
    monkeypatch.setattr(via_vips, "load", lambda *a, **k: loads.append(k["n"]) or load(*a, **k))
    picture = read_frames(saved(pages, "TIFF", compression="tiff_lzw"), "a")
    assert loads == [30, 1, 2]
    for frame, page in zip(picture.frames, pages, strict=True):
        np.testing.assert_array_equal(frame, np.atleast_3d(page))


@pytest.mark.parametrize("compression", ["tiff_lzw", "tiff_adobe_deflate", "jpeg", "packbits"])
def test_a_compressed_tiff_with_a_wiped_stretch_is_refused(samples, compression):
    pixels = np.asarray(Image.open(samples / "chelsea.png"))
    data = saved([pixels], "TIFF", compression=compression)
    assert read_frames(data, "a").pixels.shape == pixels.shape
    middle = len(data) // 2
    with pytest.raises(CnnError, match="damaged TIFF"):
        read_frames(data[:middle] + bytes(2000) + data[middle + 2000 :], "a")


def test_a_png_with_sound_checksums_but_too_few_rows_is_refused():
    short, tall = saved([noise(9, 9)], "PNG"), saved([noise(18, 9)], "PNG")
    header = 33
    with pytest.raises(CnnError, match="damaged PNG"):
        read_frames(tall[:header] + short[header:], "a")


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "GIF", "PPM"])
def test_the_limit_on_pixels(format):
    data = saved([noise(10, 10, 3)], format)
    assert read_frames(data, "a", max_pixels=100).pixels.shape == (10, 10, 3)
    with pytest.raises(CnnError, match="100 pixels, and the limit is 99"):
        read_frames(data, "a", max_pixels=99)


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "WEBP", "AVIF"])
def test_orientation_is_applied(format):
    pixels = np.zeros((16, 32, 3), np.uint8)
    pixels[:8, :8] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    upright = read_frames(saved([pixels], format, exif=exif), "a").pixels
    np.testing.assert_array_equal(upright > 128, np.rot90(pixels, -1) > 128)


def test_16_bit_colour_pnm_keeps_its_bits():
    binary = b"P6 # a comment\n1 1\n65535\n" + np.array([1000, 1001, 65535], ">u2").tobytes()
    for data in (binary, b"P3\n1 1\n65535\n1000 1001 65535\n"):
        picture = read_frames(data, "a")
        assert picture.pixels.tolist() == [[[1000, 1001, 65535]]]
    assert written(".ppm", picture)[-6:] == binary[-6:]


@pytest.mark.parametrize(("kind", "has_alpha"), [("unspecified", False), ("unassalpha", True)])
def test_a_tiff_channel_is_alpha_only_if_the_file_says_so(kind, has_alpha):
    stream, pixels = io.BytesIO(), noise(5, 6, 4)
    tifffile.imwrite(stream, pixels, photometric="rgb", extrasamples=[kind])
    picture = read_frames(stream.getvalue(), "a")
    assert picture.has_alpha == has_alpha
    np.testing.assert_array_equal(picture.pixels, pixels)


@pytest.mark.parametrize(
    "dtype", ["int8", "int16", "uint32", "int32", "float16", "float32", "float64"]
)
def test_a_tiff_of_measurements_keeps_its_values(dtype):
    stream, values = io.BytesIO(), (np.arange(30).reshape(5, 6) * 4 - 9).astype(dtype)
    tifffile.imwrite(stream, values)
    np.testing.assert_array_equal(read_frames(stream.getvalue(), "a").pixels[..., 0], values)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("quality", "subsampling"), [(90, "444"), (60, "420")])
def test_a_jpeg_written_in_strips_decodes_as_a_whole_one(
    monkeypatch, channels, quality, subsampling
):
    monkeypatch.setattr(rows, "STRIP_VALUES", 100)
    pixels, profile = noise(203, 45, channels), noise(70_000).tobytes()
    data = written(".jpg", Picture([pixels], profile=profile), quality)
    spaces = ("RGB", subsampling) if channels == 3 else ("GRAY", "Gray")
    theirs = simplejpeg.encode_jpeg(pixels, quality, *spaces)
    assert b"\xff\xd7" in data
    assert Image.open(io.BytesIO(data)).info["icc_profile"] == profile
    np.testing.assert_array_equal(read_frames(data, "a").pixels, read_frames(theirs, "b").pixels)


@pytest.mark.parametrize("quality", [91, 95, 96])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_jpeg_above_quality_90_has_the_accurate_dct(monkeypatch, channels, quality):
    monkeypatch.setattr(rows, "STRIP_VALUES", 100)
    pixels = noise(50, 45, channels)
    ours = written(".jpg", Picture([pixels]), quality)
    theirs = saved([pixels.squeeze()], "JPEG", quality=quality, subsampling=0)
    np.testing.assert_array_equal(read_frames(ours, "a").pixels, read_frames(theirs, "b").pixels)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_a_small_png_is_read_without_libvips(monkeypatch, samples, channels):
    photo = np.asarray(Image.open(samples / "chelsea.png"))[:90, :101]
    pixels = np.dstack([photo, photo])[..., :channels]
    monkeypatch.delattr(via_vips, "load")
    picture = read_frames(saved([pixels.squeeze()], "PNG", dpi=(254, 127)), "a")
    np.testing.assert_array_equal(picture.pixels, pixels, strict=True)
    assert (picture.has_alpha, picture.dpi) == (channels % 2 == 0, pytest.approx((127, 254)))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32, np.float64])
@pytest.mark.parametrize("channels", [1, 3, 7])
def test_a_tiff_written_in_strips_is_read_exactly(monkeypatch, dtype, channels):
    monkeypatch.setattr(rows, "STRIP_VALUES", 500)
    pixels = noise(41, 30, channels, dtype=np.uint16).astype(dtype)
    data = written(".tif", Picture([pixels]))
    np.testing.assert_array_equal(np.atleast_3d(tifffile.imread(io.BytesIO(data))), pixels)
    picture = read_frames(data, "a")
    assert not picture.has_alpha
    np.testing.assert_array_equal(picture.pixels, pixels, strict=True)


@pytest.mark.parametrize("channels", [2, 4, 5, 9])
def test_a_tiff_with_a_plane_for_each_channel(channels):
    stream, planes = io.BytesIO(), noise(channels, 6, 8, dtype=np.uint16)
    tifffile.imwrite(stream, planes, photometric="minisblack", planarconfig="separate")
    pixels = read_frames(stream.getvalue(), "a").pixels
    np.testing.assert_array_equal(pixels, planes.transpose(1, 2, 0))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_tiled_planes_keep_their_orientation_and_dpi(orientation):
    pixels, pictures = noise(20, 36, 3), []
    tags = {"extratags": [(274, "H", 1, orientation)], "resolution": (300, 150)}
    for data, layout in ((pixels, "contig"), (pixels.transpose(2, 0, 1), "separate")):
        stream = io.BytesIO()
        tifffile.imwrite(
            stream, data, photometric="rgb", planarconfig=layout, tile=(16, 16), **tags
        )
        pictures.append(read_frames(stream.getvalue(), "a"))
    np.testing.assert_array_equal(pictures[1].pixels, pictures[0].pixels)
    assert pictures[1].dpi == pytest.approx(pictures[0].dpi)


@pytest.mark.parametrize("disposal", [0, 1, 2])
def test_an_apngs_patches_are_placed_as_pillow_places_them(disposal):
    frames = noise(1, 12, 14, 4).repeat(4, axis=0)
    for index in range(1, 4):
        frames[index:, index : 2 * index + 1, 3:9] = 40 * index
    data = saved(frames, "PNG", disposal=disposal, duration=[10, 20, 30, 40], loop=3)
    picture = read_frames(data, "a")
    theirs = [np.array(frame) for frame in ImageSequence.Iterator(Image.open(io.BytesIO(data)))]
    np.testing.assert_array_equal(picture.frames, theirs)
    assert (picture.delays, picture.plays) == ((10, 20, 30, 40), 3)


def test_a_16_bit_apng_is_blended_at_16_bits():
    def chunk(kind, body=b""):
        return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)

    def line(*values):
        return zlib.compress(b"\0" + np.array(values, ">u2").tobytes())

    data = SIGNATURE + chunk(b"IHDR", struct.pack(">IIBB3x", 2, 1, 16, 4))
    data += chunk(b"acTL", struct.pack(">II", 2, 0))
    data += chunk(b"fcTL", struct.pack(">5I2H2B", 0, 2, 1, 0, 0, 1, 4, 0, 0))
    data += chunk(b"IDAT", line(1001, 65535, 5000, 65535))
    data += chunk(b"fcTL", struct.pack(">5I2H2B", 1, 1, 1, 1, 0, 1, 0, 0, 1))
    data += chunk(b"fdAT", (2).to_bytes(4) + line(10005, 65535 // 5)) + chunk(b"IEND")
    picture = read_frames(data, "a")
    assert picture.frames[1].tolist() == [[[1001, 65535], [6001, 65535]]]
    assert picture.delays == (250, 10)
    again = read_frames(written(".png", picture), "b")
    np.testing.assert_array_equal(again.frames, picture.frames)
    assert again.delays == picture.delays


def test_a_gif_whose_frames_add_up_to_many_colours_is_exact():
    rng = np.random.default_rng(0)
    frames = [rng.integers(0, 256, (15, 16, 3), np.uint8).repeat(4, axis=1)]
    for left in (1, 2, 2, 3, 1):
        frames.append(frames[-1].copy())
        frames[-1][:, left::4] = rng.integers(0, 256, (15, 16, 3))
    picture = read_frames(written(".gif", Picture(frames)), "a")
    np.testing.assert_array_equal(picture.frames, frames)


@pytest.mark.parametrize("spread", [7, 256])
def test_a_gif_of_256_colours_is_exact_however_close_or_rare_they_are(spread):
    rng = np.random.default_rng(0)
    palette = rng.integers(0, spread, (256, 3), np.uint8)
    pixels = palette[np.r_[:256, rng.integers(0, 3, 9744)]].reshape(100, 100, 3)
    picture = read_frames(written(".gif", Picture([pixels])), "a")
    np.testing.assert_array_equal(picture.pixels, pixels)


def test_an_avif_collection_keeps_its_pictures():
    pages = np.repeat([30, 120, 210], 32 * 32 * 3).astype(np.uint8).reshape(96, 32, 3)
    image = pyvips.Image.new_from_array(pages, interpretation="srgb")
    picture = read_frames(image.heifsave_buffer(compression="av1", page_height=32), "a")
    for each in (picture, read_frames(written(".avif", picture), "b")):
        assert [frame.mean() for frame in each.frames] == pytest.approx([30, 120, 210], abs=2)


def in_srgb(colours, profile):
    image = Image.fromarray(np.array([colours], np.uint8))
    source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
    shown = ImageCms.profileToProfile(image, source, ImageCms.createProfile("sRGB"))
    return np.asarray(shown, int)[0]


def test_code_numbers_become_the_profile_that_they_stand_for():
    colours = noise(50, 3)
    display_p3 = pyvips.Operation.call("profile_load", "p3")
    assert abs(in_srgb(colours, profile_for(12, 13)) - in_srgb(colours, display_p3)).max() <= 3
    assert in_srgb([[55] * 3], profile_for(1, 8))[0] == pytest.approx([128] * 3, abs=1)
    # 18% grey is 38% of the signal in both of HDR's curves (ITU-R BT.2408).
    for transfer in (16, 18):
        assert in_srgb([[97] * 3], profile_for(9, transfer))[0] == pytest.approx([108] * 3, abs=11)
    assert profile_for(1, 13) is profile_for(2, 2) is None


@pytest.mark.parametrize("format", ["AVIF", "HEIF"])
def test_colours_described_without_a_profile_get_one(format):
    if format == "AVIF":
        data = saved([noise(16, 16, 3)], "AVIF")
        start = data.index(b"colrnclx") + 8
        data = data[:start] + struct.pack(">HH", 12, 13) + data[start + 4 :]
    else:
        file = pytest.importorskip("pillow_heif").from_pillow(Image.fromarray(noise(64, 64, 3)))
        file.save(stream := io.BytesIO(), color_primaries=12, transfer_characteristics=13)
        data = stream.getvalue()
    assert read_frames(data, "a").profile == profile_for(12, 13)


def test_pngsuites_corrupt_files_are_refused(public_data):
    paths = list((public_data / "formats/pngsuite/corrupt").iterdir())
    assert paths
    for path in paths:
        with pytest.raises(CnnError, match=path.name):
            read_frames(path, path.name)
