"""Files that a release wrote, which every later one must read. See docs/model-file.md."""

import hashlib
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import safetensors.numpy
from PIL import Image
from safetensors import safe_open

from cnn_cli.data.datasets import find_dataset
from cnn_cli.data.digests import digest
from cnn_cli.graph.ops import OPS
from cnn_cli.models.file import FORMAT_VERSION, load_model
from cnn_cli.models.model import FRAMINGS
from cnn_cli.models.sources import open_model
from cnn_cli.training import checkpoint, workflow
from cnn_cli.training.checkpoint import Checkpoint
from cnn_cli.training.settings import TrainSettings

HERE = Path(__file__).parent
FOLDERS = sorted(HERE.glob("format-*"))
EXPECTED = {folder: json.loads((folder / "expected.json").read_bytes()) for folder in FOLDERS}
MODELS = {
    folder / name: it for folder in FOLDERS for name, it in EXPECTED[folder]["models"].items()
}
PRESENT = HERE / f"format-{FORMAT_VERSION}"
CHECKPOINT = Path("interrupted.checkpoint.npz")

each_model = pytest.mark.parametrize("path", MODELS, ids=lambda it: f"{it.parent.name}/{it.name}")


def test_the_present_format_has_every_layer_and_framing_stored():
    stored = [load_model(path) for path in PRESENT.glob("*.safetensors")]
    assert {it.op.kind for model in stored for it in model.network.nodes} == set(OPS)
    assert {model.preprocessing.framing for model in stored} == set(FRAMINGS)


@each_model
def test_a_model_opens_whole(path):
    model, expected = open_model(str(path), print), MODELS[path]
    steps, (mean, std, scale, framing) = model.preprocessing, expected["preprocessing"]
    assert list(model.network.input.shape) == expected["input"]
    assert (list(model.labels), model.trained_on) == (expected["labels"], expected["trained_on"])
    assert (steps.scale, steps.framing, model.seen_count) == (
        scale,
        framing,
        expected["seen"],
    )
    np.testing.assert_allclose([steps.mean, steps.std], [mean, std], rtol=1e-6)
    tensors = safetensors.numpy.load_file(path.with_suffix(".safetensors"))
    np.testing.assert_equal(model.weights, tensors)


@each_model
@pytest.mark.parametrize("threads", [None, 1, 3])
def test_a_model_gives_its_predictions(cnn, samples, monkeypatch, path, threads):
    """In NumPy, or with the tuned kernels on so many threads."""
    monkeypatch.setattr("cnn_cli.runtime.predictor.numpy_is_quicker", lambda *_: not threads)
    labels, predictions = MODELS[path]["labels"], MODELS[path]["predictions"]
    files = [samples / name for name in predictions]
    done = cnn("predict", *files, "-m", path, "--top", 10, "--json", "--threads", threads or 1)
    for line, expected in zip(done.out.splitlines(), predictions.values(), strict=True):
        guesses = {it["label"]: it["probability"] for it in json.loads(line)["predictions"]}
        # Decoders and resamplers may round a pixel the other way.
        assert guesses == pytest.approx(dict(zip(labels, expected, strict=True)), abs=5e-3)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda it: it.name)
def test_a_model_knows_what_it_trained_on(folder):
    data, digits = (folder / "seen.png").read_bytes(), find_dataset("digits", print)
    model = load_model(folder / "resize.safetensors")
    assert model.has_seen(np.uint64([digest(data), digest(data[1:])])).tolist() == [True, False]
    assert int.from_bytes(hashlib.sha256(data).digest()[4:8], "big") in model.seen_digests
    pixels = hashlib.sha256(Image.open(folder / "seen.png").tobytes()).digest()
    assert (int.from_bytes(pixels[4:8], "big") in model.seen_digests) == (folder.name != "format-1")
    model = load_model(folder / "digit.safetensors")
    assert [model.has_seen(it.all_digests()).sum() for it in (digits.train, digits.test)] == [
        2000,
        0,
    ]


def resume(cnn, folder, change=lambda record: record):
    shutil.copyfile(folder / "stripes.npz", "stripes.npz")
    shutil.copyfile(folder / CHECKPOINT, CHECKPOINT)
    with np.load(CHECKPOINT) as file:
        arrays = dict(file)
    record = json.loads(arrays.pop("record").item())
    if (changed := change(record)) != record:
        np.savez(CHECKPOINT, record=np.bytes_(json.dumps(changed)), **arrays)
    before = CHECKPOINT.read_bytes()
    return cnn(*EXPECTED[folder]["checkpoint"]["command"], "--resume"), before


def before_an_option_and_with_a_new_key(record):
    identity = {name: it for name, it in record["identity"].items() if name != "--seed"}
    return record | {"identity": identity, "later": 1}


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda it: it.name)
@pytest.mark.parametrize("change", [dict, before_an_option_and_with_a_new_key])
def test_a_checkpoint_goes_on_as_its_run_would_have(cnn, folder, change):
    done, _ = resume(cnn, folder, change)
    assert done.status == 0, done.err
    first, *_, last, _ = map(json.loads, done.out.splitlines())
    for epoch, name, tolerance in (first, "next_epoch", 1e-3), (last, "last_epoch", 0.05):
        expected = EXPECTED[folder]["checkpoint"][name]
        assert epoch["epoch"] == expected["epoch"]
        assert {key: epoch[key] for key in expected} == pytest.approx(expected, rel=tolerance)
    assert load_model("interrupted.safetensors").labels == ("across", "down, up", "斜め")
    assert not CHECKPOINT.exists()


def test_a_run_from_format_1_says_so_in_later_checkpoints(cnn, monkeypatch):
    monkeypatch.setattr(Checkpoint, "is_due", lambda *_: True)
    monkeypatch.setattr(Checkpoint, "remove", lambda _: None)
    assert resume(cnn, HERE / "format-1")[0].status == 0
    with np.load(CHECKPOINT) as file:
        record = json.loads(file["record"].item())
    assert (record["format"], record["first_format"]) == (checkpoint.FORMAT_VERSION, 1)


def test_a_newer_checkpoint_is_refused_and_left_alone(cnn):
    done, before = resume(cnn, PRESENT, lambda record: {"format": record["format"] + 1})
    assert done.status == 1
    assert f"{CHECKPOINT}: checkpoint format" in done.err
    assert "is newer than this cnn reads" in done.err
    assert CHECKPOINT.read_bytes() == before
    assert not Path("interrupted.safetensors").exists()


@pytest.mark.parametrize(
    "line",
    [
        "predict seen.png -m {}",
        "eval digits -m {}",
        "export {}",
        "shape {}",
        "train --from {} -o {}",
    ],
)
@pytest.mark.parametrize("name", ["new.safetensors", "new.onnx"])
def test_a_newer_model_is_refused_whatever_else_it_holds(cnn, line, name):
    metadata = {"cnn": json.dumps({"format": 99})}
    if name.endswith("onnx"):
        file = onnx.load(PRESENT / "resize.onnx")
        onnx.helper.set_model_props(file, metadata)
        file.opset_import[0].version = 99
        data = file.SerializeToString()
    else:
        tensor = {"dtype": "not invented yet", "shape": [1], "data_offsets": [0, 1]}
        header = json.dumps({"__metadata__": metadata, "w": tensor}).encode()
        data = len(header).to_bytes(8, "little") + header + b"\0"
    Path(name).write_bytes(data)
    shutil.copyfile(PRESENT / "seen.png", "seen.png")
    done = cnn(*line.replace("{}", name).split())
    assert (done.status, done.out) == (1, "")
    assert "format 99 is newer than this cnn reads" in done.err
    assert "Upgrade cnn" in done.err
    assert Path(name).read_bytes() == data
    assert {it.name for it in Path().iterdir()} == {name, "seen.png"}


def test_a_key_that_a_later_release_adds_is_ignored_yet_checksummed(tmp_path):
    """The checksum is worked out here as the manual describes it."""
    weights = safetensors.numpy.load_file(path := PRESENT / "resize.safetensors")
    with safe_open(path, "numpy") as file:
        record = json.loads(file.metadata()["cnn"]) | {"later": "é"}
    del record["sha256"]
    text = json.dumps(record, sort_keys=True, separators=(",", ":")).encode()
    arrays = b"".join(name.encode() + weights[name].tobytes() for name in sorted(weights))
    record["sha256"] = hashlib.sha256(text + arrays).hexdigest()
    safetensors.numpy.save_file(weights, tmp_path / "m", {"cnn": json.dumps(record)})
    assert list(load_model(tmp_path / "m").labels) == record["labels"]


def test_a_run_from_format_1_keeps_its_split_of_a_folder(tmp_path, monkeypatch):
    """Version 1.0 gave this digest, for a split that parts copies which differ in their bytes."""
    for index, pixels in enumerate(np.load(HERE / "format-1" / "stripes.npz")["x_train"]):
        (folder := tmp_path / str(index % 3)).mkdir(exist_ok=True)
        for name, comment in ("a", b""), ("b", b"#\n"):
            header = b"P6\n" + comment + b"8 8\n255\n"
            (folder / f"{index}{name}.ppm").write_bytes(header + pixels.tobytes())
    settings = TrainSettings(data=str(tmp_path), arch="gap, dense", resume=True)

    def prepared(is_format_1):
        run = SimpleNamespace()

        def identity(settings, dataset, *rest):
            run.dataset, run.identity = dataset, checkpoint.run_identity(settings, dataset, *rest)

        monkeypatch.setattr(workflow, "began_in_format_1", lambda _: is_format_1)
        monkeypatch.setattr(workflow, "run_identity", identity)
        monkeypatch.setattr(workflow, "on_each_device", lambda *_: None)
        workflow.train(settings, tmp_path / "model.safetensors", lambda _: None)
        return run

    earlier, now = prepared(True), prepared(False)
    assert earlier.identity["data"][2] == 13448157125774255114
    assert np.isin(earlier.dataset.validation.digests, earlier.dataset.train.digests).any()
    assert not np.isin(now.dataset.validation.digests, now.dataset.train.digests).any()
