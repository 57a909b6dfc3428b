import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from rich.cells import cell_len

from cnn_cli.data.digests import digest
from cnn_cli.graph.tensors import Shape
from cnn_cli.inference import batching
from cnn_cli.models.file import save_model
from cnn_cli.models.model import Model, Preprocessing, fingerprints
from cnn_cli.nn.grammar import parse
from cnn_cli.nn.layers import build
from cnn_cli.tasks.task import Classification

COLOURS = {"red": (200, 0, 0), "green": (0, 200, 0), "blue": (0, 0, 200)}


def colour_model(labels=tuple(COLOURS), seen=(), scale=255):
    """Output i is the brightness of channel i, round and round. The last also has a head start."""
    shape = Shape(4, 4, 3)
    network = build(parse("gap, dense"), shape, len(labels))
    weights = {
        "dense1.weight": 9 * np.eye(3, dtype=np.float32)[np.arange(len(labels)) % 3],
        "dense1.bias": np.float32([0] * (len(labels) - 1) + [1]),
    }
    digests = np.array([digest(Path(it).read_bytes()) for it in seen], np.uint64)
    steps = Preprocessing((0,) * 3, (1,) * 3, scale, "resize")
    model = Model(network, weights, Classification(labels), steps, "colours", fingerprints(digests))
    save_model(model, "model.safetensors")


def paint(folder, *colours):
    """No two files have the same bytes."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = [f"{folder}/{index}.png" for index in range(len(colours))]
    for path, colour in zip(paths, colours, strict=True):
        Image.new("RGB", (5 + len(list(Path().rglob("*.png"))), 6), COLOURS[colour]).save(path)
    return paths


def scored(cnn, *arguments):
    outcome = cnn("eval", *arguments, "--json")
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out), outcome.err


def test_classes_match_by_name_and_may_be_a_subset(cnn):
    paint("data/blue", "blue", "blue", "green")
    paint("data/red", "red")
    colour_model()
    record, _ = scored(cnn, "data")
    assert record["accuracy"] == 0.75
    assert record["confusion"] == [[1, 0, 0], [0, 0, 0], [0, 1, 2]]
    assert [tuple(it.values()) for it in record["classes"]] == [
        ("red", 1, 1, 1, 1),
        ("green", 0, 0, None, 0),
        ("blue", 3, 1, 2 / 3, 0.8),
    ]
    assert [Path(it["file"]) for it in record["mistakes"]] == [Path("data/blue/2.png")]


def test_names_match_in_either_spelling_and_may_repeat(cnn):
    paint("data/gru\u0308n", "green")
    paint("data/crane", "red", "blue")
    colour_model(("crane", "gr\u00fcn", "crane"))
    assert scored(cnn, "data")[0]["confusion"] == [[2, 0], [0, 1]]


@pytest.mark.parametrize(
    ("name", "hint"), [("Red", "Did you mean 'red'"), ("x", "'green', 'blue'")]
)
def test_a_class_that_the_model_lacks_is_named(cnn, name, hint):
    paint(f"data/{name}", "red")
    paint("data/blue", "blue")
    colour_model()
    status, out, err = cnn("eval", "data")
    assert (status, out) == (1, b"")
    assert f"class '{name}', which the model lacks" in err
    assert hint in err


def test_pictures_trained_on_never_reach_the_network(cnn, monkeypatch):
    reds, blues = paint("data/red", "red", "red", "blue"), paint("data/blue", "blue", "blue")
    colour_model(seen=[*reds[:2], blues[0]])
    Path(reds[0]).rename("data/red/renamed.png")
    decoded, read = [], batching.read_input
    monkeypatch.setattr(batching, "read_input", lambda *it: decoded.append(it[1]) or read(*it))
    record, err = scored(cnn, "data")
    assert (record["split"], record["right"], record["total"]) == ("unseen", 1, 2)
    assert set(map(Path, decoded)) == {Path(reds[2]), Path(blues[1])}
    assert "2 pictures of data that the model did not train on" in err
    assert "warning" not in err

    record, err = scored(cnn, "data", "--split", "all", "--report", "all.html")
    assert (record["total"], record["trained_on"]) == (5, 3)
    assert "warning: the model trained on 3 of these 5" in err
    assert "trained on 3 of these 5" in Path("all.html").read_text("utf-8")


def test_with_nothing_new_it_says_so(cnn):
    colour_model(seen=paint("data/red", "red") + paint("data/blue", "blue"))
    status, _, err = cnn("eval", "data")
    assert status == 1
    assert "trained on all 2 pictures" in err


def test_each_split_can_be_chosen(cnn):
    colour_model()
    for split, count in ("train", 1), ("val", 2), ("test", 4):
        assert ("no test split" in cnn("eval", "data", "--split", "test").err) == (count > 1)
        paint(f"data/{split}/red", *["red"] * count)
        paint(f"data/{split}/blue", *["blue"] * count)
        assert scored(cnn, "data")[0]["total"] == 2 * count
    totals = [scored(cnn, "data", "--split", it)[0]["total"] for it in ("train", "val", "all")]
    assert totals == [2, 4, 14]


def test_damaged_files_are_named_and_left_out(cnn):
    (cut, _), seen = paint("data/red", "red", "red"), paint("data/blue", "blue", "blue")[:1]
    colour_model(seen=seen)
    Path(cut).write_bytes(Path(cut).read_bytes()[:40])
    Path("data/blue/empty.png").touch()
    status, out, err = cnn("eval", "data", "--json", "--report", "page.html")
    record = json.loads(out)
    assert (status, record["accuracy"], record["total"], record["unreadable"]) == (1, 1, 2, 2)
    assert "2 more could not be read" in Path("page.html").read_text("utf-8")
    assert str(Path(cut)) in err
    assert "empty.png" in err


@pytest.mark.parametrize(
    ("model_scale", "white", "side"),
    [(255, 255, 4), (255, 1.0, 4), (1, 255, 9), (255, 65535, 9), (70_000, 70_000, 4)],
)
def test_arrays_on_any_usual_scale_and_size(cnn, model_scale, white, side):
    colour_model(scale=model_scale)
    # The dim red one loses to blue's head start only if the scale is right.
    colours = np.array([[0.8, 0, 0], [0.08, 0, 0], [0, 0.8, 0], [0, 0, 0.8]]) * white
    x = np.broadcast_to(colours[:, None, None], (4, side, side, 3)).astype(type(white))
    y = ["red", "red", "green", "blue"]
    np.savez("data.npz", x_train=x[2:], y_train=y[2:], x_test=x, y_test=y)
    record, _ = scored(cnn, "data.npz")
    assert record["confusion"] == [[1, 0, 1], [0, 1, 0], [0, 0, 1]]
    assert record["mistakes"][0]["row"] == 1
    assert scored(cnn, "data.npz", "--split", "all")[0]["right"] == 5


@pytest.mark.parametrize("model_scale", [1, 255])
@pytest.mark.parametrize(
    ("white", "dtype"), [(1.2, "f4"), (255, "f4"), (255, "i8"), (255, "u1"), (65535, "u2")]
)
def test_predict_and_eval_put_an_array_on_one_scale(cnn, model_scale, white, dtype):
    colour_model(scale=model_scale)
    x = np.broadcast_to(np.array([0.9, 0.8, 0.7]) * white, (1, 4, 4, 3)).astype(dtype)
    np.savez("data.npz", x_train=x, y_train=["red"])
    np.save("one.npy", x[0])
    logits = 9 * np.array([0.9, 0.8, 0.7]) * (1.2 if white == 1.2 else 1) + [0, 0, 1]
    right = pytest.approx(np.exp(logits[0]) / np.exp(logits).sum(), abs=0.01)
    assert float(cnn("predict", "one.npy").out.split()[-1]) == right
    assert np.exp(-scored(cnn, "data.npz")[0]["loss"]) == right


@pytest.mark.parametrize("count", [3, 9, 25, 100])
@pytest.mark.parametrize("name", ["{}", "とても長い名前" * 5 + "{}", "[old]" + " long" * 30 + "{}"])
def test_tables_fit_eighty_columns(cnn, monkeypatch, count, name):
    monkeypatch.setenv("COLUMNS", "80")
    labels = tuple(name.format(index) for index in range(count))
    colour_model(labels)
    x = np.random.default_rng(0).integers(256, size=(5 * count, 4, 4, 3), dtype=np.uint8)
    np.savez("data.npz", x_train=x, y_train=labels * 5)
    out = cnn("eval", "data.npz").out
    assert max(map(cell_len, out.splitlines())) <= 80
    assert ("top-5" in out) == (count > 5)
    assert ("Confusion:" in out) == (count < 10)
    assert ("Commonest confusions" in out) == (count > 10)
    assert name[:5].format(0) in out


def test_control_characters_in_names_stay_text(cnn):
    colour_model(("a\x1b[2J", "b\n", "c"))
    np.savez("data.npz", x_train=np.ones((2, 4, 4, 3), np.uint8), y_train=["a\x1b[2J", "c"])
    out = cnn("eval", "data.npz").out
    assert "\x1b" not in out
    assert r"a\x1b[2J" in out


@pytest.mark.parametrize(("path", "status"), [("model.safetensors", 2), ("missing/a.html", 1)])
def test_a_bad_report_path_is_found_first(cnn, path, status):
    colour_model()
    outcome = cnn("eval", "no-such-data", "--report", path)
    assert outcome.status == status
    assert str(Path(path)) in outcome.err


def test_the_gpu_gives_the_same_figures(cnn, strict_cupy):
    paint("data/blue", "blue", "green")
    paint("data/red", "red")
    colour_model()
    assert scored(cnn, "data", "--gpu")[0]["confusion"] == scored(cnn, "data")[0]["confusion"]
    assert strict_cupy.calls


@pytest.mark.parametrize("options", [[], ["--size", "20"]])
def test_digits_score_as_training_reported(cnn, options):
    trained = cnn("train", "--arch", "flatten, dense", "--epochs", 1, "--json", *options)
    done = json.loads(trained.out.splitlines()[-1])
    assert scored(cnn, "digits")[0]["accuracy"] == done["test_accuracy"]


def test_after_training_on_a_folder_only_the_held_out_pictures_are_scored(cnn):
    for colour in COLOURS:
        paint(f"photos/{colour}", *[colour] * 7, "red", "green", "blue")
    options = "--arch", "gap, dense", "--epochs", 3, "--val", 0.3, "--json"
    trained = cnn("train", "photos", *options)
    assert trained.status == 0, trained.err
    record, _ = scored(cnn, "photos")
    assert record["total"] == 9
    assert record["accuracy"] == json.loads(trained.out.splitlines()[-1])["val_accuracy"]


def test_the_onnx_zoos_mnist_network(cnn, public_data):
    model = public_data / "onnx" / "mnist-7.onnx"
    assert scored(cnn, public_data / "mnist", "-m", model)[0]["right"] == 9890


@pytest.mark.parametrize("trained_white", [1, 255, 65535])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_arrays_of_either_depth_score_alike_whatever_the_model_trained_on(
    cnn, trained_white, dtype
):
    colour_model(scale=trained_white)
    pixels = (
        np.zeros((3, 4, 4, 3), dtype) + np.iinfo(dtype).max * np.eye(3, dtype=dtype)[:, None, None]
    )
    np.savez("data.npz", x_train=pixels, y_train=list(COLOURS))
    logits = 9 * np.eye(3) + [0, 0, 1]
    loss = np.mean(np.log(np.exp(logits).sum(axis=1)) - logits.diagonal())
    assert scored(cnn, "data.npz")[0]["loss"] == pytest.approx(loss, rel=1e-2)
