from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import affine_transform

from cnn_cli.data.datasets import Dataset, Split
from cnn_cli.data.splitting import hold_out, measure
from cnn_cli.errors import CnnError
from cnn_cli.graph.tensors import Shape
from cnn_cli.nn.layers import build
from cnn_cli.nn.presets import resolve
from cnn_cli.training.augmentation.warps import Augmentation, draw_warps, parse_augmentation
from cnn_cli.training.recipes import Overrides, choose_layers, choose_recipe


def split_of(values, labels):
    images = np.array(values, np.uint8).reshape(-1, 1, 1, 1)
    return Split.of_arrays(images, np.array(labels, np.int32))


def numbered(labels, values=None, test=None):
    train = split_of(range(len(labels)) if values is None else values, labels)
    names = tuple(map(str, range(max(labels) + 1)))
    return Dataset("set", names, train, None, test, 255, "resize")


THOUSAND = numbered(np.arange(1000) % 7, np.zeros(1000))


def held_out(dataset, fraction, seed=0):
    told = []
    return hold_out(dataset, fraction, np.random.default_rng(seed), told.append), told


def test_validation_is_stratified_and_apart():
    whole = numbered(np.repeat(range(5), 10))
    split, told = held_out(whole, 0.2)
    assert np.bincount(split.validation.targets).tolist() == [2] * 5
    assert sorted([*split.train.rows, *split.validation.rows]) == [*range(50)]
    assert split.train.images is split.validation.images is whole.train.images
    assert not told


def test_every_class_keeps_a_picture_to_train_on():
    assert held_out(numbered([0, 1, 1, 2, 2, 2]), 0.9)[0].train.targets.tolist() == [0, 1, 2]
    with pytest.raises(CnnError, match="no training picture of '1'"):
        held_out(numbered([0, 0, 2, 2]), 0)


@pytest.mark.parametrize("seed", range(20))
def test_identical_pictures_never_straddle_the_split(seed):
    values = np.random.default_rng(seed).integers(0, 90, 150)
    labels = values % 3
    labels[:5] = 0
    split, _ = held_out(numbered(labels, values), 0.3, seed)
    assert set(values[split.train.rows]).isdisjoint(values[split.validation.rows])
    np.testing.assert_allclose(
        np.bincount(split.validation.targets), 0.3 * np.bincount(labels), atol=1.5
    )


def test_duplicates_are_reported_with_examples():
    data = numbered([0, 0, 1, 1], [10, 11, 12, 13], test=split_of([20, 12, 11], [0, 1, 1]))
    (across, contradicting) = (notice for notice in held_out(data, 0)[1])
    assert ": 2. test picture 2 is training picture 3; test picture 3 is training" in across
    assert ": 1. training picture 2 ('0') is test picture 3 ('1')." in contradicting


def test_only_the_training_rows_are_measured():
    data = numbered([0, 1, 0, 1], [51, 153, 255, 255])
    steps = measure(replace(data, train=data.train.subset([0, 1])), np.random.default_rng(0))
    assert (*steps.mean, *steps.std) == pytest.approx((0.4, 0.2))
    constant = measure(replace(data, train=data.train.subset([2, 3])), np.random.default_rng(0))
    assert (constant.mean, constant.std) == ((1,), (1,))


def warped(picture, limits, count):
    warps = draw_warps(limits, picture.shape, count, np.random.default_rng(0))
    return [affine_transform(picture, it.reshape(2, 3), order=1, mode="nearest") for it in warps]


def test_a_flip_mirrors_left_to_right_half_the_time():
    picture = np.arange(12.0).reshape(3, 4)
    results = warped(picture, Augmentation(flip=0.5), 400)
    mirrored = sum(np.array_equal(it, picture[:, ::-1]) for it in results)
    assert mirrored + sum(np.array_equal(it, picture) for it in results) == 400
    assert 160 < mirrored < 240


def test_shifts_are_whole_pixels_in_every_direction():
    picture = np.pad([[1.0]], 4)
    places = {tuple(*np.argwhere(it == 1)) for it in warped(picture, Augmentation(shift=2), 400)}
    assert places == {(row, column) for row in range(2, 7) for column in range(2, 7)}


def test_rotation_zoom_and_shear_keep_the_centre():
    picture = np.pad([[1.0]], ((3, 3), (5, 5)))
    for result in warped(picture, Augmentation(rotate=40, zoom=0.3, shear=0.3), 20):
        assert result[3, 5] == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(("shape", "flipped"), [((28, 28, 1), False), ((32, 32, 3), True)])
def test_small_grey_pictures_are_not_flipped(shape, flipped):
    network = build(resolve("auto", Shape(*shape)), Shape(*shape), 10)
    recipe = choose_recipe(Overrides(), network, THOUSAND, test_augmentation=False)
    assert bool(recipe.augmentation.flip) == flipped


def test_auto_fits_any_size():
    rng = np.random.default_rng(0)
    sizes = [(side, side) for side in range(1, 70)] + rng.integers(1, 600, (60, 2)).tolist()
    for size in sizes:
        for shape in (Shape(*size, 1), Shape(*size, 3)):
            for overrides in (Overrides(), Overrides(time=60)):
                network = build(choose_layers("auto", overrides, shape, 1000), shape, 7)
                assert network.output.shape == (1, 1, 7)
                recipe = choose_recipe(overrides, network, THOUSAND, test_augmentation=False)
                assert recipe.augmentation.shift <= min(size) / 6


def test_any_augment_text_is_refused_or_gives_finite_warps():
    rng = np.random.default_rng(0)
    pieces = [*Augmentation._fields, *":::,, -.019e", "auto", "none", "nan", "inf", "9" * 400]
    accepted = 0
    for _ in range(3000):
        try:
            limits = parse_augmentation("".join(rng.choice(pieces, rng.integers(1, 5))), (8, 8))
        except CnnError:
            continue
        if (warps := draw_warps(limits, (8, 8), 2, rng)) is not None:
            assert np.isfinite(warps).all()
            accepted += 1
    assert accepted > 100
