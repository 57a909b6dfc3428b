"""eval does not take near copies of trained pictures for unseen ones."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cnn_cli.data.digests import file_digests
from cnn_cli.models.file import load_model
from tests.data.look_alikes import COPIES, photo, stacked

QUICK = "--arch", "gap, dense", "--epochs", 1, "--augment", "none", "--threads", 1
PHOTOS = [photo(np.random.default_rng(seed), 64) for seed in range(20)]
LABELS = list("ab" * 10)


def scored(cnn, *arguments):
    outcome = cnn("eval", *arguments, "--json")
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)["total"], outcome.err


@pytest.fixture
def trained(cnn):
    """The 18 files that the model trained on, of 20."""
    for index, pixels in enumerate(stacked(PHOTOS, (64, 64))):
        Path("photos", LABELS[index]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"photos/{LABELS[index]}/{index}.png")
    assert cnn("train", "photos", *QUICK).status == 0
    model, files = load_model("model.safetensors"), sorted(Path("photos").glob("*/*"))
    seen = model.has_seen(np.array([file_digests(it.read_bytes()) for it in files], np.uint64))
    return [file for file, is_seen in zip(files, seen, strict=True) if is_seen]


@pytest.mark.parametrize("saved_again", [False, True])
def test_filtered_files_beside_their_originals_are_left_out(cnn, trained, saved_again):
    assert scored(cnn, "photos")[0] == 2
    assert cnn("convolve", *Path("photos").glob("*/*"), "-k", "sharpen").status == 0
    for file in trained * saved_again:
        Image.open(file).save(file, compress_level=0)
    total, err = scored(cnn, "photos")
    assert total == 4
    assert "near copies of pictures that the model trained on: 18." in err
    assert scored(cnn, "photos", "--split", "all")[0] == 40


def test_with_only_copies_left_it_says_so(cnn, trained):
    for file in set(Path("photos").glob("*/*")).difference(trained):
        file.unlink()
    cnn("convolve", *trained, "-k", "sharpen")
    status, _, err = cnn("eval", "photos")
    assert (status, "or on near copies of them" in err) == (1, True)


def test_data_with_no_trained_picture_is_not_searched(cnn, trained, monkeypatch):
    for file in trained:
        file.unlink()
    monkeypatch.delattr("cnn_cli.inference.evaluate._copied_files")
    assert scored(cnn, "photos")[0] == 2


def test_copies_in_an_array_are_left_out(cnn):
    np.savez("data.npz", x_train=stacked(PHOTOS, (64, 64)), y_train=LABELS)
    assert cnn("train", "data.npz", *QUICK).status == 0
    blurred = [COPIES["blurred"](it, np.random.default_rng(0)) for it in PHOTOS]
    np.savez("data.npz", x_train=stacked(PHOTOS + blurred, (64, 64)), y_train=LABELS * 2)
    assert scored(cnn, "data.npz")[0] == 4
