"""The same values give the same answer, in any container and through any command."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import cnn_cli
from cnn_cli.models.file import load_model

QUICK = "--arch", "gap, dense", "--epochs", 30, "--augment", "none", "--threads", 1, "--lr", 0.3


def scenes(seed, count=40):
    """In 0-1. Brightness alone tells the classes apart, so any rescaling changes the answer."""
    labels = np.arange(count) % 2
    noise = np.random.default_rng(seed).uniform(0.5, 1, (count, 8, 8))
    return noise * np.where(labels, 1, 0.2)[:, None, None], np.array(["dim", "lit"])[labels]


def save(name, x, y):
    """As an archive, a table, and a folder each of arrays and of TIFFs."""
    np.savez(f"{name}.npz", x_train=x, y_train=y)
    rows = [",".join([label, *map(str, it.ravel())]) for it, label in zip(x, y, strict=True)]
    Path(f"{name}.csv").write_text("\n".join(rows))
    for index, (pixels, label) in enumerate(zip(x, y, strict=True)):
        Path(name, label).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(Path(name, label, f"{index}.tif"), pixels)
        np.save(f"{name}-{index}.npy", pixels)


def ran(cnn, *arguments):
    done = cnn(*arguments, "--json")
    assert done.status == 0, done.err
    return [json.loads(line) for line in done.out.splitlines()]


def chance_of_lit(cnn, *arguments):
    records = ran(cnn, "predict", *arguments, "--top", 2)
    return [p["probability"] for it in records for p in it["predictions"] if p["label"] == "lit"]


FORMS = {
    "0-1": lambda x: np.float32(x),
    "measurements": lambda x: np.float32(5 * x),
    "0-255 in 16 bits": lambda x: np.uint16(255 * x),
    "12 bits": lambda x: np.uint16(4095 * x),
    "a dim class in 0-255": lambda x: np.uint16(1000 * x),
    "a dim class in 0-1": lambda x: np.float32(np.where(x > 0.3, 200 * x, 4 * x)),
    "standardised": lambda x: np.float32((x - 0.45) / 0.3),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("data", ["old.npz", "old"])
def test_every_command_reads_a_models_own_values_alike(cnn, form, data):
    (x, y), (new, truth) = scenes(0), scenes(1, 6)
    x, new = FORMS[form](x), FORMS[form](new)
    x[3, 0, 0] *= 2
    save("old", x, y)
    save("new", new, truth)
    ran(cnn, "train", data, *QUICK)
    model = load_model("model.safetensors")
    steps = model.preprocessing
    weight, bias = model.weights["dense1.weight"], model.weights["dense1.bias"]
    means = (new.mean(axis=(1, 2))[:, None] / steps.scale - steps.mean) / steps.std
    expected = 1 / (1 + np.exp((means @ weight.T + bias) @ [1, -1]))
    assert ((expected > 0.5) == (truth == "lit")).all()
    loss = -np.log(np.where(truth == "lit", expected, 1 - expected)).mean()

    arrays = [f"new-{index}.npy" for index in range(6)]
    tiffs = [f"new/{label}/{index}.tif" for index, label in enumerate(truth)]
    assert chance_of_lit(cnn, *arrays, *tiffs) == pytest.approx([*expected] * 2, abs=1e-4)
    guesses = cnn_cli.load().predict(new)
    assert [it.label for it in guesses] == list(truth)
    assert cnn("export").status == 0
    for each in "new.npz", "new.csv", "new", "new.npz -m model.onnx":
        assert ran(cnn, "eval", *each.split())[0]["loss"] == pytest.approx(loss, abs=1e-4)
    for each in "new.npz", "new":
        tuning = "--from", "model.safetensors", "--epochs", 1, "--lr", 1e-9, "--augment", "none"
        ran(cnn, "train", each, *tuning, "--val", 0, "--threads", 1, "-o", "tuned.safetensors")
        tuned = chance_of_lit(cnn, *arrays, "-m", "tuned.safetensors")
        assert tuned == pytest.approx(expected, abs=1e-4)


@pytest.fixture
def eight_bit(cnn):
    """A model of 8-bit arrays, a new picture, and the model's answer for it."""
    x, y = scenes(0)
    np.savez("old.npz", x_train=np.uint8(255 * x), y_train=y)
    ran(cnn, "train", "old.npz", *QUICK)
    pixels = np.uint8(150 * scenes(1)[0][1])
    Image.fromarray(pixels).save("new.png")
    return pixels, pytest.approx(chance_of_lit(cnn, "new.png"), abs=1e-4)


@pytest.mark.parametrize(("low", "high"), [(0, 4095), (-1, 1), (0, 5), (-1000, -200)])
def test_unknown_units_are_refused_until_they_are_given(cnn, eight_bit, low, high):
    pixels, expected = eight_bit
    save("new", np.float32([low + pixels / 255 * (high - low)] * 2), ["dim", "lit"])
    lines = "predict new-0.npy", "predict new/dim/0.tif", "eval new.npz", "eval new"
    lines += "inspect model.safetensors new-0.npy -o maps", "predict new/dim --heatmap heat"
    for line in *lines, "train new.npz --from model.safetensors -o tuned.safetensors --epochs 1":
        done = cnn(*line.split())
        assert (done.status, "--pixel-range LOW-HIGH" in done.err) == (1, True), line
        assert cnn(*line.split(), "--pixel-range", f"{low}-{high}").status == 0, line
    for file in "new-0.npy", "new/dim/0.tif", "new.png":
        assert chance_of_lit(cnn, file, "--pixel-range", f"{low}-{high}") == expected
    assert cnn("export", "--pixel-range", f"{low}-{high}").status == 0
    assert chance_of_lit(cnn, "new-0.npy", "-m", "model.onnx") == expected
    drawn = np.asarray(Image.open("maps/maps_new-0_0_input.png"))
    assert set(pixels.flat) <= set(drawn.flat)
    guess = cnn_cli.load(pixel_range=(low, high)).predict(np.load("new-0.npy"), top=2)
    assert [dict(guess)["lit"]] == expected


@pytest.mark.parametrize(("low", "high"), [(0, 4095), (-1, 1), (0, 5)])
@pytest.mark.parametrize("data", ["old.npz", "old"])
def test_a_range_lets_a_model_of_measurements_read_pictures(cnn, data, low, high):
    x, y = scenes(0)
    save("old", np.float32(low + x * (high - low)), y)
    pixels = np.uint8(150 * scenes(1)[0][1])
    Image.fromarray(pixels).save("new.png")
    np.save("new.npy", low + pixels / 255 * (high - low))
    stated = "--pixel-range", f"{low}-{high}"

    ran(cnn, "train", data, *QUICK)
    done, (expected,) = cnn("predict", "new.png"), chance_of_lit(cnn, "new.npy")
    assert (done.status, "--pixel-range LOW-HIGH" in done.err) == (1, True)
    both = pytest.approx([expected] * 2, abs=1e-3)
    assert chance_of_lit(cnn, "new.png", "new.npy", *stated) == both
    ran(cnn, "train", data, *QUICK, *stated)
    assert cnn("export").status == 0
    for model in "model.safetensors", "model.onnx":
        assert chance_of_lit(cnn, "new.png", "new.npy", "-m", model) == both


@pytest.mark.parametrize("text", ["1-0", "5", "0-nan", "0-1e99", "1-1", "0-1-2", ""])
def test_a_bad_range_is_refused_before_any_work(cnn, text):
    for command in "train", "predict":
        done = cnn(command, "nothing", "--pixel-range", text)
        assert (done.status, "--pixel-range takes" in done.err) == (2, True)


def test_python_takes_a_range_for_one_call(eight_bit):
    pixels, expected = eight_bit
    guess = cnn_cli.load().predict(pixels / 127.5 - 1, top=2, pixel_range=(-1, 1))
    assert [dict(guess)["lit"]] == expected


@pytest.mark.parametrize(("low", "high"), [(0, 16), (-0.42, 2.82), (0, 4095)])
def test_the_range_that_a_refusal_suggests_converts_arrays_too(cnn, low, high):
    x, y = scenes(0)
    x[1, 0], x[2, 0] = 1, 0
    pixels = np.uint8(255 * scenes(1, 6)[0])
    np.savez("old.npz", x_train=low + x * (high - low), y_train=y)
    save("own", low + pixels / 255 * (high - low), y[:6])
    save("new", np.uint16(pixels) * 257, y[:6])
    ran(cnn, "train", "old.npz", *QUICK)
    for data in "new", "new.npz":
        done = cnn("eval", data, "--split", "all")
        assert (done.status, f"such as {low}-{high}." in done.err) == (1, True)
    expected = ran(cnn, "eval", "own.npz")[0]["loss"]
    for data in "new", "new.npz", "own.npz":
        found = ran(cnn, "eval", data, "--pixel-range", f"{low}-{high}")[0]["loss"]
        assert found == pytest.approx(expected, abs=1e-4)


def test_a_test_split_in_other_units_is_refused(cnn):
    x, y = scenes(0)
    raw = np.uint8(255 * x)
    np.savez("old.npz", x_train=(x - 0.1307) / 0.3081, y_train=y, x_test=raw, y_test=y)
    done = cnn("train", "old.npz", *QUICK)
    assert (done.status, "Scale them alike" in done.err) == (1, True)


def test_a_model_of_eight_bit_files_knows_how_dim_they_were(cnn):
    x, y = scenes(0)
    save("old", np.uint8(255 * x), y)
    save("new", np.uint16(4095 * x[:2]), y[:2])
    mask = x[1] > 0.6
    Image.fromarray(np.uint8(mask)).save("ones.png")
    Image.fromarray(np.uint8(mask) * 255).save("mask.png")
    ran(cnn, "train", "old", *QUICK)
    assert chance_of_lit(cnn, "ones.png") == pytest.approx(chance_of_lit(cnn, "mask.png"))
    done = cnn("predict", "new/lit/1.tif")
    assert (done.status, "--pixel-range" in done.err) == (1, True)
