import json
import os
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image

from cnn_cli.models.file import load_model
from tests.training.bars import bars, save_bars

SMALL = "conv(8,3), bn, relu, maxpool(2), flatten, dense"
QUICK = ("--arch", SMALL, "--epochs", 2)


@pytest.fixture
def data(tmp_path):
    def save(count=120, **arrays):
        save_bars(tmp_path / "bars.npz", count, **arrays)
        return "bars.npz"

    return save


def records(outcome):
    assert outcome.status == 0, outcome.err
    return [json.loads(line) for line in outcome.out.splitlines()]


def test_bare_train_learns_digits_and_predict_reads_the_samples(cnn, samples):
    *_, done = records(cnn("train", "--json"))
    assert done["test_accuracy"] >= 0.975
    lines = [line.split("\t") for line in cnn("predict", samples / "digits").out.splitlines()]
    assert len(lines) >= 10
    assert [label for _, label, _ in lines] == [os.path.basename(file)[0] for file, _, _ in lines]


def test_default_settings_reach_99_percent_on_mnist(cnn, public_data):
    *_, done = records(cnn("train", public_data / "mnist", "--json"))
    assert done["test_accuracy"] >= 0.99


def test_json_has_an_event_for_each_epoch_then_the_result(cnn, data):
    *epochs, done = records(cnn("train", data(), *QUICK, "--json"))
    assert [it["epoch"] for it in epochs] == [1, 2]
    assert list(epochs[0]) == [
        *("event", "epoch", "loss", "train_accuracy", "val_loss", "val_accuracy"),
        *("seconds", "images_per_second"),
    ]
    assert list(done) == ["event", "model", "val_accuracy", "test_accuracy", "seconds"]
    assert done["model"] == "model.safetensors"
    assert done["val_accuracy"] == max(it["val_accuracy"] for it in epochs)
    assert sorted(os.listdir()) == ["bars.npz", "model.safetensors"]


def test_an_accuracy_comes_with_its_count_and_interval(cnn, data):
    from scipy.stats import binomtest

    low, _ = binomtest(30, 30).proportion_ci(method="wilson")
    out = cnn("train", data(), "--arch", SMALL).out
    assert f"test accuracy        100.00% (30 of 30; 95% interval {low:.1%}-100.0%)" in out


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize("device", [(), ("--gpu",)], ids=["cpu", "gpu"])
def test_it_learns_and_predict_agrees(cnn, data, strict_cupy, optimizer, device):
    arguments = ("--arch", SMALL, "--epochs", 6, "--optimizer", optimizer, *device, "--json")
    assert records(cnn("train", data(), *arguments))[-1]["test_accuracy"] == 1
    images, labels = bars(6, seed=1)
    for index, image in enumerate(images):
        Image.fromarray(image[..., 0]).save(f"{index}.png")
    guesses = records(cnn("predict", *(f"{index}.png" for index in range(6)), *device, "--json"))
    assert [it["predictions"][0]["label"] for it in guesses] == list(map(str, labels))
    assert bool(strict_cupy.calls) == bool(device)


def test_the_seed_decides_the_weights_and_earlier_models_are_kept(cnn, data, tmp_path):
    for seed in (5, 5, 6):
        outcome = cnn("train", data(), *QUICK, "--seed", seed)
    assert "model.2.safetensors" in outcome.err
    first, second, third = (
        (tmp_path / f"model{n}.safetensors").read_bytes() for n in (".1", ".2", "")
    )
    assert first == second != third


def test_the_test_split_steers_nothing(cnn, data, tmp_path):
    cnn("train", data(), *QUICK, "-o", "a")
    cnn("train", data(x_test=255 - bars(30)[0]), *QUICK, "-o", "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_the_weights_that_validated_best_are_saved(cnn, data):
    # Most validation labels are wrong, so learning does not help. The test split repeats them.
    images, labels = bars(60, seed=2)
    wrong = np.where(np.arange(60) < 40, (labels + 1) % 3, labels)
    file = data(x_val=images, y_val=wrong, x_test=images, y_test=wrong)
    outcome = cnn("train", file, "--arch", SMALL, "--epochs", 30, "--patience", 3, "--json")
    *epochs, done = records(outcome)
    best = max(epochs, key=lambda it: (it["val_accuracy"], -it["val_loss"]))
    assert len(epochs) == best["epoch"] + 3 < 30
    assert f"Saved epoch {best['epoch']} " in outcome.err
    assert done["test_accuracy"] == done["val_accuracy"] == best["val_accuracy"]


@pytest.mark.parametrize("count", [33, 10])
def test_a_ragged_or_oversized_batch_still_takes_steps(cnn, data, count):
    arguments = ("--arch", SMALL, "--epochs", 8, "--batch-size", 32, "--val", 0, "--json")
    *epochs, done = records(cnn("train", data(count), *arguments))
    assert epochs[-1]["loss"] < epochs[0]["loss"] / 2
    assert done["val_accuracy"] is epochs[0]["val_loss"] is None


def test_batch_norm_is_ready_after_a_very_short_run(cnn, data):
    images, labels = bars(64)
    arguments = ("--epochs", 5, "--val", 0, "--augment", "none", "--json")
    *epochs, _ = records(cnn("train", data(64, x_test=images, y_test=labels), *arguments))
    (scored,) = records(cnn("eval", "bars.npz", "--json"))
    assert scored["accuracy"] == epochs[-1]["train_accuracy"] == 1


def test_batch_norm_is_ready_after_one_short_epoch(cnn, data):
    arguments = ("--arch", "resnet9", "--epochs", 1, "--batch-size", 8, "--val", 0, "--json")
    assert records(cnn("train", data(), *arguments, "--augment", "none"))[-1]["test_accuracy"] > 0.9


def test_a_constant_channel_trains_normally(cnn, data):
    (x_train, _), (x_test, _) = bars(120, channels=3), bars(30, channels=3)
    x_train[..., 1] = x_test[..., 1] = 7
    file = data(x_train=x_train, x_test=x_test)
    outcome = cnn("train", file, "--arch", SMALL, "--epochs", 8, "--augment", "none", "--json")
    assert records(outcome)[-1]["test_accuracy"] == 1


def test_size_resizes_and_time_ends_the_run(cnn, data):
    *epochs, _ = records(
        cnn("train", data(), "--arch", SMALL, "--size", "12x16", "--time", 0.3, "--json")
    )
    assert epochs[-1]["loss"] < epochs[0]["loss"] or len(epochs) == 1
    assert load_model("model.safetensors").network.input.shape == (12, 16, 1)


@pytest.mark.parametrize("arch", [SMALL, "conv(4,3), relu, dense", "conv(4,3), tanh, dense"])
def test_a_diverging_run_leaves_the_earlier_model(cnn, data, tmp_path, arch):
    (tmp_path / "model.safetensors").write_text("earlier")
    outcome = cnn("train", data(), "--arch", arch, "--lr", "1e9")
    assert outcome.status == 1
    assert "smaller --lr" in outcome.err
    assert (tmp_path / "model.safetensors").read_text() == "earlier"
    assert sorted(os.listdir()) == ["bars.npz", "model.safetensors"]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (("--arch", "conv(8,3), rleu, dense"), 2, "Did you mean 'relu'?"),
        (("--arch", "conv(8,11), dense"), 1, "conv1 gets 10x10x1"),
        (("--arch", "dense(7)"), 1, "3 classes"),
        (("--arch", "dense(900000), dense(900000), dense"), 1, "the limit is"),
        (("--arch", "dense(9), bn, dense", "--batch-size", "1"), 2, "--batch-size above 1"),
        (("--augment", "flop"), 2, "Did you mean 'flip'?"),
        (("--augment", "zoom:lots"), 2, "from 0 to 0.9"),
        (("--augment", "auto,flip"), 2, "stands alone"),
        (("--time", "1e308"), 2, "at most"),
        (("--optimizer", "adam"), 2, "Did you mean 'adamw'?"),
        (("--val", "0", "--patience", "2"), 2, "needs validation"),
        (("--precision", "bf16"), 2, "needs --gpu"),
        (("-o", "nowhere/model"), 1, "no folder nowhere"),
        (("-o", "cat.JPG"), 2, "names a picture"),
        (("-o", "-"), 2, "cannot share stdout"),
        (("--from", ""), 2, "is empty"),
        (("--size", ""), 2, "takes N or HxW"),
        (("-o", ""), 2, "is empty"),
        (("-o", "bars.npz/"), 1, "not a folder"),
        (("--size", "3000"), 2, "passes the limit"),
        (("-o", "bars.npz"), 2, "is the data set"),
    ],
)
def test_bad_settings_get_one_line_and_no_file(cnn, data, arguments, status, words):
    outcome = cnn("train", data(), *arguments)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (status, "", 1)
    assert words in outcome.err
    assert os.listdir() == ["bars.npz"]


@pytest.mark.parametrize("folder", ["new/deep/", "."])
def test_a_folder_gets_the_usual_name(cnn, data, folder):
    *_, done = records(cnn("train", data(), *QUICK, "-o", folder, "--json"))
    assert os.path.samefile(done["model"], os.path.join(folder, "model.safetensors"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--size", 2000, "--arch", "conv(512,3), bn, gap, dense"), "activations"),
        (("--augment", "flop"), "Did you mean"),
        (("--devices", "0"), "needs --gpu"),
    ],
)
def test_what_cannot_work_is_refused_before_the_pictures_are_read(
    cnn, data, monkeypatch, arguments, words
):
    monkeypatch.delattr("cnn_cli.training.data.load")
    assert words in cnn("train", data(), *arguments).err


@pytest.mark.parametrize("arch", ["resnet9", "conv(64,3), relu, maxpool(2), dense"])
def test_the_memory_asked_for_in_advance_is_a_floor(cnn, data, monkeypatch, arch):
    asked = []
    monkeypatch.setattr("cnn_cli.training.limits.check_memory", asked.append)
    tracemalloc.start()
    outcome = cnn("train", data(36), "--arch", arch, "--size", 64, "--epochs", 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert outcome.status == 0
    assert peak / 20 < asked[0] < peak


def test_a_full_disk_is_found_before_training(cnn, data, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=100))
    outcome = cnn("train", data(), *QUICK)
    assert (outcome.status, outcome.err.count("\n"), "no room" in outcome.err) == (1, 1, True)


def test_gpu_without_cupy_says_what_to_install(cnn, data, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    outcome = cnn("train", data(), "--gpu")
    assert outcome.status == 1
    assert "cuda13" in outcome.err


def test_two_runs_on_one_output_are_refused(cnn, data):
    with FileLock(".model.safetensors.lock"):
        outcome = cnn("train", data(), *QUICK)
    assert outcome.status == 1
    assert "another run" in outcome.err
