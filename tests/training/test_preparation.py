import numpy as np
import pytest
from scipy.ndimage import affine_transform

from cnn_cli.formats.datasets import Dataset, Split
from cnn_cli.nn.network import Network
from cnn_cli.nn.ops import Shape
from cnn_cli.nn.presets import resolve
from cnn_cli.training.augment import Augmentation, draw_warps
from cnn_cli.training.data import hold_out
from cnn_cli.training.recipes import Request, choose_layers, choose_recipe


def numbered(labels):
    images = np.arange(len(labels), dtype=np.uint8).reshape(-1, 1, 1, 1)
    names = tuple(map(str, range(max(labels) + 1)))
    return Dataset(
        "set", names, Split.of_arrays(images, np.array(labels, np.int32)), None, None, 255, "resize"
    )


def test_validation_is_stratified_and_apart():
    split = hold_out(numbered(np.repeat(range(5), 10)), 0.2, np.random.default_rng(0))
    assert np.bincount(split.validation.labels).tolist() == [2] * 5
    assert sorted([*split.train.images.ravel(), *split.validation.images.ravel()]) == [*range(50)]


def test_every_class_keeps_a_picture_to_train_on():
    split = hold_out(numbered([0, 1, 1, 2, 2, 2]), 0.9, np.random.default_rng(0))
    assert split.train.labels.tolist() == [0, 1, 2]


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
    network = Network(resolve("auto", Shape(*shape)), Shape(*shape), 10)
    assert bool(choose_recipe(Request(), network, 1000).augmentation.flip) == flipped


def test_auto_fits_any_size():
    rng = np.random.default_rng(0)
    sizes = [(side, side) for side in range(1, 70)] + rng.integers(1, 600, (60, 2)).tolist()
    for size in sizes:
        for shape in (Shape(*size, 1), Shape(*size, 3)):
            for request in (Request(), Request(seconds=60)):
                network = Network(choose_layers(request, shape, 1000), shape, 7)
                assert network.output.shape == (1, 1, 7)
                assert choose_recipe(request, network, 1000).augmentation.shift <= min(size) / 6
