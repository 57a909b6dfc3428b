import csv
import io
import json
import sys
import tracemalloc

import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax

from cnn_cli.cli.commands import predict as command
from cnn_cli.graph.tensors import Shape
from cnn_cli.models.file import save_model
from cnn_cli.models.model import Model, Preprocessing
from cnn_cli.nn.grammar import parse
from cnn_cli.nn.layers import build
from cnn_cli.tasks.task import Classification

LABELS = ("red", "green", "=blue()")
MEAN, STD = (0.5, 0.4, 0.3), (0.2, 0.25, 0.3)


@pytest.fixture(autouse=True)
def colour_model(tmp_path):
    """A model whose score for each label is the mean of one normalised channel."""
    network = build(parse("gap, dense"), Shape(64, 64, 3), 3)
    weights = {"dense1.weight": np.eye(3, dtype=np.float32), "dense1.bias": np.zeros(3, np.float32)}
    model = Model(
        network,
        weights,
        Classification(LABELS),
        Preprocessing(MEAN, STD, 255, "resize"),
        "swatches",
    )
    save_model(model, tmp_path / "model.safetensors")


@pytest.fixture
def swatch(tmp_path):
    def save(name, colour):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (30, 20), colour).save(path, "png")
        return name

    return save


def expected(colour):
    return softmax((np.array(colour) / 255 - MEAN) / STD)


def columns(result):
    return [line.split("\t") for line in result.out.splitlines()]


def test_a_line_for_each_input_in_order(cnn, swatch):
    result = cnn("predict", swatch("z.png", (255, 0, 0)), swatch("cat[old].png", (0, 200, 0)))
    assert (result.status, result.err) == (0, "")
    assert columns(result) == [
        ["z.png", "red", f"{expected((255, 0, 0))[0]:.4f}"],
        ["cat[old].png", "green", f"{expected((0, 200, 0))[1]:.4f}"],
    ]


def test_json_ranks_no_more_labels_than_there_are(cnn, swatch):
    record = json.loads(cnn("predict", swatch("a.png", (140, 200, 9)), "--top", 9, "--json").out)
    red, green, blue = (pytest.approx(p, abs=1e-5) for p in expected((140, 200, 9)))
    assert record == {
        "file": "a.png",
        "predictions": [
            {"label": "green", "probability": green},
            {"label": "red", "probability": red},
            {"label": "=blue()", "probability": blue},
        ],
    }


def test_names_stay_text(cnn, swatch):
    files = swatch('=1+1,"x".png', "blue"), swatch("a\tb\n\x1b[2J.png", "red")
    rows = list(csv.reader(io.StringIO(cnn("predict", *files, "--csv").out)))
    assert [row[:2] for row in rows] == [
        ["file", "label"],
        ['\'=1+1,"x".png', "'=blue()"],
        [r"a\tb\n\x1b[2J.png", "red"],
    ]
    assert columns(cnn("predict", files[1]))[0][:2] == [r"a\tb\n\x1b[2J.png", "red"]
    assert json.loads(cnn("predict", files[1], "--json").out)["file"] == files[1]


def test_bad_inputs_are_named_and_the_rest_are_done(cnn, swatch, tmp_path):
    swatch("in/10.png", "lime")
    whole = (tmp_path / swatch("in/2.png", "red")).read_bytes()
    (tmp_path / "in/3.png").write_bytes(whole[:50])
    (tmp_path / "in/notes.txt").touch()
    np.save(tmp_path / "in/4.npy", np.full((4, 4), np.nan))
    np.save(tmp_path / "in/5.npy", np.full((4, 4, 3), (0, 255, 0)))
    result = cnn("predict", "in", "gone.png")
    assert result.status == 1
    done = [["in/2.png", "red"], ["in/5.npy", "green"], ["in/10.png", "green"]]
    assert [row[:2] for row in columns(result)] == done
    words = "in/3.png", "in/4.npy", "gone.png", "Skipped 1", "3 of 6"
    assert all(word in line for word, line in zip(words, result.err.splitlines(), strict=True))


def test_stdin_gives_a_picture_or_a_list(cnn, swatch, tmp_path):
    picture = (tmp_path / swatch("a b.png", "red")).read_bytes()
    assert columns(cnn("predict", "-", stdin=picture))[0][:2] == ["-", "red"]
    listed = cnn("predict", "--files-from", "-", stdin=b"a b.png\0a b.png\0")
    assert [row[:2] for row in columns(listed)] == [["a b.png", "red"]] * 2


def test_a_terminal_is_told_about_the_model(cnn, swatch, monkeypatch):
    monkeypatch.setattr(command, "on_terminal", lambda: True)
    result = cnn("predict", swatch("a.png", "red"))
    assert result.err == "model.safetensors: 3 classes, 64x64x3, trained on swatches\n"


def test_pixels_are_not_kept_from_one_batch_to_the_next(cnn, swatch):
    def peak(count):
        tracemalloc.start()
        try:
            assert cnn("predict", *[swatch("a.png", "red")] * count).out.count("red") == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    # Both jobs are whole batches of one size, and a waiting picture is 8-bit.
    one_picture = 64 * 64 * 3
    assert peak(768) - peak(256) < 512 * one_picture / 2


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 2, "no input"),
        (["a.png", "--csv", "--json"], 2, "does not go with"),
        (["a.png", "--top", 0], 2, "at least 1"),
        (["a.png", "-m", "other.safetensors"], 1, "Run 'cnn train'"),
        (["a.png", "-m", "a.png"], 1, "not a safetensors file"),
    ],
)
def test_a_failure_is_one_line(cnn, swatch, arguments, status, words):
    swatch("a.png", "red")
    result = cnn("predict", *arguments)
    assert (result.status, result.out, result.err.count("\n")) == (status, "", 1)
    assert words in result.err


def test_the_gpu_gives_the_same_answers(cnn, swatch, strict_cupy):
    files = swatch("a.png", (200, 90, 9)), swatch("b.png", "lime")
    on_gpu = cnn("predict", *files, "--gpu")
    assert (on_gpu.status, on_gpu.out) == (0, cnn("predict", *files).out)
    assert strict_cupy.calls


def test_the_gpu_is_never_given_up_silently(cnn, swatch, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    result = cnn("predict", swatch("a.png", "red"), "--gpu", "--csv")
    assert (result.status, result.out) == (1, "")
    assert "CuPy" in result.err


def test_every_frame_of_a_stream_is_labelled(cnn, tmp_path):
    frames = [b"P6 1 1 255\n" + bytes(colour) for colour in ((255, 0, 0), (0, 255, 0), (250, 0, 0))]
    (tmp_path / "a.ppm").write_bytes(data := b"".join(frames))
    for name in ("-", "a.ppm"):
        lines = cnn("predict", name, stdin=data).out.splitlines()
        found = [line.split("\t")[:2] for line in lines]
        assert found == [[name, "red"], [f"{name}#2", "green"], [f"{name}#3", "red"]]
    assert cnn("predict", "-", "--sort-into", "s", "--heatmap", "h", stdin=data).status == 0
    assert (tmp_path / "s/green/stdin-2.ppm").read_bytes() == frames[1]
    assert len(list(tmp_path.glob("h/*.png"))) == 3
    cut = cnn("predict", "-", stdin=data[:-1])
    assert (cut.status, len(cut.out.splitlines()), "frame 3" in cut.err) == (1, 2, True)


def test_a_lone_piped_picture_is_copied_with_its_trailer(cnn, swatch, tmp_path):
    data = (tmp_path / swatch("a.png", "red")).read_bytes() + b"a trailer"
    cnn("predict", "-", "--sort-into", "s", stdin=data)
    assert (tmp_path / "s/red/stdin.png").read_bytes() == data
