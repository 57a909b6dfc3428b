import doctest
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.signal import correlate2d

import cnn_cli
from cnn_cli.errors import CnnError

TINY = {"arch": "flatten, dense", "epochs": 1}


def test_the_examples_in_the_manual(samples, tmp_path, monkeypatch):
    shutil.copytree(samples, tmp_path / "samples")
    monkeypatch.chdir(tmp_path)
    results = doctest.testfile(str(samples.parent / "docs" / "python.md"), module_relative=False)
    assert results.attempted > 10
    assert not results.failed


def test_importing_the_package_loads_nothing_more():
    program = (
        "import sys, cnn_cli; print(*(m for m in sys.modules if m.startswith(('cnn', 'num'))))"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"cnn_cli"]


@pytest.mark.parametrize(
    ("command", "flags", "keywords"),
    [
        ("convolve", "-k edge", {"kernel": "edge"}),
        (
            "convolve",
            "-k box:3 --then sobel --then blur --stride 2x3 --padding 1,2,3,4 --border wrap",
            {"kernel": "box:3", "then": ["sobel", "blur"], "stride": (2, 3)}
            | {"padding": (1, 2, 3, 4), "border": "wrap"},
        ),
        (
            "convolve",
            "-k [[1,2],[3,5]] --flip --normalize --scale 2 --bias -99 --activation relu --gray",
            {"kernel": [[1, 2], [3, 5]], "flip": True, "normalize": True, "scale": 2}
            | {"bias": -99, "activation": "relu", "gray": True},
        ),
        (
            "convolve",
            "-k random:3:2 --seed 4 --dilation 2 --depth 16 --range abs",
            {"kernel": "random:3:2", "seed": 4, "dilation": 2, "depth": 16, "range": "abs"},
        ),
        ("pool", "", {}),
        ("pool", "--mode avg --size 7 --ceil", {"mode": "avg", "size": 7, "ceil": True}),
        ("pool", "--global", {"global_": True}),
    ],
)
def test_filters_give_what_the_commands_give(cnn, samples, command, flags, keywords):
    image = Image.open(samples / "chelsea.png").crop((0, 0, 40, 30))
    image.save("in.png")
    np.save("in.npy", image)
    for file, held in ("in.png", image), ("in.npy", np.asarray(image)):
        assert cnn(command, file, *flags.split(), "-o", "out.npy").status == 0
        for given in held, file, Path(file):
            result = getattr(cnn_cli, command)(given, **keywords)
            np.testing.assert_array_equal(result, np.load("out.npy"), strict=True)


def test_arrays_of_weights_match_scipy():
    rng = np.random.default_rng(0)
    x, weights = rng.random((9, 8, 2))[::-1], rng.random((3, 2, 4, 3))
    expected = np.dstack(
        [sum(correlate2d(x[..., c], each[c], "valid") for c in range(2)) for each in weights]
    )
    np.testing.assert_allclose(cnn_cli.convolve(x, weights), expected)
    np.testing.assert_allclose(
        cnn_cli.convolve(x, weights.transpose(2, 3, 1, 0), layout="hwio"), expected
    )


@pytest.mark.parametrize(
    ("mode", "colour", "expected"),
    [
        ("1", 1, 255),
        ("I;16", 1000, 1000),
        ("I", 70_000, 70_000),
        ("F", -0.5, -0.5),
        ("P", (9, 8, 7), [9, 8, 7]),
        ("RGBA", (9, 8, 7, 51), [9, 8, 7, 51]),
        ("CMYK", (0, 255, 255, 0), [255, 0, 0]),
        ("HSV", (0, 255, 255), [255, 0, 0]),
    ],
)
def test_pillow_images_keep_their_values(mode, colour, expected):
    result = cnn_cli.convolve(Image.new(mode, (3, 2), colour), "identity")
    assert result.shape[:2] == (2, 3)
    assert result[0, 0].tolist() == pytest.approx(expected)


def test_a_pillow_image_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (4, 2)).save(tmp_path / "a.jpg", exif=exif)
    assert cnn_cli.pool(Image.open(tmp_path / "a.jpg"), size=1).shape == (4, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cnn_cli.convolve([[1, 2], [3]], "edge"), "different lengths"),
        (lambda: cnn_cli.convolve(None, "edge"), "not an array of real numbers"),
        (lambda: cnn_cli.convolve("missing.png", "edge"), "does not exist"),
        (lambda: cnn_cli.convolve(".", "edge"), "is a folder"),
        (lambda: cnn_cli.convolve([[1]], np.ones((1,) * 5)), "kernel is 5-D"),
        (lambda: cnn_cli.convolve([[1]], [[1]], stride=0), "stride must be from 1"),
        (lambda: cnn_cli.convolve([[1]], [[1]], border="mirror"), "unknown --border"),
        (lambda: cnn_cli.pool([[1]], mode="mean"), "not a choice"),
        (lambda: cnn_cli.pool([[1]], output="a.png"), "No such option: --output"),
        (lambda: cnn_cli.pool([[1]], ceil="no"), "True or False"),
        (lambda: cnn_cli.pool([[1]], size=True), "requires an argument"),
        (lambda: cnn_cli.output_shape(3, size=5), "5x5"),
        (lambda: cnn_cli.output_shape(9, size=3, window=2), "window"),
        (lambda: cnn_cli.output_shape(9, arch="lenet5", stride=2), "either arch"),
        (lambda: cnn_cli.train(epochs=0), "at least 1"),
        (lambda: cnn_cli.train(epoch=3), "--epochs"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(CnnError, match=message):
        call()


@pytest.mark.parametrize(
    ("command", "keyword", "value", "typed"),
    [
        ("convolve", "scale", np.nan, "nan"),
        ("convolve", "bias", [1, np.inf], "1,inf"),
        ("convolve", "border", "MIRROR", "MIRROR"),
        ("convolve", "seed", -1, "-1"),
        ("convolve", "depth", 12, "12"),
        ("pool", "size", (2, 0), "2,0"),
        ("pool", "threads", 2.5, "2.5"),
        ("pool", "pixel_range", np.array([9, 1]), "9,1"),
        ("train", "size", 0, "0"),
        ("train", "val", 1, "1"),
        ("train", "time", np.inf, "inf"),
    ],
)
def test_a_bad_value_gets_the_commands_message(cnn, command, keyword, value, typed):
    words = {"convolve": ["1 2", "-k", "1"], "pool": ["1 2"], "train": []}[command]
    arguments = {"convolve": [[[1, 2]], "1"], "pool": [[[1, 2]]], "train": []}[command]
    printed = cnn(command, *words, f"--{keyword.replace('_', '-')}={typed}")
    with pytest.raises(CnnError) as raised:
        getattr(cnn_cli, command)(*arguments, **{keyword: value})
    assert printed.status == 2
    assert raised.value.message.rstrip(".") in printed.err
    assert raised.value.hint in printed.err


def test_names_are_taken_in_any_case_and_none_is_the_default():
    result = cnn_cli.convolve([[1, 2]], "1", padding=(0, 1), border="EDGE", scale=None, bias=[])
    assert result.tolist() == [[1, 1, 2, 2]]


def test_output_shape_of_one_layer():
    assert cnn_cli.output_shape(32, size=5, padding=1) == (30, 30, 1)
    assert cnn_cli.output_shape((7, 9), size=2, stride=(2, 4), ceil=True) == (4, 3, 1)
    assert cnn_cli.output_shape(4, size=3, stride=2, transpose=True, output_padding=1)[0] == 10
    assert cnn_cli.output_shape((28, 28, 1), arch="lenet5", classes=4) == (4,)


def test_train_and_predict_give_what_the_commands_give(cnn, samples):
    flags = "--lr", 0.003, "--batch-size", 50, "--val", 0.2, "--size", "20x24", "--seed", 3
    trained = cnn("train", "--arch", TINY["arch"], "--epochs", 1, *flags, "--json")
    keywords = {"lr": 0.003, "batch_size": 50, "val": 0.2, "size": (20, 24), "seed": 3}
    model = cnn_cli.train(**TINY, **keywords, output="api.safetensors", quiet=True)
    assert Path("api.safetensors").read_bytes() == Path("model.safetensors").read_bytes()
    done = json.loads(trained.out.splitlines()[-1])
    assert model.history[0].validation.accuracy == done["val_accuracy"]

    path = samples / "digits" / "7.png"
    expected = json.loads(cnn("predict", path, "--top", 2, "--json").out)["predictions"]
    for given in path, Image.open(path):
        assert [it._asdict() for it in cnn_cli.load().predict(given, top=2)] == expected
    grey = np.asarray(Image.open(path).convert("L"))
    for batch in np.stack([grey] * 2), np.stack([grey] * 2)[..., None], [grey, grey]:
        assert [it.label for it in model.predict(batch)] == [model.predict(grey).label] * 2
    assert model.predict([]) == []
    with pytest.raises(CnnError, match="picture 1"):
        model.predict([grey, grey * np.nan])


def test_train_continues_from_a_model_and_writes_a_report(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cnn_cli.train(**TINY, quiet=True)
    assert capsys.readouterr() == ("", "")
    model = cnn_cli.train(from_="model.safetensors", time=0.2, report="run.html")
    assert "From model.safetensors" in capsys.readouterr().err
    assert model.test.certainty in Path("run.html").read_text("utf-8")


def test_onnx_keywords(public_data, samples):
    names = ["zero", "o,ne", *"2345678", "nine"]
    model = cnn_cli.load(
        public_data / "onnx" / "mnist-7.onnx", labels=names, framing="digit", std=1
    )
    assert model.labels == tuple(names)
    assert model.predict(samples / "digits" / "0.png").label == "zero"


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8", ">u2", "?"])
def test_an_array_in_any_layout_is_read_but_never_shared_or_changed(dtype):
    given = np.random.default_rng(0).integers(2, size=(3, 9, 14)).astype(dtype).T[::-2]
    given.flags.writeable = False
    result = cnn_cli.convolve(given, "identity")
    np.testing.assert_array_equal(result, given)
    assert result.flags.writeable
    assert not np.shares_memory(result, given)
