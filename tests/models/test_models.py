import json
import os
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from safetensors import safe_open

from cnn_cli.errors import CnnError
from cnn_cli.graph.serialization import to_records
from cnn_cli.graph.tensors import Shape
from cnn_cli.models.file import load_model, save_model
from cnn_cli.models.model import Model, Preprocessing
from cnn_cli.nn.grammar import parse
from cnn_cli.nn.layers import build
from cnn_cli.tasks.task import Classification

ARCH = "conv(2,3x2), bn, res(relu), dense"


@pytest.fixture
def model():
    network = build(parse(ARCH), Shape(4, 3, 1), 2)
    rng = np.random.default_rng(0)
    # Transposed views, which safetensors would scramble.
    weights = {p.name: rng.random(p.shape[::-1], np.float32).T for p in network.parameters}
    steps = Preprocessing((0.1,), (0.3,), 255.0, "resize")
    return Model(network, weights, Classification(("猫", "dog\t2")), steps, "pets, 12 pictures")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def test_a_model_comes_back_as_it_was_saved(model, path):
    assert save_model(model, path) is None
    loaded = load_model(path)
    np.testing.assert_equal(loaded.weights, model.weights)
    np.testing.assert_equal(safetensors.numpy.load_file(path), model.weights)
    assert to_records(loaded.network) == to_records(model.network)
    assert loaded.network.input.shape == (4, 3, 1)
    assert replace(loaded, network=None, weights=None) == replace(model, network=None, weights=None)


def test_equal_models_are_equal_files(model, path, tmp_path):
    save_model(model, path)
    save_model(load_model(path), tmp_path / "again")
    assert path.read_bytes() == (tmp_path / "again").read_bytes()


def test_shape_tabulates_a_model_file(cnn, model, path):
    save_model(model, path)
    expected = cnn("shape", "--arch", ARCH, "--input", "4x3", "--classes", 2)
    assert "dense1" in expected.out
    assert cnn("shape", path) == expected


@pytest.mark.parametrize("hard_links", [True, False])
def test_earlier_models_are_kept_in_order(model, path, monkeypatch, hard_links):
    def refuse(*_):
        raise PermissionError

    if not hard_links:
        monkeypatch.setattr(os, "link", refuse)
    kept = [save_model(replace(model, trained_on=run), path) for run in "abc"]
    assert [file.name for file in kept[1:]] == ["model.1.safetensors", "model.2.safetensors"]
    assert [load_model(file).trained_on for file in (*kept[1:], path)] == list("abc")


def test_a_full_disk_leaves_the_earlier_model_alone(model, path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    save_model(model, path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(CnnError, match="No space left"):
        save_model(replace(model, trained_on="later"), path)
    assert list(path.parent.iterdir()) == [path]
    assert load_model(path).trained_on == model.trained_on


def test_any_flipped_bit_or_cut_is_noticed(model, path):
    save_model(model, path)
    whole = path.read_bytes()
    for place in range(len(whole)):
        flipped = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
        for damaged in flipped, whole[:place]:
            path.write_bytes(damaged)
            with pytest.raises(CnnError, match=r"model\.safetensors"):
                load_model(path)


def test_the_architecture_rests_on_no_default(model, path):
    save_model(model, path)
    with safe_open(path, "numpy") as file:
        graph = json.loads(file.metadata()["cnn"])["graph"]
    conv = {"filters": 2, "size": [3, 2], "stride": 1, "pad": 0, "dilation": 1, "groups": 1}
    assert [tuple(node[key] for key in ("name", "op", "inputs", "settings")) for node in graph] == [
        ("conv1", "conv", ["input"], conv | {"bias": True}),
        ("bn1", "bn", ["conv1"], {"eps": 1e-5}),
        ("relu1", "relu", ["bn1"], {}),
        ("res1", "add", ["relu1", "bn1"], {}),
        ("dense1", "dense", ["res1"], {"units": 2}),
    ]


def test_a_network_too_large_to_run_is_refused(path, monkeypatch):
    network = build(parse("gap, dense"), Shape(10**5, 10**5, 1), 2)
    weights = {it.name: np.zeros(it.shape, np.float32) for it in network.parameters}
    with monkeypatch.context() as patch:
        patch.setattr("cnn_cli.models.model.MAX_VALUES", 10**10)
        steps = Preprocessing((0,), (1,), 1, "resize")
        save_model(Model(network, weights, Classification(("a", "b")), steps, ""), path)
    with pytest.raises(CnnError, match="more than 8,000,000,000 values"):
        load_model(path)


def test_other_files_are_named_for_what_they_are(model, path, samples):
    safetensors.numpy.save_file({"w": np.zeros(3)}, path)
    for file, words in [
        (path, "from another program"),
        (path.parent, "Is a directory"),
        (path.with_name("other"), "no such model file"),
        (samples.parent / "LICENSE", "not a safetensors file"),
    ]:
        with pytest.raises(CnnError, match=words):
            load_model(file)


def test_weights_that_do_not_fit_are_never_written(model, path):
    del model.weights["bn1.running_var"]
    with pytest.raises(ValueError, match="do not fit"):
        save_model(model, path)
    assert not path.exists()
