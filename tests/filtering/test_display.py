"""Which values are drawn black and white, and inputs whose axes could be mistaken."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image

import cnn_cli
from cnn_cli.errors import CnnError

RANDOM = np.random.default_rng(0)
SHARES = RANDOM.uniform(0.4, 0.6, (24, 24))
COLOURS = RANDOM.integers(0, 256, (8, 8, 3), np.uint8)


@pytest.fixture
def drawn(cnn):
    def draw(values, *arguments, name="a.tif"):
        if name.endswith("npy"):
            np.save(name, values)
        else:
            tifffile.imwrite(name, values, photometric="rgb" if values.ndim == 3 else None)
        outcome = cnn("convolve", name, "-o", "x.png", "--padding", "valid", "-k", *arguments)
        assert outcome.status == 0, outcome.err
        return np.asarray(Image.open("x.png")).astype(int)

    return draw


@pytest.mark.parametrize("name", ["a.tif", "a.npy"])
@pytest.mark.parametrize("white", [1, 255, 65535, 4096, 2**-20])
def test_greys_stay_greys(drawn, white, name):
    found = drawn(np.float32(SHARES * white), "identity", name=name)
    np.testing.assert_allclose(found, SHARES * 255, atol=0.501)


@pytest.mark.parametrize("values", [SHARES, SHARES * 255, SHARES * 4000, SHARES - 0.5, SHARES * 9])
@pytest.mark.parametrize("stray", [1.3, 1e6, -1e6, 1e300, np.nan, np.inf])
def test_one_pixel_does_not_change_the_rest(drawn, values, stray):
    spoilt = values.copy()
    spoilt[0, 0] = stray
    clean = drawn(values, "identity")
    assert np.ptp(clean) > 5
    np.testing.assert_array_equal(drawn(spoilt, "identity").ravel()[1:], clean.ravel()[1:])


@pytest.mark.parametrize("kernel", ["sharpen", "edge", "sobel", "sobel-x", "random:3"])
@pytest.mark.parametrize(("black", "white"), [(0, 1), (-1, 1), (1000, 3000)])
def test_values_in_any_range_are_drawn_as_their_picture_is(drawn, kernel, black, white):
    stated = ("--pixel-range", f"{black}-{white}") if black > 0 else ()
    found = drawn(COLOURS / 255 * (white - black) + black, kernel, *stated)
    np.testing.assert_allclose(found, drawn(COLOURS, kernel), atol=1)


def test_a_stated_range_serves_integers_floats_and_the_api(cnn):
    twelve_bits = np.uint16([[0, 819, 4095]])
    found = cnn_cli.pool(twelve_bits, size=1, depth=8, pixel_range=(0, 4095))
    assert found.tolist() == [[0, 51, 255]]
    np.save("a.npy", twelve_bits)
    cnn("pool", "a.npy", "--size", 1, "--pixel-range", "819-4095", "-o", "x.pfm")
    np.testing.assert_allclose(Image.open("x.pfm"), [[-0.25, 0, 1]])
    assert cnn("pool", "a.npy", "--pixel-range", "1-0").status == 2


def test_a_weighted_mean_of_channels_is_on_the_inputs_scale(drawn):
    expected = Image.fromarray(COLOURS).convert("L")
    np.testing.assert_allclose(drawn(COLOURS, "0.299|0.587|0.114"), expected, atol=1)
    np.testing.assert_allclose(drawn(COLOURS, "1|1|1"), COLOURS.mean(axis=2), atol=0.5)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["sobel-x"], [128, 255, 255, 0, 0]),
        (["sobel-x", "--activation", "relu"], [0, 255, 255, 0, 0]),
        (["sobel-x", "--activation", "relu", "--then", "identity"], [0, 255, 255, 0, 0]),
        (["sobel-x", "--activation", "tanh"], [128, 255, 255, 0, 0]),
        (["0 1 0", "--activation", "tanh"], [0, 0, 255, 255, 0]),
        (["0 1 0|0 0 0|0 0 0"], [0, 0, 255, 255, 0]),
        (["0 1 0|0 0 0|0 0 0", "--scale", "-1"], [128, 128, 0, 0, 128]),
    ],
)
def test_zero_is_black_unless_a_result_can_be_negative(drawn, arguments, expected):
    bar = np.tile(np.uint8([0, 0, 0, 255, 255, 0, 0]), (3, 1))
    np.testing.assert_allclose(drawn(bar, *arguments)[0], expected, atol=1)


def test_a_sheet_has_every_frame(cnn):
    tifffile.imwrite("a.tif", np.uint8([np.full((40, 40), level) for level in (10, 200)]))
    cnn("convolve", "a.tif", "-k", "identity", "-k", "blur", "--sheet", "-o", "b.tif")
    first, second = (page.asarray() for page in tifffile.TiffFile("b.tif").pages)
    assert (np.median(first), np.median(second)) == (10, 200)


def test_a_three_dimensional_kernel_on_a_stack_is_refused(cnn):
    tifffile.imwrite("a.tif", np.ones((5, 8, 8), np.uint16))
    np.save("k.npy", np.ones((3, 3, 3)))
    outcome = cnn("convolve", "a.tif", "-k", "k.npy")
    assert (outcome.status, "channels, not depth" in outcome.err) == (1, True)


@pytest.mark.parametrize(
    ("shape", "noted"),
    [
        ((5, 56, 56), "56x56x5"),
        ((64, 56, 56), "56x56x64"),
        ((3, 48, 64), "48x64x3"),
        ((56, 56, 5), None),
        ((7, 7, 512), None),
        ((48, 64, 100), None),
        ((2, 3, 3), None),
    ],
)
def test_channels_that_seem_to_come_first_are_noted(cnn, shape, noted):
    np.save("a.npy", np.zeros(shape, np.uint8))
    for outcome in (
        cnn("pool", "a.npy"),
        cnn("convolve", "a.npy", "-k", "box:7"),
        cnn("shape", "--input", "x".join(map(str, shape)), "--f", 1),
    ):
        assert f"is {noted} here" in outcome.err if noted else "PyTorch" not in outcome.err


@pytest.mark.parametrize("shape", [(2000, 2000), (10, 10, 100_000)])
def test_an_array_past_the_limit_is_refused_from_its_header(cnn, shape):
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), header)
    outcome = cnn("pool", "-", "--max-pixels", 1000, stdin=stream.getvalue())
    assert "the limit is 1,000" in outcome.err


@pytest.mark.parametrize(
    ("command", "keyword", "value"),
    [
        *(("convolve", "scale", it) for it in (np.nan, np.inf, "1/4", np.float32(2), "x")),
        *(("convolve", "border", it) for it in ("EDGE", "3", np.nan, "mirror")),
        *(("convolve", "bias", it) for it in (np.inf, "1", -2)),
        ("convolve", "activation", "RELU"),
        ("convolve", "range", "Stretch"),
        ("convolve", "seed", "3"),
        ("convolve", "stride", 0),
        ("convolve", "depth", "16"),
        ("pool", "depth", 12),
        ("pool", "mode", "AVG"),
        ("pool", "padding", "SAME"),
        ("pool", "max_pixels", 10),
        ("pool", "threads", "1"),
    ],
)
def test_a_keyword_does_what_its_flag_does(cnn, command, keyword, value):
    np.save("a.npy", COLOURS)
    keywords = {"kernel": "random:3", "padding": 1, "depth": 8} if command == "convolve" else {}
    keywords[keyword] = value
    flags = [f"--{name.replace('_', '-')}={it}" for name, it in keywords.items()]
    outcome = cnn(command, "a.npy", "-o", "b.npy", *flags)
    try:
        found = getattr(cnn_cli, command)(COLOURS, **keywords)
    except CnnError as error:
        found = error.message.rpartition(": ")[2][:20]
    if outcome.status:
        assert found in outcome.err
    else:
        np.testing.assert_array_equal(found, np.load("b.npy"))


def test_switches_and_sizes_may_be_numpys():
    plain = cnn_cli.convolve(COLOURS, "emboss", flip=True, stride=(1, 2))
    for flip in (1, np.True_):
        found = cnn_cli.convolve(COLOURS, "emboss", flip=flip, gray=0, stride=np.array([1, 2]))
        np.testing.assert_array_equal(found, plain)
    with pytest.raises(CnnError, match="flip"):
        cnn_cli.convolve(COLOURS, "emboss", flip="no")
    with pytest.raises(CnnError, match="does not go with"):
        cnn_cli.output_shape(8, size=3, ceil=True, transpose=True)


@pytest.mark.parametrize(
    "typed", ["1 2 3;4 5 6;7 8 9", "1 1 1;1 50 1;1 1 100", "0.01 0.02;0 -0.03"]
)
@pytest.mark.parametrize("weight", [1, 9])
def test_a_small_matrix_is_drawn_from_black_to_white(cnn, drawn, typed, weight):
    values = np.array([row.split() for row in typed.split(";")], float)
    expected = (values - values.min()) / np.ptp(values) * 255
    assert cnn("convolve", typed, "-k", weight, "-o", "t.png").status == 0
    np.testing.assert_allclose(Image.open("t.png"), expected, atol=0.501)
    np.testing.assert_allclose(drawn(values, weight, name="a.npy"), expected, atol=0.501)


@pytest.mark.parametrize(
    ("low", "high"), [(0, 2), (0, 4), (0, 9), (0, 17), (0, 50), (0, 9000), (280, 295), (1e5, 101e3)]
)
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_values_in_no_usual_range_are_visible(drawn, low, high, dtype):
    values = np.rint(np.linspace(low, high, 400)).astype(dtype).reshape(20, 20)
    found = drawn(values, "identity")
    assert np.ptp(found) >= 127
    assert np.corrcoef(found.ravel(), values.ravel())[0, 1] > 0.999


@pytest.mark.parametrize(("white", "share"), [(1, 0.02), (1, 0.5), (255, 0.5)])
def test_a_darker_frame_in_a_usual_range_is_drawn_darker(drawn, white, share):
    found = drawn(np.float32(SHARES * share * white), "identity")
    np.testing.assert_allclose(found, SHARES * share * 255, atol=0.501)
