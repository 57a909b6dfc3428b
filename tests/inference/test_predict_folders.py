"""predict --heatmap and --sort-into, and inspect, on models whose weights are set by hand."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cnn_cli.data.datasets import find_dataset
from cnn_cli.data.datasets.dataset import digest
from cnn_cli.graph.tensors import Shape
from cnn_cli.inference.batching import predict_files
from cnn_cli.io.files.inputs import gather
from cnn_cli.io.files.results import MARK
from cnn_cli.models.file import load_model, save_model
from cnn_cli.models.model import Model, Preprocessing
from cnn_cli.nn.grammar import parse
from cnn_cli.nn.layers import build
from cnn_cli.tasks.task import Classification


def make_model(head="gap", framing="resize", labels=("red", "green", "blue"), side=64):
    """Each label's logit is the amount of its colour, over two strided convolutions."""
    channels = 1 if framing == "digit" else 3
    layers = f"conv(3,3,stride=2,pad=1), relu, conv(3,5), relu, {head}, dense"
    network = build(parse(layers), Shape(side, side, channels), 3)
    weights = {name: np.zeros(shape, np.float32) for name, shape, _ in network.parameters}
    weights["conv1.weight"][:] = np.eye(3, channels)[..., None, None] / 9
    weights["conv2.weight"][:] = np.eye(3)[..., None, None] / 25
    dense = weights["dense1.weight"].reshape(3, 3, -1)
    dense[:] = np.eye(3)[..., None] * 5 / dense.shape[2]
    steps = Preprocessing((0.0,) * channels, (1.0,) * channels, 255, framing)
    model = Model(network, weights, Classification(labels), steps, "nothing")
    Path("model.safetensors").unlink(missing_ok=True)
    save_model(model, "model.safetensors")
    return model


@pytest.fixture(autouse=True)
def _model(cnn):
    make_model()


def picture(name, colour="red", size=(40, 30)):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(name)
    return name


def files(folder):
    found = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != MARK)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def hottest(name):
    """The centre of the warm colours, as row and column."""
    pixels = np.asarray(Image.open(name), float)
    return np.argwhere(pixels[..., 0] - pixels[..., 2] > 40).mean(axis=0)


def scene():
    """A red patch centred on (100, 250), and a fainter green one elsewhere."""
    pixels = np.zeros((300, 400, 3), np.uint8)
    pixels[80:121, 230:271, 0] = 255
    pixels[180:221, 110:151, 1] = 200
    return Image.fromarray(pixels)


@pytest.mark.parametrize("head", ["gap", "flatten"])
@pytest.mark.parametrize("framing", ["resize", "crop"])
def test_the_heat_lies_on_the_evidence_in_the_upright_picture(cnn, head, framing):
    make_model(head, framing)
    (exif := Image.Exif())[0x0112] = 6
    scene().transpose(Image.Transpose.ROTATE_90).save("a.jpg", exif=exif, quality=95)
    result = cnn("predict", "a.jpg", "--heatmap", "heat")
    assert (result.status, result.out.split("\t")[1]) == (0, "red")
    assert Image.open("heat/a_heatmap.png").size == (400, 300)
    assert hottest("heat/a_heatmap.png") == pytest.approx((100, 250), abs=2)


def test_a_place_that_a_flattened_head_ignores_stays_cold(cnn):
    model = make_model("flatten")
    model.weights["dense1.weight"].reshape(3, 3, 28, 28)[..., :14] = 0
    save_model(model, "model.safetensors")
    (twice := scene()).paste("red", (60, 60, 130, 130))
    twice.save("a.png")
    cnn("predict", "a.png", "--heatmap", "heat")
    assert hottest("heat/a_heatmap.png") == pytest.approx((100, 250), abs=2)


@pytest.mark.parametrize(("paper", "ink"), [("white", "black"), ("navy", "yellow")])
def test_a_digits_heat_lies_on_the_digit(cnn, paper, ink):
    make_model(framing="digit", side=28)
    page = Image.new("RGB", (600, 400), paper)
    page.paste(ink, (420, 60, 480, 140))
    page.paste(paper, (430, 70, 470, 130))
    page.save("a.png")
    cnn("predict", "a.png", "--heatmap", "heat")
    assert hottest("heat/a_heatmap.png") == pytest.approx((100, 450), abs=8)


def test_heatmaps_of_every_kind_of_input(cnn):
    Image.new("LA", (3, 1), (90, 128)).save("clear.png")
    Image.new("I;16", (9, 2000), 40000).save("deep.png")
    Image.new("F", (9, 9), 0.5).save("real.tif")
    np.save("array.npy", np.zeros((8, 9, 3)))
    piped = Path(picture("p.png")).read_bytes()
    names = "clear.png", "deep.png", "real.tif", "array.npy", "-"
    result = cnn("predict", *names, "--heatmap", "heat", stdin=piped)
    assert (result.status, result.err, len(files("heat"))) == (0, "", 5)


def test_heatmaps_follow_the_rules_for_derived_names(cnn):
    picture("in/sub/a.png")
    command = "predict", "in", "--heatmap", "in/heat", "--sort-into", "in/sorted"
    for _ in range(2):
        result = cnn(*command)
        assert (result.status, result.out.count("\n")) == (0, 1)
    (kept := Path("in/heat/sub/a_heatmap.png")).write_bytes(b"mine")
    refused = cnn(*command)
    assert (refused.status, refused.out) == (1, result.out)
    assert "--force" in refused.err
    assert cnn(*command, "--skip-existing").status == 0
    assert kept.read_bytes() == b"mine"
    assert cnn(*command, "--force").status == 0
    assert kept.read_bytes() != b"mine"

    clash = cnn("predict", picture("b.png"), picture("b.jpg"), "--heatmap", "none")
    assert (clash.status, clash.out, os.path.exists("none")) == (2, "", False)
    before = Path(picture("b_heatmap.png")).read_bytes()
    assert cnn("predict", "b.png", "b_heatmap.png", "--heatmap", ".", "--force").status == 1
    assert Path("b_heatmap.png").read_bytes() == before


def test_sorting_keeps_every_file_once(cnn):
    picture("in/1/a.png"), picture("in/2/a.png", size=(9, 9)), picture("in/b.jpg", "lime")
    picture("in/dull.png", "grey"), picture("in/out/red/a.png", "pink")
    os.utime("in/b.jpg", (1e9, 1e9))
    before = files("in")
    for _ in range(2):
        result = cnn("predict", "in", "--sort-into", "in/out", "--min-probability", 0.5)
        assert (result.status, result.out.count("\n")) == (0, 4)
        assert files("in") == before | {
            "out/red/a-2.png": before["1/a.png"],
            "out/red/a-3.png": before["2/a.png"],
            "out/green/b.jpg": before["b.jpg"],
            "out/_unsure/dull.png": before["dull.png"],
        }
    assert os.path.getmtime("in/out/green/b.jpg") == 1e9


@pytest.mark.parametrize("place", ["in/out", "in/red/out", "in/more/out"])
@pytest.mark.parametrize(
    "line", ["predict in --sort-into", "predict in --heatmap", "inspect model.safetensors -o"]
)
def test_results_inside_a_data_set_are_not_trained_on(cnn, line, place):
    pictures = [picture("in/blue/a.png", "blue"), picture("in/red/a.png")]
    assert cnn(*line.split(), place).status == 0
    told = []
    found = find_dataset("in", told.append)
    assert found.labels == ("blue", "red")
    assert list(map(Path, found.train.paths)) == list(map(Path, pictures))
    assert f"Left out {Path(place)}" in told[0]


@pytest.mark.parametrize("heat", ["in/heat", "in/sorted/heat"])
def test_earlier_results_are_labelled_only_when_named(cnn, heat):
    cnn("predict", picture("in/a.png"), "--heatmap", heat, "--sort-into", "in/sorted")
    result = cnn("predict", "in", "--sort-into", "out")
    assert (set(files("out")), result.out.count("\n")) == ({"red/a.png"}, 1)
    assert "Skipped" in result.err
    os.remove("in/a.png")
    assert "cnn's own results" in cnn("predict", "in").err
    assert cnn("predict", "in/sorted").out.count("\n") == 1


@pytest.mark.parametrize(("least", "unsure"), [(0, ""), (0.5, ", 1 of them as unsure")])
def test_a_terminal_is_told_what_was_sorted(cnn, monkeypatch, least, unsure):
    monkeypatch.setattr("cnn_cli.cli.commands.predict.on_terminal", lambda: True)
    inputs = picture("a.png"), picture("b.png", "grey"), "gone.png"
    result = cnn("predict", *inputs, "--sort-into", "out", "--min-probability", least)
    assert f"Sorted 2 pictures into out{unsure}." in result.err


def test_sorted_pictures_are_data_when_named_or_added_to_a_class(cnn):
    picture("in/blue/a.png", "blue"), picture("in/red/a.png")
    cnn("predict", "in", "--sort-into", "out")
    cnn("predict", picture("new.png", "lime"), "--sort-into", "all/train")
    Path("all/train", MARK).unlink()
    cnn("predict", "in", "--sort-into", "all/train")
    assert find_dataset("out", print).labels == ("blue", "red")
    assert find_dataset("all", print).labels == ("blue", "green", "red")


def test_labels_stay_inside_the_folder_and_stdin_gets_a_name(cnn):
    make_model(labels=("../up", "_unsure", "aux"))
    piped = Path(picture("c.png", "blue")).read_bytes()
    cnn("predict", picture("a.png"), picture("b.png", "lime"), "-", "--sort-into", "o", stdin=piped)
    assert set(files("o")) == {"_._up/a.png", "_unsure-2/b.png", "_aux/stdin.png"}


def test_digests_are_of_the_files_bytes():
    inputs = gather([picture("a.png"), "gone.png"]).files
    good, bad = predict_files(load_model("model.safetensors"), inputs, digests=True)
    assert (good.outcome.argmax(), good.digests[-1]) == (0, digest(Path("a.png").read_bytes()))
    assert "gone.png" in bad.outcome.message


def test_inspect_draws_filters_and_each_layers_maps(cnn):
    make_model("flatten")
    scene().save("a.png")
    result = cnn("inspect", "model.safetensors", "a.png", "-o", "out")
    filters = [f"filters_{tag}.png" for tag in ("1_conv1", "3_conv2", "6_dense1")]
    maps = [f"maps_a_{tag}.png" for tag in ("0_input", "1_conv1", "2_relu1", "3_conv2", "4_relu2")]
    assert [Path(line).name for line in result.out.splitlines()] == filters + maps
    assert sorted(files("out")) == filters + maps
    first = np.asarray(Image.open("out/filters_1_conv1.png"))
    reds = [first[50, first.shape[1] * sixth // 6].tolist() for sixth in (1, 3, 5)]
    assert reds == [[255, 128, 128], [128, 255, 128], [128, 128, 255]]


def test_inspect_shows_the_liveliest_maps_of_the_layers_named(cnn):
    (page := scene()).paste("black", (0, 0, 400, 150))
    page.save("a.png")
    arguments = "--layer", "relu1", "--most", 1, "--json"
    result = cnn("inspect", "model.safetensors", "a.png", "-o", "out", *arguments)
    record = json.loads(result.out.splitlines()[-1])
    assert (record["layer"], record["shown"], record["total"]) == ("relu1", 1, 3)
    # The tile is 128 pixels a side, inside a margin of 6.
    assert hottest(record["file"]) == pytest.approx((6 + 128 * 2 / 3, 6 + 128 * 130 / 400), abs=4)


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("predict a.png --min-probability 0.5", 2, "needs --sort-into"),
        ("predict a.png --sort-into o --min-probability 80", 2, "from 0 to 1"),
        ("predict a.png --sort-into o --min-probability nan", 2, "nan"),
        ("predict a.png --sort-into a.png", 1, "not a folder"),
        ("predict . --heatmap .", 2, "mixed with the inputs"),
        ("inspect model.safetensors", 2, "--output"),
        ("inspect model.safetensors . -o o", 2, "is a folder"),
        ("inspect model.safetensors b.png -o o", 1, "b.png does not exist"),
        ("inspect model.safetensors -o o --layer conv11", 2, "Did you mean 'conv1'"),
        ("inspect model.safetensors -o o --layer relu1", 1, "nothing to draw"),
    ],
)
def test_a_refusal_is_one_line_and_writes_nothing(cnn, line, status, words):
    picture("a.png")
    result = cnn(*line.split())
    assert (result.status, result.out, result.err.count("\n")) == (status, "", 1)
    assert words in result.err
    assert not os.path.exists("o")
