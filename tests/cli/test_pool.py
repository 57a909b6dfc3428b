import numpy as np
import pytest
from PIL import Image

GRID = "1 3 2 1; 2 9 1 1; 1 3 2 3; 5 6 1 2"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([GRID], "9 2\n6 3"),
        ([GRID, "--mode", "avg"], "3.75 1.25\n3.75 2"),
        ([GRID, "--mode", "min", "--size", "4x2"], "1 1"),
        ([GRID, "--mode", "median", "--size", 3, "--stride", 1], "2 2\n2 2"),
        ([GRID, "--global"], "9"),
        (["-1 -2; -3 -4"], "-1"),
        (["-1 -2; -3 -4", "--padding", 1], "-1 -2\n-3 -4"),
        (["100 100 100;" * 3, "--mode", "avg", "--ceil"], "100 100\n100 100"),
    ],
)
def test_worked_examples(cnn, arguments, expected):
    assert cnn("pool", *arguments) == (0, f"{expected}\n".encode(), "")


def test_a_picture_gets_the_default_name(cnn):
    Image.fromarray(np.arange(24, dtype=np.uint8).reshape(4, 6)).save("a.png")
    assert "a_maxpool2.png" in cnn("pool", "a.png").err
    assert np.asarray(Image.open("a_maxpool2.png")).tolist() == [[7, 9, 11], [19, 21, 23]]


@pytest.mark.parametrize(
    ("mode", "alpha"), [("max", 255), ("min", 255), ("avg", 64), ("median", 0)]
)
def test_transparent_pixels_do_not_count(cnn, mode, alpha):
    pixels = np.full((2, 2, 4), (0, 255, 0, 0), np.uint8)
    pixels[1, 0] = 200, 10, 10, 255
    Image.fromarray(pixels).save("a.png")
    cnn("pool", "a.png", "--mode", mode, "-o", "b.png")
    assert Image.open("b.png").getpixel((0, 0)) == (200, 10, 10, alpha)


def test_explain_leaves_padding_out_of_each_window(cnn):
    err = cnn("pool", "1 2 3; 4 5 6", "--mode", "avg", "--ceil", "--explain").err
    assert "  1 2 3 .\n" in err
    assert "[0,1] avg(3, 6) = 4.5\n" in err


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        (["--size", 5], 1, "larger than its 4x4"),
        (["--padding", 2], 1, "Make the padding smaller"),
        (["--mode", "mx"], 2, "'max'"),
        (["--global", "--size", 2], 2, "--global takes no"),
    ],
)
def test_bad_options_get_one_line(cnn, options, status, words):
    outcome = cnn("pool", GRID, *options)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (status, "", 1)
    assert words in outcome.err


def test_a_tall_window_that_does_not_fit_is_named_whole(cnn):
    assert (
        "a 99x99 window is larger than its 2x2 input" in cnn("pool", "1 2; 3 4", "--size", 99).err
    )


def test_an_empty_name_is_wrong_usage(cnn):
    outcome = cnn("pool", "")
    assert (outcome.status, "name is empty" in outcome.err) == (2, True)
