import numpy as np
import pytest
from PIL import Image

from cnn_cli.data.datasets import Split, find_dataset
from cnn_cli.data.near_copies import near_copies
from cnn_cli.data.similarity import Likeness
from tests.data import look_alikes
from tests.data.look_alikes import COPIES, REFRAMED, RESAVED, drawn, moved, photo, stacked

SIZE = (64, 64)


@pytest.fixture(scope="module")
def photos(samples):
    rng = np.random.default_rng(0)
    real = [Image.open(samples / f"{name}.png") for name in ("camera", "chelsea", "coffee")]
    return [it.convert("RGB").reduce(3) for it in real] + [photo(rng) for _ in range(17)]


def split_of(images, labels=None):
    return Split.of_arrays(images, np.zeros(len(images), np.int32) if labels is None else labels)


def groups_of(*arrays):
    return near_copies([split_of(images) for images in arrays]).groups.tolist()


@pytest.mark.parametrize("kind", COPIES)
def test_each_copy_joins_its_photo_and_no_other(photos, kind):
    rng = np.random.default_rng(1)
    copies = [COPIES[kind](picture, rng) for picture in photos]
    groups = groups_of(stacked(photos, SIZE), stacked(copies, SIZE))
    assert groups[:20] == [*range(20)]
    missed = [group for index, group in enumerate(groups[20:]) if group != index]
    assert len(missed) <= 3 * ("cropped" in kind)
    assert min(missed, default=20) >= 20


@pytest.mark.parametrize("kind", REFRAMED)
def test_reframed_copies_join_their_photos_and_no_other(photos, kind):
    rng = np.random.default_rng(1)
    oblong = [picture.resize((120, 84)) for picture in photos]
    groups = groups_of(stacked(oblong + [REFRAMED[kind](it, rng) for it in oblong], (96, 96)))
    assert groups[:20] == [*range(20)]
    missed = [group for index, group in enumerate(groups[20:]) if group != index]
    assert len(missed) <= 2
    assert min(missed, default=20) >= 20


def test_a_large_class_is_searched_in_blocks_of_like_colour(photos, monkeypatch):
    monkeypatch.setattr("cnn_cli.data.reframing._BLOCK", 20)
    tints = np.array([[1, 0.8, 0.5], [0.5, 0.8, 1]] * 20)[:, None, None]
    both = stacked(photos + [REFRAMED["cropped by 8% all round"](it, None) for it in photos], SIZE)
    assert groups_of((both * tints).astype(np.uint8)) == [*range(20)] * 2


@pytest.mark.parametrize("kind", RESAVED)
def test_digits_join_their_resaved_copies(kind):
    train = find_dataset("digits", print).train
    threes = train.images[train.rows[train.targets == 3][:100]]
    copies = [RESAVED[kind](Image.fromarray(it[..., 0]), None) for it in threes]
    assert groups_of(threes, stacked(copies, (28, 28))) == [*range(100)] * 2


@pytest.mark.parametrize("turn", Image.Transpose)
def test_every_turn_is_found_at_an_oblong_size(photos, turn):
    both = stacked(photos + [picture.transpose(turn) for picture in photos], (75, 41))
    assert groups_of(both) == [*range(20)] * 2


@pytest.mark.parametrize("channels", [1, 2, 5])
def test_floats_of_any_range_and_any_channels(photos, channels):
    images = stacked(photos, SIZE)[..., np.arange(channels) % 3].astype(np.float32, "C")
    assert groups_of(images * 1e-6 - 1e-4, images * 300 + 4000) == [*range(20)] * 2


def test_a_pan_is_one_group_though_its_ends_differ(photos):
    scene = np.asarray(photo(np.random.default_rng(2), 200))
    frames = np.stack([scene[:64, left : left + 64] for left in range(130)])
    assert groups_of(stacked(photos, SIZE), frames) == [*range(20)] + [20] * 130


def test_a_few_long_bursts_are_a_group_each(photos):
    rng = np.random.default_rng(0)
    frames = [moved(picture, rng, 0.02) for _ in range(40) for picture in photos[3:7]]
    assert groups_of(stacked(frames, SIZE)) == [0, 1, 2, 3] * 40


@pytest.mark.parametrize("name", ["shape", "part", "close_part", "arrow", "stripes"])
def test_drawn_look_alikes_stay_apart(name):
    split = split_of(*drawn(getattr(look_alikes, name), 120))
    assert near_copies([split]).groups.tolist() == [*range(120)]


def test_boards_are_joined_only_if_the_stone_is_in_one_place():
    images, _ = drawn(look_alikes.board, 120)
    stones = images[:, 3::10, 3::10, 0].reshape(120, -1).argmin(axis=1)
    assert (stones[groups_of(images)] == stones).all()
    assert len(set(stones)) > 50


def test_a_mirrored_picture_is_a_copy_only_under_the_same_label():
    images, labels = drawn(look_alikes.arrow, 30)
    for other_labels, first in (labels, 0), (1 - labels, 30):
        mirrored = split_of(images[:, :, ::-1].copy(), other_labels)
        groups = near_copies([split_of(images, labels), mirrored]).groups
        assert groups[30:].tolist() == [*range(first, first + 30)]


def test_digits_stay_apart_but_join_their_dimmed_copies():
    digits = find_dataset("digits", print)
    images, labels = digits.train.images[digits.train.rows], digits.train.targets
    dimmed = split_of(np.rint(images[::40] * 0.8).astype(np.uint8), labels[::40])
    groups = near_copies([digits.train, digits.test, dimmed]).groups
    assert groups.tolist() == [*range(5000), *range(0, 4000, 40)]


def test_identical_and_blank_pictures_cost_no_comparisons(photos, monkeypatch):
    compared, compare = [], Likeness.compare
    monkeypatch.setattr(Likeness, "compare", lambda *it: compared.extend(it[1]) or compare(*it))
    images = stacked(photos, (32, 32))
    blurred = stacked([COPIES["sharpened"](it, None) for it in photos], (32, 32))
    blank = np.random.default_rng(0).integers(256, size=(2000, 1, 1, 3), dtype=np.uint8)
    groups = groups_of(images, blurred, images[[0] * 2000], np.tile(blank, (1, 32, 32, 1)))
    assert groups[:2040] == [*range(20)] * 2 + [0] * 2000
    assert min(groups[2040:]) == 2040
    assert len(compared) < 200


def test_only_the_split_s_rows_of_its_images_count(photos):
    images = stacked([*photos[:3], COPIES["blurred"](photos[2], None)], SIZE)
    assert near_copies([split_of(images).subset([3, 0, 2])]).groups.tolist() == [0, 1, 0]


def test_any_shape_and_count_is_taken():
    rng = np.random.default_rng(0)
    for _ in range(40):
        shape = rng.integers(1, (40, 50, 50, 5))
        images = rng.integers(rng.choice([1, 256]), size=shape, dtype=np.uint8)
        firsts = [next(i for i, it in enumerate(images) if (it == each).all()) for each in images]
        assert groups_of(images) == firsts
