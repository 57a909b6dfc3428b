"""A model knows near copies of its training pictures, even when the originals are gone."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cnn_cli.data.datasets import Dataset, Split, find_dataset
from cnn_cli.data.signatures import Signatures, signatures_of
from cnn_cli.models.file import load_model
from cnn_cli.models.model import check_model
from tests.data.look_alikes import COPIES, RESAVED, board, drawn, photo, stacked

QUICK = "--arch", "gap, dense", "--epochs", 1, "--augment", "none", "--threads", 1
PHOTOS = [photo(np.random.default_rng(seed), 64) for seed in range(24)]
SMALLER = [RESAVED["three quarters the size"](it, None) for it in PHOTOS]
LABELS = ("a", "b")


def save(folder, pictures):
    for index, picture in enumerate(pictures):
        Path(folder, LABELS[index % 2]).mkdir(parents=True, exist_ok=True)
        picture.save(Path(folder, LABELS[index % 2], f"{index}.jpg"))


def split_of(pictures, label=0):
    return Split.of_arrays(stacked(pictures, (64, 64)), np.full(len(pictures), label))


def data_of(train, validation=None):
    return Dataset("set", tuple("abcdefghi"), train, validation, None, 255, "resize")


@pytest.fixture
def model(cnn):
    save("photos", PHOTOS[:20])
    assert cnn("train", "photos", "--val", 0, *QUICK).status == 0
    save("small", SMALLER)
    return load_model("model.safetensors")


def test_eval_leaves_out_copies_or_warns_of_them(cnn, model):
    np.savez("small.npz", x_train=stacked(SMALLER, (48, 48)), y_train=LABELS * 12)
    assert cnn("export", "model.safetensors").status == 0
    for arguments in ["small"], ["small.npz"], ["small", "-m", "model.onnx"]:
        done = cnn("eval", *arguments, "--json")
        assert json.loads(done.out)["total"] == 4
        assert "Not scoring near copies of pictures that the model trained on: 20." in done.err
        done = cnn("eval", *arguments, "--json", "--split", "all")
        assert json.loads(done.out)["total"] == 24
        assert "which flatter the score: 20." in done.err


def test_fine_tuning_scores_no_copy_and_keeps_the_signatures(cnn, model):
    save("next/train", PHOTOS[22:])
    save("next/val", SMALLER[:22])
    done = cnn("train", "next", "--from", "model.safetensors", *QUICK[2:])
    assert "Not scoring 20 validation pictures that are near copies" in done.err
    assert len(load_model("model.safetensors").signatures) == 16 * 22
    with pytest.raises(ValueError, match="cut short"):
        check_model(replace(model, signatures=b"short"))


@pytest.mark.parametrize(
    "kind", ["half the size", "JPEG at quality 30", "turned by a right angle", "grey", "blurred"]
)
def test_only_copies_under_the_same_label_are_known(kind):
    recognise = Signatures(signatures_of(data_of(split_of(PHOTOS[:20])))).recognise
    copies = [COPIES[kind](it, None) for it in PHOTOS]
    assert recognise(split_of(copies), LABELS).tolist() == [True] * 20 + [False] * 4
    assert not recognise(split_of(copies, label=1), LABELS).any()


def test_resaved_digits_are_known_and_new_ones_are_not():
    digits = find_dataset("digits", print)
    recognise, some = Signatures(signatures_of(digits)).recognise, digits.train.subset(slice(100))
    assert not recognise(digits.test, digits.labels).any()
    for resave in RESAVED.values():
        copies = [resave(Image.fromarray(it[..., 0]), None) for it in some.images[some.rows]]
        split = Split.of_arrays(stacked(copies, (28, 28)), some.targets)
        assert recognise(split, digits.labels).sum() >= 95


def test_what_validated_is_never_taken_for_a_copy():
    boards = Split.of_arrays(*drawn(board, 120))
    train, held = boards.subset(slice(90)), boards.subset(slice(90, None))
    for data, is_taken in (data_of(train), True), (data_of(train, held), False):
        assert Signatures(signatures_of(data)).recognise(held, data.labels).any() == is_taken


def test_a_stored_signature_keeps_its_meaning(samples):
    stored = Signatures(bytes.fromhex("6a36462017ca30e5bbbdf53aa270c633"))
    assert stored.recognise(split_of([Image.open(samples / "chelsea.png")]), LABELS).all()


def test_blank_and_tiny_pictures_are_not_signed():
    blank, tiny = np.full((3, 9, 9, 3), 77, np.uint8), stacked(PHOTOS[:3], (7, 7))
    for images in blank, tiny:
        split = Split.of_arrays(images, np.zeros(3, int))
        assert signatures_of(data_of(split, split)) == b""
