import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps
from scipy.ndimage import center_of_mass

from cnn_cli.data.datasets import find_dataset
from cnn_cli.data.preprocessing.framing import fit_picture, prepare_array, read_input, to_unit
from cnn_cli.errors import CnnError
from cnn_cli.graph.ops.linear import Dense
from cnn_cli.graph.tensors import Shape
from cnn_cli.io.images.formats import Picture, read_picture
from cnn_cli.io.units import Units
from cnn_cli.models.model import Model, Preprocessing
from cnn_cli.nn.layers import build
from cnn_cli.tasks.task import Classification
from tests.data.simulated_digits import SCENES, enlarged, photograph

COLOUR = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
UNIT = COLOUR / np.float32(255)


def prepare_picture(picture, model):
    steps = model.preprocessing
    return to_unit(fit_picture(picture, model.network.input.shape, steps.framing, steps.units))


def model(*shape, scale=255.0, framing="resize"):
    steps = Preprocessing((0.0,) * shape[2], (1.0,) * shape[2], scale, framing)
    return Model(
        build([Dense()], Shape(*shape), 2), {}, Classification(("a", "b")), steps, "nothing"
    )


DIGITS = model(28, 28, 1, framing="digit")


@pytest.fixture(scope="module")
def digits():
    return find_dataset("digits", print).train.images[::20]


def framed(image):
    pixels = np.atleast_3d(image)
    return prepare_picture(Picture([pixels], has_alpha=image.mode == "RGBA"), DIGITS)


def likeness(a, b):
    """The correlation of two framed digits, allowing for a pixel of rounding in their centres."""
    shifts = [(down, across) for down in (-1, 0, 1) for across in (-1, 0, 1)]
    return max(np.corrcoef(np.roll(a, s, (0, 1)).ravel(), b.ravel())[0, 1] for s in shifts)


def seven(size=200, ground="white", pen="black", width=16, mode="RGB", extent=None):
    image = Image.new(mode, extent or (size, size), ground)
    points = np.array([0.3, 0.2, 0.7, 0.2, 0.45, 0.8]) * size
    ImageDraw.Draw(image).line(points.tolist(), pen, width, joint="curve")
    return image


@pytest.mark.parametrize("stored", [COLOUR, COLOUR * np.uint16(257), UNIT, COLOUR * 1.0])
def test_a_picture_of_the_training_size_is_what_training_saw(stored):
    prepared = prepare_picture(Picture([stored]), model(5, 7, 3))
    np.testing.assert_array_equal(prepared, UNIT, strict=True)


def test_resizing_crops_nothing():
    picture = np.zeros((10, 1000, 1), np.uint8)
    picture[:, [0, -1]] = 255
    prepared = prepare_picture(Picture([picture]), model(4, 4, 1))
    assert (prepared[..., 0] > 0).tolist() == [[True, False, False, True]] * 4


def saved(image, kind="PNG", **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


@pytest.mark.parametrize("size", [(451, 300), (300, 451), (224, 224), (100, 61), (999, 240)])
def test_cropping_is_scaling_the_shorter_side_then_cutting_out_the_middle(samples, size):
    image = Image.open(samples / "chelsea.png").convert("RGB").resize(size)
    scaled = image.resize([235 * side // min(size) for side in size], Image.Resampling.BICUBIC)
    left, top = (round((side - 224) / 2) for side in scaled.size)
    expected = np.asarray(scaled.crop((left, top, left + 224, top + 224)))
    pixels = read_input(saved(image), "cat", Shape(224, 224, 3), "crop", Units())
    assert pixels.dtype == np.uint8
    np.testing.assert_allclose(pixels.astype(int), expected, atol=2)


def test_a_large_jpeg_that_is_decoded_small_is_upright_and_like_the_whole(samples):
    exif = Image.Exif()
    exif[274] = 6
    data = saved(Image.open(samples / "chelsea.png").resize((2000, 1200)), "JPEG", exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    expected = np.asarray(expected.resize((48, 64), Image.Resampling.BILINEAR))
    pixels = read_input(data, "cat", Shape(64, 48, 3), "resize", Units())
    assert np.abs(pixels.astype(int) - expected).mean() < 1


def test_channels_follow_the_model():
    grey = np.atleast_3d(Image.fromarray(COLOUR).convert("L"))
    as_grey = prepare_picture(Picture([COLOUR]), model(5, 7, 1))
    np.testing.assert_allclose(as_grey * 255, grey, atol=0.51)
    as_colour = prepare_picture(Picture([grey]), model(5, 7, 4))
    np.testing.assert_allclose(as_colour * 255, np.dstack([grey] * 3 + [grey * 0 + 255]), atol=1e-4)
    with pytest.raises(CnnError, match="takes 13 channels"):
        prepare_picture(Picture([COLOUR]), model(5, 7, 13))


def test_transparency_shows_white():
    pixels = np.array([[[255, 0, 0, 255], [0, 255, 0, 0]]], np.uint8)
    prepared = prepare_picture(Picture([pixels], has_alpha=True), model(1, 2, 3))
    assert prepared.tolist() == [[[1, 0, 0], [1, 1, 1]]]


@pytest.mark.parametrize(
    ("array", "scale"),
    [
        (COLOUR.astype(np.int64), 255),
        (COLOUR.transpose(2, 0, 1), 255),
        (COLOUR * 257.0, 65535),
        (UNIT, 1),
        (UNIT, 255),
        (COLOUR, 1),
    ],
)
def test_arrays_reach_the_unit_range(array, scale):
    np.testing.assert_allclose(prepare_array(array, model(5, 7, 3, scale=scale)), UNIT, atol=1e-6)


def test_unusable_arrays_are_refused():
    with pytest.raises(CnnError, match="NaN"):
        prepare_array(UNIT * np.nan, model(5, 7, 3))
    with pytest.raises(CnnError, match="it is 9x28x28, and the model takes one 28x28x1"):
        prepare_array(np.ones((9, 28, 28)), DIGITS)


def test_mnist_digits_are_left_alone_in_either_polarity(digits):
    for digit in digits:
        np.testing.assert_array_equal(prepare_array(digit, DIGITS), digit / np.float32(255))
        np.testing.assert_allclose(prepare_array(255 - digit, DIGITS), digit / 255, atol=1e-6)


@pytest.mark.parametrize("scene", SCENES)
def test_a_simulated_digit_comes_back_like_its_original(digits, scene):
    rng = np.random.default_rng(7)
    scores = []
    for digit in digits[::10, ..., 0]:
        file = SCENES[scene](enlarged(digit, int(rng.integers(40, 100)), rng), rng)
        scores.append(likeness(prepare_picture(read_picture(file, scene), DIGITS), digit))
    assert np.percentile(scores, 10) > 0.8


@pytest.mark.parametrize(
    "image",
    [
        seven(ground="black", pen="white"),
        seven(ground=(200, 0, 0), pen=(0, 102, 0)),
        seven(pen="yellow"),
        seven(ground=(0, 0, 0, 0), mode="RGBA"),
        seven(ground=(0, 0, 0, 0), pen="white", mode="RGBA"),
        seven(ground=255, pen=0, size=1500, width=1, mode="L"),
        seven(ground=255, pen=0, size=50, width=3, mode="L", extent=(1600, 1200)),
        seven(width=36),
        seven().crop((56, 32, 148, 164)),
        ImageOps.expand(seven(), 3, "black"),
        ImageOps.expand(seven(mode="RGBA"), 30, (0, 0, 0, 0)),
        ImageOps.expand(seven(), 120, "brown").rotate(4, fillcolor="brown"),
    ],
)
def test_any_seven_is_framed_like_the_plain_one(image):
    digit = framed(image)
    assert likeness(digit, framed(seven())) > 0.8
    assert np.ptp(np.nonzero(digit)[0]) == 19
    np.testing.assert_allclose(center_of_mass(digit)[:2], 14, atol=0.51)


def test_a_loose_stroke_stays_and_a_speck_goes():
    crossed = seven()
    ImageDraw.Draw(crossed).line([120, 150, 160, 150], "black", 16)
    assert framed(crossed).sum() > 1.1 * framed(seven()).sum()
    specked = seven()
    ImageDraw.Draw(specked).ellipse([10, 180, 16, 186], "black")
    np.testing.assert_array_equal(framed(specked), framed(seven()))


def test_blank_pictures_are_refused():
    rng = np.random.default_rng(8)
    card = ImageOps.expand(Image.new("L", (60, 60), 255), 20)
    for image in Image.new("L", (28, 28)), Image.new("RGBA", (9, 9)), Image.new("L", (1, 1)), card:
        with pytest.raises(CnnError, match="no digit"):
            framed(image)
    for _ in range(5):
        paper = read_picture(photograph(np.zeros((120, 120), np.float32), rng), "paper")
        with pytest.raises(CnnError, match="no digit"):
            prepare_picture(paper, DIGITS)
