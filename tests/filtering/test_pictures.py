"""What `convolve` and `pool` keep of a picture, and how they draw values."""

from pathlib import Path

import numpy as np
import pytest
import pyvips
import tifffile
from PIL import Image, ImageCms, ImageOps, ImageSequence

from tests.io.test_pictures import read_frames


def save(name, pixels, dtype=np.uint8, **options):
    Image.fromarray(np.array(pixels, dtype)).save(name, **options)
    return name


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@pytest.fixture
def filtered(cnn):
    """Convolve to a PNG, and read it with libvips, which keeps 16 bits."""

    def run(name, kernel, *options):
        outcome = cnn("convolve", name, "-k", kernel, *options, "-o", "out.png")
        assert outcome.status == 0, outcome.err
        image = pyvips.Image.new_from_buffer(Path("out.png").read_bytes(), "")
        return image.numpy().reshape(image.height, image.width, -1)

    return run


def test_16_bit_grey(filtered):
    values = [0, 255, 256, 32896, 65535]
    save("a.png", [values], np.uint16)
    assert filtered("a.png", "identity").ravel().tolist() == values
    assert filtered("a.png", "identity", "--depth", 8).ravel().tolist() == [0, 1, 1, 128, 255]


def test_16_bit_colour(cnn, filtered):
    pixel = np.array([[[1000, 1001, 65535]]], np.uint16)
    pyvips.Image.new_from_array(pixel, interpretation="rgb16").pngsave("a.png")
    np.testing.assert_array_equal(filtered("a.png", "identity"), pixel)
    assert "8 bits, not 16" in cnn("convolve", "a.png", "-k", "identity", "-o", "b.jpg").err
    assert cnn("convolve", "a.png", "-k", "identity", "--depth", 16, "-o", "b.gif").status == 2


@pytest.mark.parametrize("command", [["convolve", "-k", "blur"], ["pool", "--size", 1]])
def test_a_turned_jpeg_comes_out_upright_and_without_its_tags(cnn, command):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010E: "a private place"})
    cnn(*command, save("a.jpg", noise(2, 4, 3), exif=exif), "-o", "b.jpg")
    result = Image.open("b.jpg")
    assert (result.width, result.height) == (2, 4)
    assert not result.getexif()


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
def test_the_profile_and_dpi_are_kept(cnn, suffix):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    name = save(f"a.{suffix}", noise(8, 8, 3), icc_profile=profile, dpi=(300, 150))
    cnn("convolve", name, "-k", "blur")
    info = Image.open(f"a_blur.{suffix}").info
    assert info["icc_profile"] == profile
    assert [float(dots) for dots in info["dpi"]] == pytest.approx([300, 150], abs=0.02)
    cnn("convolve", name, "-k", "edge", "--gray")
    assert "icc_profile" not in Image.open(f"a_edge.{suffix}").info


def test_a_palettes_colours_are_filtered_and_its_transparency_stays(filtered):
    image = Image.fromarray(np.array([[0, 2, 1, 1, 1]], np.uint8))
    image.putpalette([200, 0, 0, 0, 255, 0, 0, 0, 100])
    image.save("a.png", transparency=1)
    result = filtered("a.png", "1/2 1/2")[0]
    assert result[:2].tolist() == [[100, 0, 50, 255], [0, 0, 100, 128]]
    assert not result[2:, 3].any()


def test_a_blur_filters_alpha_without_bleeding(filtered):
    save("a.png", [[[255, 0, 0, 255], [0, 255, 0, 0], [0, 255, 0, 0]]])
    assert filtered("a.png", "1/3 1/3 1/3")[0, 1].tolist() == [255, 0, 0, 85]


@pytest.mark.parametrize(
    "arguments",
    [
        ["sharpen"],
        ["sobel"],
        ["gaussian:1", "--then", "edge"],
        ["edge", "--then", "blur", "--stride", 2],
        ["box:3", "--padding", 2, "--border", "mean"],
        ["emboss", "--range", "stretch"],
        ["random:3:1"],
    ],
)
def test_hidden_colours_change_nothing_that_can_be_seen(filtered, arguments):
    pixels = noise(12, 12, 4)
    hidden = pixels[..., 3] < 100
    results = []
    for colour in (0, 255):
        pixels[hidden] = colour, colour, colour, 0
        result = filtered(save("a.png", pixels), *arguments)
        results.append(result[result[..., 3] > 0] if result.shape[2] == 4 else result)
    assert results[0].size
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("alpha", [255, 90])
@pytest.mark.parametrize("kernel", ["edge", "blur"])
def test_even_alpha_stays_and_leaves_the_colours_alone(filtered, kernel, alpha):
    colours = noise(6, 7, 3)
    plain = filtered(save("a.png", colours), kernel, "--padding", "same")
    pixels = np.dstack([colours, np.full((6, 7), alpha)])
    result = filtered(save("b.png", pixels), kernel, "--padding", "same")
    assert (result[..., 3] == alpha).all()
    np.testing.assert_array_equal(result[..., :3], plain)


def test_only_a_blur_changes_alpha(filtered):
    pixels = noise(6, 7, 4)
    np.testing.assert_array_equal(filtered(save("a.png", pixels), "edge")[..., 3], pixels[..., 3])


def test_transparency_in_a_jpeg_becomes_white(cnn):
    outcome = cnn("convolve", save("a.png", np.zeros((8, 8, 4))), "-k", "blur", "-o", "b.jpg")
    assert "background is white" in outcome.err
    assert np.asarray(Image.open("b.jpg")).min() == 255


def test_cmyk_red_looks_red(cnn):
    Image.new("CMYK", (8, 8), (0, 255, 255, 0)).save("a.jpg")
    cnn("convolve", "a.jpg", "-k", "identity")
    result = Image.open("a_identity.jpg")
    assert result.mode == "RGB"
    assert result.getpixel((4, 4)) == pytest.approx((255, 0, 0), abs=3)


@pytest.mark.parametrize(("name", "result"), [("a.png", "png"), ("a.tif", "tif"), ("a.pbm", "pgm")])
def test_a_blurred_1_bit_scan_is_grey(cnn, name, result):
    cnn("convolve", save(name, [[0, 0, 1, 1]], bool), "-k", "blur")
    assert np.asarray(Image.open(f"a_blur.{result}")).tolist() == [[0, 64, 191, 255]]


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "tif"])
def test_every_frame_is_filtered(cnn, suffix):
    first, *rest = (Image.new("RGB", (4, 4), (level, 0, 0)) for level in (20, 40, 60))
    options = {"duration": [50, 120, 30], "loop": 2, "lossless": True}
    first.save(f"a.{suffix}", save_all=True, append_images=rest, **options)
    cnn("convolve", f"a.{suffix}", "-k", "2", "-o", f"b.{suffix}")
    frames = [frame.convert("RGB") for frame in ImageSequence.Iterator(Image.open(f"b.{suffix}"))]
    assert [frame.getpixel((0, 0))[0] for frame in frames] == [40, 80, 120]
    if suffix != "tif":
        assert [frame.info["duration"] for frame in frames] == [50, 120, 30]
        assert frames[0].info["loop"] == 2
    for name in ("c.jpg", "c.npy"):
        assert "cannot hold 3 frames" in cnn("pool", f"a.{suffix}", "-o", name).err
        assert not Path(name).exists()


def test_a_moving_shape_on_a_transparent_gif_leaves_no_trail(cnn):
    frames = np.zeros((3, 4, 6, 4), np.uint8)
    for index, frame in enumerate(frames):
        frame[:, 2 * index] = 250, 10 * index, 0, 255
    first, *rest = map(Image.fromarray, frames)
    first.save("a.png", save_all=True, append_images=rest)
    cnn("convolve", "a.png", "-k", "identity", "-o", "b.gif")
    result = pyvips.Image.new_from_buffer(Path("b.gif").read_bytes(), "", n=-1).numpy()
    np.testing.assert_array_equal(result * (result[..., 3:] > 0), np.concatenate(frames))


def test_a_microscopes_calibration_follows_the_stride(cnn):
    metadata = {"unit": "um", "spacing": 3, "axes": "ZYX"}
    tifffile.imwrite("a.tif", noise(5, 8, 8), imagej=True, resolution=(4, 2), metadata=metadata)
    cnn("pool", "a.tif")
    with tifffile.TiffFile("a_maxpool2.tif") as file:
        assert file.asarray().shape == (5, 4, 4)
        assert (file.imagej_metadata["unit"], file.imagej_metadata["spacing"]) == ("um", 3)
        assert file.pages[0].resolution == (2, 1)


def test_ome_calibration_is_kept_and_names_are_not(cnn):
    metadata = {"axes": "ZCYX", "Name": "Patient 7", "Channel": {"Name": ["DAPI", "GFP"]}}
    metadata |= {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2}
    metadata |= {"PhysicalSizeXUnit": "\u00b5m"}
    stack = noise(5, 2, 8, 12)
    tifffile.imwrite("a.ome.tif", stack, metadata=metadata)
    cnn("pool", "a.ome.tif", "--size", "2x3", "--depth", 16, "-o", "b.ome.tif")
    with tifffile.TiffFile("b.ome.tif") as file:
        pooled = stack.reshape(5, 2, 4, 2, 4, 3).max(axis=(3, 5)) * np.uint16(257)
        np.testing.assert_array_equal(file.asarray(), pooled, strict=True)
        assert "Patient" not in file.ome_metadata
        kept = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
    assert [kept[f"PhysicalSize{axis}"] for axis in ("X", "Y", "Z")] == [0.75, 1, 2]
    assert (kept["PhysicalSizeXUnit"], kept["Type"]) == ("\u00b5m", "uint16")
    assert [channel["Name"] for channel in kept["Channel"]] == ["DAPI", "GFP"]


def test_a_netpbm_file_holds_what_its_name_says(cnn):
    colour, grey = save("a.png", noise(4, 4, 3)), save("b.png", noise(4, 4))
    assert "only grey" in cnn("convolve", colour, "-k", "identity", "-o", "a.pgm").err
    np.testing.assert_array_equal(Image.open("a.pgm"), Image.open(colour).convert("L"))
    cnn("convolve", grey, "-k", "identity", "-o", "b.ppm")
    np.testing.assert_array_equal(Image.open("b.ppm"), Image.open(grey).convert("RGB"))


@pytest.mark.parametrize("kernel", ["log:3", "motion:21:30"])
def test_stretching_does_not_draw_rounding_noise(filtered, kernel):
    flat = save("a.png", np.full((300, 300), 77))
    assert np.ptp(filtered(flat, kernel, "--range", "stretch")) == 0


def test_stretching_draws_a_faint_signal_in_a_dim_picture(filtered):
    pixels = np.full((90, 90), 100)
    pixels[45, 45] += 1
    dim = save("a.png", pixels, np.uint16)
    assert filtered(dim, "gaussian:3", "--range", "stretch")[45, 45] == 65535


def test_pixels_are_clipped_but_arrays_are_signed(cnn, filtered):
    assert filtered(save("a.png", [[10, 200, 10]]), "-1 3 -1").ravel().tolist() == [0, 255, 0]
    cnn("convolve", "a.png", "-k", "-1 3 -1", "-o", "b.npy")
    assert np.load("b.npy").tolist() == [[-180, 580, -180]]


def test_a_flat_picture_is_rounded_not_truncated(filtered):
    bands = np.arange(256).repeat(3)[None].repeat(3, axis=0)
    assert filtered(save("a.png", bands), "box:3")[1, 1::3, 0].tolist() == list(range(256))


@pytest.mark.parametrize("kernel", ["sobel", "prewitt", "scharr"])
def test_all_four_sides_of_a_square_are_white(filtered, kernel):
    pixels = np.pad(np.full((6, 6), 255), 3)
    result = filtered(save("a.png", pixels), kernel)[..., 0]
    assert [result[3, 6], result[8, 6], result[6, 3], result[6, 8], result[6, 6]] == [255] * 4 + [0]
    assert filtered(save("a.png", pixels // 5), kernel)[3, 6] == 51


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["sobel-x"], [128, 178, 178, 98, 98, 128]),
        (["sobel-x", "--then", "identity"], [128, 178, 178, 98, 98, 128]),
        (["sobel-x", "--range", "clip"], [0, 255, 255, 0, 0, 0]),
        (["sobel-x", "--activation", "sigmoid"], [128, 255, 255, 0, 0, 128]),
        (["-1 1", "--range", "abs"], [0, 100, 0, 60, 0, 0]),
        (["-1 1", "--range", "stretch"], [96, 255, 96, 0, 96, 96]),
    ],
)
def test_ranges(filtered, arguments, expected):
    save("a.png", [[0, 0, 100, 100, 40, 40]])
    assert filtered("a.png", *arguments).ravel().tolist() == expected


def test_floats_are_stretched_on_request_and_kept_as_floats(cnn, filtered):
    save("a.tif", [[0.001, 0.002, 0.006]], np.float32)
    assert filtered("a.tif", "identity", "--range", "stretch").ravel().tolist() == [0, 51, 255]
    cnn("convolve", "a.tif", "-k", "-1000")
    np.testing.assert_allclose(tifffile.imread("a_custom.tif"), [[-1, -2, -6]], rtol=1e-6)


def test_four_channels_of_data_are_not_taken_for_alpha(cnn):
    np.save("a.npy", noise(4, 4, 4))
    assert "cannot hold 4 channels" in cnn("pool", "a.npy", "-o", "b.png").err


@pytest.mark.parametrize(
    ("kernel", "remedy"),
    [("1 1 1", "--normalize"), ("-1 1", "--range"), ("1/2 1/2", ""), ("edge", "")],
)
def test_much_clipping_by_a_users_kernel_gets_a_remedy(cnn, kernel, remedy):
    err = cnn("convolve", save("a.png", noise(9, 9)), "-k", kernel).err
    assert ("clipped" in err) == bool(remedy)
    assert remedy in err


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize(
    "arguments",
    [
        ["convolve", "-k", "sobel", "--then", "gaussian:1"],
        ["convolve", "-k", "edge", "--bias", 3, "--activation", "relu"],
        ["convolve", "-k", "random:3:2", "--activation", "sigmoid", "--bias", "1,2"],
        ["convolve", "-k", "identity"],
        *(["pool", "--mode", mode, "--ceil"] for mode in ("max", "min", "avg", "median")),
    ],
)
def test_gpu_gives_the_cpus_result(cnn, strict_cupy, arguments, channels):
    save("a.png", noise(9, 11, channels))
    assert cnn(*arguments, "a.png", "-o", "cpu.npy").status == 0
    assert not strict_cupy.calls
    assert cnn(*arguments, "a.png", "-o", "gpu.npy", "--gpu").status == 0
    assert strict_cupy.calls["get"]
    np.testing.assert_array_equal(np.load("gpu.npy"), np.load("cpu.npy"))


@pytest.mark.parametrize(
    "folder",
    [
        "avif",
        "bmp",
        "exif",
        "gif",
        "heic",
        "icc",
        "jpeg",
        "png",
        "pngsuite/valid",
        "pnm",
        "tiff",
        "webp",
    ],
)
def test_ordinary_files_pass_through_identity(cnn, public_data, folder):
    if folder == "heic":
        pytest.importorskip("pillow_heif")
    paths = [p for p in (public_data / "formats" / folder).iterdir() if p.stat().st_size < 600_000]
    assert paths
    for path in paths:
        assert cnn("convolve", path, "-k", "identity", "-o", "out.tif").status == 0, path
        before, after = read_frames(path, "in"), read_frames(Path("out.tif"), "out")
        assert (before.has_alpha, before.profile) == (after.has_alpha, after.profile), path
        for original, result in zip(before.frames, after.frames, strict=True):
            np.testing.assert_array_equal(result, original, err_msg=str(path), strict=True)
        if before.pixels.dtype == np.uint8 and folder != "heic" and "cmyk" not in path.name:
            theirs = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGBA"), int)
            ours = before.pixels[..., : before.pixels.shape[2] - before.has_alpha]
            assert abs(theirs[..., :3] - ours).mean() < 2, path
