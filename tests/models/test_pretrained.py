import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from cnn_cli.backends.cpu.backend import CpuBackend
from cnn_cli.models import pretrained
from cnn_cli.models.pretrained import PRETRAINED, DownloadError, load_pretrained
from cnn_cli.runtime.forward import ForwardPass
from cnn_cli.runtime.weights import to_store
from tests.io.web_server import serving
from tests.models import published_outputs


def ignore(_):
    pass


def or_skip(fetch, *arguments):
    try:
        return fetch(*arguments, ignore)
    except DownloadError as error:
        pytest.skip(error.message)


def outputs(model, x):
    backend = CpuBackend(2, ignore)
    store = to_store(model.network, model.weights, backend)
    untouched = np.ones(3, np.float32), np.zeros(3, np.float32)
    return ForwardPass(x, model.network, store, backend, untouched, len(x), frozen=True).outputs()


def timm_forward(tensors, x):
    """timm's ResNet, from its own key names."""
    import torch
    from torch.nn import functional

    w = {key: torch.tensor(array) for key, array in tensors.items()}

    def unit(x, conv, norm, stride=1):
        kernel = w[f"{conv}.weight"]
        y = functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2)
        parts = "running_mean", "running_var", "weight", "bias"
        return functional.batch_norm(y, *(w[f"{norm}.{part}"] for part in parts))

    x = functional.max_pool2d(unit(torch.tensor(x), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for stage, index in np.ndindex(4, 6):
        if f"{(block := f'layer{stage + 1}.{index}')}.conv1.weight" not in w:
            continue
        stride = 2 if stage and not index else 1
        y = x
        strides = (1, stride, 1) if f"{block}.conv3.weight" in w else (stride, 1)
        for n, each in enumerate(strides, 1):
            y = unit(y.relu() if n > 1 else y, f"{block}.conv{n}", f"{block}.bn{n}", each)
        if f"{block}.downsample.0.weight" in w:
            x = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).relu()
    return functional.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"]).numpy()


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_logits_on_the_tuned_kernels_are_pytorchs(name, samples):
    pytest.importorskip("torch")
    from PIL import Image

    model = or_skip(load_pretrained, name)
    tensors = safetensors.numpy.load(or_skip(pretrained._fetch, PRETRAINED[name].weights, name))
    photos = [
        Image.open(samples / file).convert("RGB").resize((224, 224))
        for file in ("chelsea.png", "coffee.png")
    ]
    x = ((np.array(photos) / 255 - 0.45) / 0.225).astype(np.float32)
    theirs = timm_forward(tensors, x.transpose(0, 3, 1, 2))
    np.testing.assert_allclose(outputs(model, x), theirs, rtol=0, atol=1e-3)


def test_resnet18_names_a_cat_and_no_two_classes_alike(cnn, samples):
    labels = or_skip(load_pretrained, "resnet18").labels
    assert len({label.casefold() for label in labels}) == 1000
    result = cnn("predict", samples / "chelsea.png", "-m", "resnet18")
    assert result.out.split("\t")[1] in ("Egyptian cat", "tabby", "tiger cat")
    assert (result.status, result.err) == (0, "")


@pytest.mark.parametrize(
    ("offline", "words", "requests"), [("0", "answered 404", 1), ("true", "HF_HUB_OFFLINE", 0)]
)
def test_a_failed_fetch_is_one_line_and_sends_no_token(
    offline, words, requests, cnn, samples, tmp_path, monkeypatch
):
    monkeypatch.setattr(pretrained, "cache_root", lambda: tmp_path)
    with serving(monkeypatch, lambda _: (404, {}, b"")) as hub:
        monkeypatch.setenv("HF_ENDPOINT", f"{hub.address}/mirror/")
        monkeypatch.setenv("HF_HUB_OFFLINE", offline)
        monkeypatch.setenv("HF_TOKEN", "hf_madeup")
        result = cnn("predict", samples / "chelsea.png", "-m", "resnet18")
    fetching, error = result.err.splitlines()
    assert (result.status, result.out) == (1, "")
    assert fetching.startswith("Fetching resnet18")
    assert words in error
    assert str(pretrained.cache_file("resnet18")) in error
    assert len(hub.asked) == requests
    assert all(it.startswith("/mirror/microsoft/resnet-50/resolve/") for it in hub.asked)
    assert "hf_madeup" not in str(hub.asked)
    assert not list(tmp_path.rglob("*.safetensors"))


def test_a_damaged_copy_in_the_cache_is_replaced(tmp_path, monkeypatch):
    stored, fetched = Path(__file__).parents[1] / "stored/format-1/crop.safetensors", []
    monkeypatch.setattr(pretrained, "cache_root", lambda: tmp_path)
    model = pretrained.load_model(stored)
    monkeypatch.setattr(pretrained, "_convert", lambda name, _: fetched.append(name) or model)
    (path := pretrained.cache_file("resnet18")).parent.mkdir()
    path.write_bytes(stored.read_bytes()[:-4] + b"junk")
    for _ in range(2):
        assert pretrained.load_pretrained("resnet18", print).preprocessing.framing == "crop"
    assert (len(fetched), list(path.parent.iterdir())) == (1, [path])


@pytest.mark.parametrize(("index", "case"), list(enumerate(published_outputs.CASES)))
def test_outputs_are_those_of_timm_and_transformers(index, case):
    name, *extent = case
    model = or_skip(lambda notify: load_pretrained(name, notify, tuple(extent)))
    ours = outputs(model, published_outputs.picture(*extent))[0, :: published_outputs.EVERY]
    theirs = json.loads(published_outputs.FILE.read_text())[index]
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-3)


def test_dinov2_has_no_classes_until_a_head_is_trained(cnn, samples, tmp_path):
    or_skip(load_pretrained, "dinov2_small")
    refused = cnn("predict", samples / "chelsea.png", "-m", "dinov2_small")
    assert (refused.status, refused.out) == (1, "")
    assert "Train a head" in refused.err
    rng, data, model = np.random.default_rng(0), tmp_path / "data.npz", tmp_path / "m.safetensors"
    labels = np.arange(24) % 2
    images = rng.integers(0, 100, (24, 28, 28, 3)) + 150 * np.eye(3)[labels, None, None]
    np.savez(data, x=images.astype(np.uint8), y=labels)
    line = "train", data, "--from", "dinov2_small", "--epochs", 1, "-o", model, "--size"
    assert "14x14 patches do not divide 30x30" in cnn(*line, 30).err
    assert cnn(*line, 28).status == 0
    scored = cnn("eval", data, "-m", model, "--split", "all", "--json")
    assert json.loads(scored.out)["accuracy"] == 1


@pytest.mark.parametrize("name", PRETRAINED)
def test_a_layer_of_each_is_a_kernel(name, cnn, samples, tmp_path):
    filters = or_skip(load_pretrained, name).network.nodes[0].output.shape.channels
    cnn("convolve", samples / "chelsea.png", "-k", f"{name}:conv1", "-o", tmp_path / "maps.npy")
    assert np.load(tmp_path / "maps.npy").shape[-1] == filters
