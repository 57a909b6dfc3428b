"""A model knows its training pictures, however they are saved afterwards."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from cnn_cli.data.digests import file_digests, pixel_digest
from cnn_cli.models.file import load_model

QUICK = "--epochs", 1, "--augment", "none", "--threads", 1, "--json"
PIXELS = np.random.default_rng(0).integers(0, 256, (20, 64, 64, 3), np.uint8)
NAMES = [Path("photos", "ab"[index % 2], str(index)) for index in range(20)]
FORMAT_1 = Path(__file__).parents[1] / "stored" / "format-1"


def train_on(cnn, suffix, size):
    for name, pixels in zip(NAMES, PIXELS, strict=True):
        name.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(name.with_suffix(suffix))
    assert cnn("train", "photos", "--arch", "gap, dense", "--size", size, *QUICK).status == 0


def trained_on(cnn, data, *options):
    return json.loads(cnn("eval", data, "--split", "all", "--json", *options).out)["trained_on"]


def with_metadata(jpeg):
    exif = Image.Exif()
    exif[274] = 6
    segments = (b"\xff\xfe", b"a comment"), (b"\xff\xe1", exif.tobytes())
    added = b"".join(marker + (len(body) + 2).to_bytes(2) + body for marker, body in segments)
    return jpeg[:2] + added + jpeg[2:] + b"a trailer"


def test_new_metadata_makes_no_new_picture_at_any_size(cnn):
    train_on(cnn, ".jpg", 8)
    for path in Path("photos").glob("*/*"):
        path.write_bytes(with_metadata(path.read_bytes()))
    assert json.loads(cnn("eval", "photos", "--json").out)["total"] == 2
    shutil.copytree("photos", "both/train")
    shutil.copytree("photos", "both/val")
    done = cnn("train", "both", "--from", "model.safetensors", "--size", 40, *QUICK)
    assert "Not scoring 18 validation pictures" in done.err
    assert load_model("model.safetensors").seen_count == 20


@pytest.mark.parametrize(("suffix", "size"), [(".png", 8), (".jpg", 40)])
def test_the_same_pixels_are_known_in_any_container(cnn, suffix, size):
    train_on(cnn, suffix, size)
    pixels = np.array([Image.open(name.with_suffix(suffix)) for name in NAMES])
    forms = [np.copy, lambda it: it * np.uint16(257), lambda it: it / 255, np.float32]
    for index, (name, each) in enumerate(zip(NAMES, pixels, strict=True)):
        name.with_suffix(suffix).unlink()
        tifffile.imwrite(name.with_suffix(".tif"), forms[index % 4](each), photometric="rgb")
    assert json.loads(cnn("eval", "photos", "--json").out)["total"] == 2
    for form in forms:
        np.savez("data.npz", x_train=form(pixels), y_train=list("ab" * 10))
        assert trained_on(cnn, "data.npz") == 18


def test_a_model_tuned_from_format_1_keeps_its_memory(cnn):
    Path("old/across").mkdir(parents=True)
    shutil.copy(FORMAT_1 / "seen.png", "old/across")
    start = FORMAT_1 / "resize.safetensors"
    assert cnn("train", FORMAT_1 / "stripes.npz", "--from", start, *QUICK).status == 0
    assert trained_on(cnn, "old", "-m", start) == trained_on(cnn, "old") == 1


def test_only_the_same_picture_has_the_same_digest():
    grey = PIXELS[0, ..., :1]
    assert pixel_digest(grey) == pixel_digest(grey.repeat(3, axis=2))
    assert pixel_digest(grey // 128) == pixel_digest(grey // 128 * 255) == pixel_digest(grey > 127)
    other = grey.copy()
    other[5, 5] ^= 1
    distinct = grey, other, grey / 1e6, other / 1e6, grey + 0.25, grey * 0, grey * 0 + 1
    assert len(set(map(pixel_digest, distinct))) == len(distinct)
    jpeg = b"\xff\xd8\xff\xdb\0\3q\xff\xda\0\2scan\xff\xd9"
    changed = jpeg, with_metadata(jpeg), jpeg.replace(b"q", b"r"), jpeg.replace(b"scan", b"scam")
    assert len({file_digests(it)[0] for it in changed}) == 3
