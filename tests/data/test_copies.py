"""What the automatic split and the reports make of near copies."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from cnn_cli.data.datasets import Dataset, Split
from cnn_cli.data.near_copies import Copies, exact_copies
from cnn_cli.data.splitting import hold_out
from tests.data import look_alikes
from tests.data.look_alikes import COPIES, drawn, moved, photo, stacked


def data_of(images, labels):
    names = tuple(map(str, range(max(labels) + 1)))
    train = Split.of_arrays(images, np.array(labels, np.int32))
    return Dataset("set", names, train, None, None, 255, "resize")


def numbered(values, labels):
    return data_of(np.array(values, np.float32).reshape(-1, 1, 1, 1), labels)


def held_out(dataset, fraction=None, seed=0, **options):
    told = []
    result = hold_out(dataset, fraction, np.random.default_rng(seed), told.append, **options)
    return result, list(told)


def given(scenes, is_rich=True):
    """A finder for which pictures of one scene are near copies."""
    _, firsts, inverse = np.unique(scenes, return_index=True, return_inverse=True)
    return lambda splits: Copies(firsts[inverse], np.full(len(scenes), is_rich))


def trained_on(digests):
    return SimpleNamespace(has_seen=lambda asked: np.isin(asked, digests), signatures=b"")


@pytest.fixture(scope="module")
def bursts():
    """Twelve scenes of two classes, five frames of each."""
    rng = np.random.default_rng(0)
    scenes = [photo(rng, 64) for _ in range(12)]
    frames = [moved(scene, rng, 0.02) for scene in scenes for _ in range(5)]
    return data_of(stacked(frames, (48, 48)), np.arange(60) // 30)


@pytest.mark.parametrize("seed", range(3))
def test_a_burst_stays_on_one_side(bursts, seed):
    split, told = held_out(bursts, seed=seed)
    assert set(split.train.rows // 5).isdisjoint(split.validation.rows // 5)
    assert (np.bincount(split.validation.targets).tolist(), told) == ([5, 5], [])


def test_no_copy_of_what_the_first_model_saw_is_set_aside(bursts):
    start = trained_on(bursts.train.digests[[0, 5, 10, 15, 30, 35, 40, 45]])
    for seed in range(3):
        scenes = set(held_out(bursts, seed=seed, start=start)[0].validation.rows // 5)
        assert len(scenes & {4, 5}) == len(scenes & {10, 11}) == len(scenes) / 2 == 1


def test_no_copy_of_what_the_first_model_saw_is_scored_in_a_given_split(bursts):
    whole = bursts.train
    data = replace(bursts, train=whole.subset([0, 30]), validation=whole.subset([1, 2, 5, 31]))
    split, told = held_out(data, start=trained_on(whole.digests[:1]))
    assert split.validation.rows.tolist() == [5, 31]
    assert "Not scoring 2 validation pictures that are near copies" in told[-1]


def test_near_copies_across_given_splits_are_reported_apart_from_exact_ones(bursts):
    rows = bursts.train.subset
    data = replace(
        bursts, train=rows([0, 5, 30]), validation=rows([10, 6, 30]), test=rows([11, 35])
    )
    split, told = held_out(data)
    assert (len(split.validation), len(split.test)) == (3, 2)
    assert [text.replace(", which flatters the score", "") for text in told] == [
        "Validation pictures that are also training pictures: 1. "
        "validation picture 3 is training picture 3.",
        "Validation pictures that are near copies of training pictures: 1. "
        "validation picture 2 is like training picture 2.",
        "Test pictures that are near copies of validation pictures: 1. "
        "test picture 1 is like validation picture 1.",
    ]


def test_photos_labelled_by_their_sharpness_stay_together_and_fill_each_class():
    rng = np.random.default_rng(0)
    photos = [photo(rng, 48) for _ in range(20)]
    blurred = [COPIES["blurred"](it, rng) for it in photos]
    split, _ = held_out(data_of(stacked(photos + blurred, (48, 48)), np.arange(40) // 20))
    sharp, soft = split.validation.rows.reshape(2, 2)
    assert (soft == sharp + 20).all()


@pytest.mark.parametrize("draw", [look_alikes.arrow, look_alikes.board, look_alikes.shape])
def test_look_alikes_get_a_full_validation_split(draw):
    split, told = held_out(data_of(*drawn(draw, 180)), 0.2)
    assert (len(split.validation), told) == (36, [])


@pytest.mark.parametrize("seed", range(30))
def test_groups_of_any_sizes_and_labels_stay_whole_and_leave_each_class_most(seed):
    rng = np.random.default_rng(seed)
    scenes = np.repeat(range(24), rng.integers(1, rng.choice([3, 30]), 24))
    labels = np.where(rng.random(len(scenes)) < 0.02, 0, scenes % 3)
    split, _ = held_out(numbered(range(len(scenes)), labels), find_copies=given(scenes))
    assert set(scenes[split.train.rows]).isdisjoint(scenes[split.validation.rows])
    shares = np.bincount(split.validation.targets, minlength=3) / np.bincount(labels)
    assert shares.min() > 0
    assert shares.max() <= 0.5


@pytest.mark.parametrize(
    ("whole_classes", "is_rich", "held"),
    [(1, True, [0, 2, 2]), (1, False, [2, 2, 2]), (3, True, [2, 2, 2])],
)
def test_a_class_that_is_one_group_is_split_only_if_that_is_its_look(whole_classes, is_rich, held):
    labels = np.arange(60) // 20
    scenes = np.where(labels < whole_classes, labels, 100 + np.arange(60))
    split, told = held_out(numbered(range(60), labels), find_copies=given(scenes, is_rich))
    assert np.bincount(split.validation.targets).tolist() == held
    assert ["look the same" in text for text in told] == [True] * (held[0] > 0)


@pytest.mark.parametrize("seed", range(20))
def test_exact_copies_alone_give_the_split_that_old_checkpoints_need(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(rng.choice([12, 90, 9999]), size=150)
    labels = np.where(rng.random(150) < 0.03, 0, values % 3)
    wanted, expected = (np.bincount(labels) * 0.1 + 0.5).astype(int), []
    for index in np.random.default_rng(seed).permutation(150):
        same = np.flatnonzero(values == values[index])
        if index == same[0] and len(set(labels[same])) == 1 and len(same) <= wanted[labels[index]]:
            wanted[labels[index]] -= len(same)
            expected += same.tolist()
    split, _ = held_out(numbered(values, labels), seed=seed, find_copies=exact_copies)
    assert (split.validation.rows.tolist() if split.validation else []) == sorted(expected)
