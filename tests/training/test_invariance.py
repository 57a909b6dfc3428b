"""`--augment auto` keeps only the changes that keep the labels."""

import numpy as np
import pytest
from scipy import ndimage

from cnn_cli.data.datasets import DIGITS, Dataset, Split
from cnn_cli.graph.tensors import Shape
from cnn_cli.nn.grammar import parse
from cnn_cli.nn.layers import build
from cnn_cli.training.augmentation.descriptors import separations, thumbnails, warp
from cnn_cli.training.augmentation.invariance import Doubt, explain
from cnn_cli.training.augmentation.warps import Augmentation, draw_warps
from cnn_cli.training.recipes import Overrides, choose_recipe
from tests.training.geometric import (
    ARROW,
    HAND,
    LETTER_B,
    SYMMETRIC,
    changed,
    dots,
    drawn,
    polygon,
)

ARROWS = [ARROW, changed(ARROW, -1)]
GREY = {"side": 28, "channels": 1}
FOR_DIGITS = "shift:2,rotate:12,zoom:0.12,shear:0.15"


def recipe_for(images, labels, augment="auto", **options):
    network = build(parse("dense"), Shape(*images.shape[1:]), int(labels.max()) + 1)
    train = Split.of_arrays(images, labels.astype(np.int32))
    dataset = Dataset("set", (), train, None, None, 255, "resize")
    return choose_recipe(Overrides(augment=augment), network, dataset, **options)


def digits(count, seed=0):
    with np.load(DIGITS) as stored:
        images, labels = stored["x_train"], stored["y_train"]
    picks = np.random.default_rng(seed).permutation(len(labels))[:count]
    return images[picks].reshape(-1, 28, 28, 1), labels[picks]


@pytest.mark.parametrize(
    ("figures", "options"),
    [
        (ARROWS, {"clutter": 6, "noise": 30}),
        (ARROWS + SYMMETRIC, {"clutter": 4}),
        (ARROWS, {"side": 100, "size": 0.15}),
        ([HAND, changed(HAND, -1), *SYMMETRIC[:2]], {"clutter": 3}),
        ([changed(LETTER_B, across, down) for across in (1, -1) for down in (1, -1)], {}),
    ],
)
def test_mirror_images_are_shifted_but_not_flipped(figures, options):
    recipe = recipe_for(*drawn(figures, 20 * len(figures), **options))
    assert not recipe.augmentation.flip
    assert recipe.augmentation.shift
    assert recipe.doubts[0] in (Doubt("flip", (0, 1)), Doubt("flip", (0, 2)), Doubt("flip", (1, 3)))


@pytest.mark.parametrize("channels", [1, 3, 48])
@pytest.mark.parametrize(
    "label_of",
    [lambda row, column: 9 * row + column, lambda row, _: row, lambda row, column: row > 4],
)
def test_positions_are_not_augmented(label_of, channels):
    recipe = recipe_for(*dots(label_of, 243, side=9, channels=channels, others=0.2))
    assert str(recipe.augmentation) == "none"


@pytest.mark.parametrize(
    "figures",
    [
        [changed(polygon(24), it, it) for it in (0.8, 0.9, 1, 1.1)],
        [changed([[(0, -1.3), (0, 1.3)]], degrees=it) for it in (-5, 0, 5)],
    ],
)
def test_sizes_and_angles_are_only_shifted(figures):
    assert str(recipe_for(*drawn(figures, 300, **GREY)).augmentation) == "shift:2"


def test_symmetric_figures_are_flipped():
    recipe = recipe_for(*drawn(SYMMETRIC, 160, clutter=2))
    assert (recipe.augmentation.flip, recipe.augmentation.shift) == (0.5, 2)


@pytest.mark.parametrize("count", [100, 300, 2000])
def test_digits_keep_every_change(count):
    for seed in range(3):
        assert str(recipe_for(*digits(count, seed)).augmentation) == FOR_DIGITS


def test_near_copies_do_not_pass_for_a_position():
    images, labels = (np.repeat(it, 5, axis=0) for it in digits(80))
    noise = np.random.default_rng(0).normal(0, 3, images.shape).astype(np.float32)
    assert str(recipe_for(images + noise, labels).augmentation) == FOR_DIGITS


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (1, 70, 2), (2, 2, 3), (3, 3, 1), (50, 3, 5), (97, 130, 4)]
)
@pytest.mark.parametrize("classes", [2, 40])
@pytest.mark.parametrize("brightest", [0, 1, 1e30])
def test_pictures_that_show_nothing_are_not_augmented(shape, classes, brightest):
    images = np.random.default_rng(0).random((40, *shape), np.float32) * np.float32(brightest)
    with np.errstate(all="raise", under="ignore"):
        assert str(recipe_for(images, np.arange(40) % classes).augmentation) == "none"


def test_a_list_and_an_old_checkpoint_are_not_second_guessed():
    arrows = drawn(ARROWS, 40)
    assert recipe_for(*arrows, augment="flip").augmentation == Augmentation(flip=0.5)
    untested = recipe_for(*arrows, test_augmentation=False)
    assert str(untested.augmentation) == "flip:0.5,shift:2,zoom:0.1"


def test_each_reason_gets_one_line():
    doubts = Doubt("flip", (0, 2)), Doubt("shift", None), Doubt("zoom", None)
    first, second = explain(doubts, "bpd")
    assert first == "Not augmenting with flip: 'b' would look like 'd'."
    assert second.startswith("Not augmenting with shift, zoom: these pictures cannot show")


def test_separation_is_in_standard_deviations():
    labels = np.arange(6000) % 3
    features = np.random.default_rng(0).normal(size=(6000, 30)).astype(np.float32)
    features[labels == 2, 0] += 2
    expected = [[0, 0, 2], [0, 0, 2], [2, 2, 0]]
    np.testing.assert_allclose(separations(features, labels), expected, atol=0.1)


def test_thumbnails_are_warped_as_by_scipy():
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(4, 60, 100, 3), dtype=np.uint8)
    small = thumbnails(images, np.arange(4))
    sums = images[:, :, :99].reshape(4, 30, 2, 33, 3, 3).sum(axis=(2, 4))
    np.testing.assert_array_equal(small, sums.transpose(3, 1, 2, 0))
    warps = draw_warps(Augmentation(0.5, 3, 30, 0.2, 0.2), (30, 33), 4, rng)
    for index, matrix in enumerate(warps.reshape(4, 2, 3)):
        expected = ndimage.affine_transform(small[1, ..., index], matrix, order=0, mode="nearest")
        assert np.mean(warp(small, warps)[1, ..., index] == expected) > 0.99


def test_arrows_are_learnt_with_default_augmentation(cnn, tmp_path):
    images, labels = drawn(ARROWS, 300, side=16, wander=0.05)
    np.savez(tmp_path / "arrows.npz", x_train=images, y_train=np.array(["right", "left"])[labels])
    outcome = cnn("train", tmp_path / "arrows.npz", "--arch", "conv(8,5), relu, dense")
    assert "Not augmenting with flip" in outcome.err
    assert "'left' would look like 'right'" in outcome.err
    assert "100.00%" in outcome.out
