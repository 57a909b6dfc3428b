"""Training on picture files, and from a model that is already trained."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cnn_cli.graph.tensors import Shape
from cnn_cli.models import sources
from cnn_cli.models.file import load_model, save_model
from cnn_cli.models.model import Model, Preprocessing
from cnn_cli.models.pretrained import DownloadError, load_pretrained
from cnn_cli.nn.grammar import parse
from cnn_cli.nn.layers import build
from cnn_cli.runtime.weights import initial_weights
from cnn_cli.tasks.task import Classification
from cnn_cli.training import checkpoint, loop
from cnn_cli.views.training import TrainingView
from tests.training.bars import bars, save_bars
from tests.training.geometric import ARROW, changed, drawn

SMALL = "conv(8,3), bn, relu, maxpool(2), dense"
BLOCK = "res(conv(16,3,pad=1), bn, relu)"
BACKBONE = f"conv(16,8,stride=8), bn, relu, {BLOCK}, {BLOCK}, {BLOCK}, gap, dense"
COLOURS = {"red": (200, 60, 60), "green": (60, 200, 60), "blue": (60, 60, 200)}


def records(outcome):
    assert outcome.status == 0, outcome.err
    return [json.loads(line) for line in outcome.out.splitlines()]


def paint(folder, names=COLOURS, count=12, seed=0):
    """Noisy photos of mixed sizes."""
    rng = np.random.default_rng(seed)
    for name in names:
        os.makedirs(f"{folder}/{name}", exist_ok=True)
        for index in range(count):
            noise = rng.integers(-50, 50, (*rng.integers(70, 90, 2), 3))
            Image.fromarray(np.uint8(noise + COLOURS[name])).save(f"{folder}/{name}/{index}.JPG")


@pytest.fixture
def backbone(monkeypatch):
    """A small network in the pretrained one's place."""
    network = build(parse(BACKBONE), Shape(224, 224, 3), 2)
    weights = initial_weights(network, np.random.default_rng(0))
    steps = Preprocessing((0.5,) * 3, (0.25,) * 3, 255.0, "crop")
    model = Model(network, weights, Classification(("this", "that")), steps, "nothing")
    monkeypatch.setattr(sources, "load_pretrained", lambda *_: model)
    return model


def changed_layers(start, model):
    return {
        name.partition(".")[0]
        for name, array in model.weights.items()
        if not np.array_equal(array, start.weights[name])
    }


def test_a_few_photos_get_a_new_head_and_nothing_is_cropped(cnn, backbone):
    paint("photos")
    outcome = cnn("train", "photos", "--json", "--val", 0.25)
    epoch, done = records(outcome)
    model = load_model("model.safetensors")
    assert "From resnet18" in outcome.err
    assert epoch["train_accuracy"] == done["val_accuracy"] == 1
    assert changed_layers(backbone, model) == {"dense1"}
    assert (model.labels, model.preprocessing.framing) == (("blue", "green", "red"), "resize")
    (scored,) = records(cnn("eval", "photos", "--json"))
    assert np.sum(scored["confusion"]) == np.trace(scored["confusion"]) == 9


def test_a_few_mirror_images_train_more_than_the_head(cnn, backbone):
    images, labels = drawn([ARROW, changed(ARROW, -1)], 40, side=64)
    np.savez("arrows.npz", x_train=images, y_train=labels)
    assert "Not augmenting with flip" in cnn("train", "arrows.npz").err
    assert changed_layers(backbone, load_model("model.safetensors")) > {"dense1"}


def test_twelve_bit_scans_are_not_shown_to_the_network_as_black(cnn, backbone):
    rng = np.random.default_rng(0)
    for index in range(8):
        os.makedirs(f"scans/{index % 2}", exist_ok=True)
        pixels = rng.integers(4096, size=(64, 64), dtype=np.uint16)
        Image.fromarray(pixels).save(f"scans/{index % 2}/{index}.png")
    assert cnn("train", "scans").status == 0
    assert load_model("model.safetensors").preprocessing.mean[0] == pytest.approx(1 / 32, rel=0.05)


def test_more_epochs_reach_more_layers(cnn, backbone):
    paint("photos")
    reached = []
    for epochs in (1, 2, 6):
        *history, _ = records(cnn("train", "photos", "--epochs", epochs, "--val", 0, "--json"))
        assert [it["epoch"] for it in history] == [*range(1, epochs + 1)]
        reached.append(changed_layers(backbone, load_model("model.safetensors")))
    assert {"dense1"} == reached[0] < reached[1] < reached[2]
    assert "conv1" in reached[2] - reached[1]


@pytest.mark.parametrize(("count", "options"), [(3, ()), (12, ()), (3, ("--epochs", 5))])
def test_a_few_more_photos_only_nudge_the_head(cnn, backbone, count, options):
    paint("photos")
    paint("more", count=count, seed=1)
    cnn("train", "photos", "-o", "first")
    assert cnn("train", "more", "--from", "first", *options).status == 0
    first, second = load_model("first"), load_model("model.safetensors")
    assert (changed_layers(first, second) == {"dense1"}) == (count == 3 and not options)
    if count == 3 and not options:
        before, after = (it.weights["dense1.weight"] for it in (first, second))
        assert np.linalg.norm(after - before) < 0.1 * np.linalg.norm(before)


def test_time_is_spent_on_the_whole_network(cnn, backbone):
    paint("photos")
    *epochs, _ = records(cnn("train", "photos", "--time", 3, "--val", 0, "--json"))
    assert len(epochs) > 1
    assert changed_layers(backbone, load_model("model.safetensors")) > {"dense1"}


def test_predict_gives_the_loss_that_validation_found_through_frozen_layers(cnn, backbone):
    paint("photos/train")
    paint("photos/val", count=3, seed=1)
    *epochs, _ = records(cnn("train", "photos", "--epochs", 3, "--json"))
    chances = [
        guess["probability"]
        for it in records(cnn("predict", "photos/val", "--top", 3, "--json"))
        for guess in it["predictions"]
        if guess["label"] == Path(it["file"]).parent.name
    ]
    best = max(epochs, key=lambda it: (it["val_accuracy"], -it["val_loss"]))
    labelled = [line.split("\t") for line in cnn("predict", "photos/val").out.splitlines()]
    right = [Path(file).parent.name == label for file, label, _ in labelled]
    assert np.mean(right) == best["val_accuracy"]
    assert -np.log(chances).mean() == pytest.approx(best["val_loss"], rel=1e-3)


def test_fine_tuning_resumes_to_the_same_weights(cnn, backbone, monkeypatch):
    paint("photos")
    train = "train", "photos", "--epochs", 3, "--batch-size", 8
    cnn(*train, "-o", "unbroken")
    write = checkpoint.Checkpoint.write
    with monkeypatch.context() as patch:
        patch.setattr(loop, "_BURST_SECONDS", 0)
        patch.setattr(checkpoint.Checkpoint, "is_due", lambda *_: True)
        patch.setattr(checkpoint.Checkpoint, "write", lambda *state: [write(*state), 1 / 0])
        assert cnn(*train).status == 1
    assert "Resuming in epoch 2" in cnn(*train, "--resume").err
    assert Path("model.safetensors").read_bytes() == Path("unbroken").read_bytes()


@pytest.mark.parametrize("epochs", [(), ("--epochs", 1)])
def test_an_absurd_rate_is_not_ignored(cnn, backbone, epochs):
    paint("photos")
    outcome = cnn("train", "photos", "--lr", "1e9", *epochs)
    assert (outcome.status, "smaller --lr" in outcome.err) == (1, True)


def test_a_head_alone_follows_the_users_settings(cnn, backbone):
    paint("photos")
    models = set()
    for setting in (), ("--optimizer", "sgd"), ("--batch-size", 20), ("--weight-decay", 5):
        assert cnn("train", "photos", "--epochs", 1, *setting).status == 0
        models.add(Path("model.safetensors").read_bytes())
    assert len(models) == 4


def test_ctrl_c_just_after_the_heads_epoch_keeps_it(cnn, backbone, monkeypatch):
    paint("photos")
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch:
        patch.setattr(TrainingView, "_end_epoch", lambda *_: signal.raise_signal(signal.SIGINT))
        outcome = cnn("train", "photos", "--epochs", 3)
    signal.signal(signal.SIGINT, earlier)
    assert (outcome.status, "--resume" in outcome.err) == (130, True)
    assert len(load_model("model.safetensors").labels) == 3


def test_offline_it_gives_a_command_that_works(cnn, monkeypatch):
    def offline(*_):
        raise DownloadError("cannot download resnet18")

    monkeypatch.setattr(sources, "load_pretrained", offline)
    paint("my photos", count=4)
    outcome = cnn("train", "my photos")
    assert outcome.status == 1
    assert outcome.err.endswith("cnn train 'my photos' --arch scratch\n")
    assert cnn("train", "my photos", "--arch", "scratch", "--epochs", 1).status == 0


def test_the_real_resnet18_tells_crops_of_the_samples_apart(cnn, samples):
    try:
        load_pretrained("resnet18", lambda _: None)
    except DownloadError as error:
        pytest.skip(error.message)
    rng = np.random.default_rng(0)
    for name in ("chelsea", "coffee"):
        os.makedirs(f"photos/{name}")
        with Image.open(samples / f"{name}.png") as picture:
            for index, (left, top) in enumerate(rng.integers(100, size=(10, 2)).tolist()):
                crop = picture.convert("L").crop((left, top, left + 300, top + 190))
                crop.save(f"photos/{name}/{index}.jpg")
    assert records(cnn("train", "photos", "--val", 0.4, "--json"))[-1]["val_accuracy"] == 1


def test_from_keeps_what_was_learned_whatever_the_order_of_the_classes(cnn):
    save_bars("bars.npz")
    cnn("train", "bars.npz", "--arch", SMALL, "--epochs", 8, "-o", "first")
    first = load_model("first")
    weights = first.weights | {
        it: first.weights[it][::-1] for it in ("dense1.weight", "dense1.bias")
    }
    save_model(
        Model(first.network, weights, Classification(("2", "1", "0")), first.preprocessing, ""),
        "turned",
    )
    arguments = "--from", "turned", "--epochs", 1, "--lr", "1e-9", "--json"
    assert records(cnn("train", "bars.npz", *arguments))[-1]["test_accuracy"] == 1


@pytest.mark.parametrize("arch", [SMALL, "conv(8,3), relu, conv(3,8)"])
def test_from_learns_new_classes(cnn, arch):
    save_bars("bars.npz")
    cnn("train", "bars.npz", "--arch", arch, "--epochs", 8, "-o", "first")
    images, labels = bars(90, seed=5)
    names = np.where(labels == 2, "plain", "barred")
    np.savez("new.npz", x_train=images[:60], y_train=names[:60], x_test=images, y_test=names)
    *_, done = records(cnn("train", "new.npz", "--from", "first", "--epochs", 8, "--json"))
    assert done["test_accuracy"] >= 0.95
    assert load_model("model.safetensors").labels == ("barred", "plain")


def test_from_never_validates_on_what_the_first_model_trained_on(cnn):
    paint("photos", count=20)
    train = "train", "photos", "--epochs", 1, "--val", 0.5, "--size", 16
    cnn(*train, "--arch", SMALL, "-o", "first")
    outcome = cnn(*train, "--from", "first", "--seed", 1)
    (scored,) = records(cnn("eval", "photos", "--json"))
    unseen = np.sum(scored["confusion"])
    assert unseen == 15
    assert f"{60 - unseen} to train, {unseen} to validate" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(("--size", 20), "fit only 10x10"), (("--arch", "dense"), "does not go with --from")],
)
def test_from_refuses_what_the_model_cannot_do(cnn, arguments, words):
    save_bars("bars.npz")
    cnn("train", "bars.npz", "--arch", SMALL, "--epochs", 1, "-o", "first")
    outcome = cnn("train", "bars.npz", "--from", "first", *arguments)
    assert (outcome.status, words in outcome.err) == (2, True)


def test_from_never_tests_on_what_the_first_model_trained_on(cnn):
    save_bars("bars.npz")
    cnn("train", "bars.npz", "--arch", SMALL, "--epochs", 1, "--val", 0, "-o", "first")
    (old, old_labels), (new, new_labels) = bars(120), bars(9, seed=3)
    x_test, y_test = np.concatenate([old[:20], new]), np.concatenate([old_labels[:20], new_labels])
    save_bars("more.npz", seed=2, x_test=x_test, y_test=y_test)
    assert " of 9;" in cnn("train", "more.npz", "--from", "first", "--epochs", 1).out


def test_a_class_that_is_not_validated_is_named_and_unsure_is_no_class(cnn):
    paint("photos", ["red", "blue"])
    paint("photos", ["green"], count=3)
    paint("other", ["red"], seed=1)
    os.rename("other/red", "photos/_unsure")
    err = cnn("train", "photos", "--arch", SMALL, "--size", 8, "--epochs", 1).err
    assert "no picture of 'green'" in err
    assert load_model("model.safetensors").labels == ("blue", "green", "red")


@pytest.mark.parametrize("deep", [1, 24])
def test_an_array_gets_its_pictures_label_whatever_depth_was_trained_on(cnn, deep):
    for index, (image, label) in enumerate(zip(*bars(24), strict=True)):
        os.makedirs(f"scans/{label}", exist_ok=True)
        pixels = image[..., 0] * (np.uint16(257) if index < deep else np.uint8(1))
        Image.fromarray(pixels).save(f"scans/{label}/{index}.png")
    cnn("train", "scans", "--arch", SMALL, "--epochs", 3)
    np.save("8.npy", image)
    np.save("16.npy", image * np.uint16(257))
    lines = cnn("predict", "scans/2/23.png", "8.npy", "16.npy").out.splitlines()
    assert (len(lines), len({line.partition("\t")[2] for line in lines})) == (3, 1)


def test_a_rare_class_is_not_ignored(cnn):
    """The classes overlap, so a network that followed the counts would never name the rare one."""
    rng = np.random.default_rng(0)

    def draw(common, rare):
        labels = np.repeat([0, 1], [common, rare])
        return np.float32(rng.normal(labels, 1)).reshape(-1, 1, 1, 1), labels

    (x_train, y_train), (x_test, y_test) = draw(4000, 200), draw(2000, 2000)
    np.savez("rare.npz", x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
    out = cnn("train", "rare.npz", "--arch", "dense", "--augment", "none").out
    # The best possible is 69.1%, and following the counts gives 50%.
    assert 66 < float(out.partition("balanced accuracy")[2].partition("%")[0]) < 72


def test_damaged_pictures_are_named_before_the_first_step_and_left_alone(cnn):
    paint("photos", ["red", "blue"], count=10)
    whole = Path("photos/red/0.JPG").read_bytes()
    Path("photos/red/half.jpg").write_bytes(whole[: len(whole) // 2])
    Path("photos/blue/empty.jpg").touch()
    outcome = cnn("train", "photos", "--arch", SMALL, "--size", 8, "--epochs", 1)
    before = outcome.err.partition("epoch 1")[0]
    assert (outcome.status, "half.jpg" in before, "empty.jpg" in before) == (0, True, True)
    assert "18 to train, 2 to validate" in before
    assert len(list(Path("photos").glob("*/*"))) == 22


def test_a_network_that_does_not_fit_fails_before_the_pictures_are_loaded(cnn, monkeypatch):
    paint("photos", count=2)
    monkeypatch.setattr("cnn_cli.training.data.load", None)
    outcome = cnn(
        "train", "photos", "--size", 28, "--arch", "conv(8,3), maxpool(2), " * 4 + "dense"
    )
    assert (outcome.status, "conv4 gets 1x1x8" in outcome.err, "pad=same" in outcome.err) == (
        1,
        1,
        1,
    )


def test_the_report_has_each_trained_layers_gradient(cnn, backbone):
    paint("photos")
    assert cnn("train", "photos", "--epochs", 6, "--report", "run.html").status == 0
    page = Path("run.html").read_text()
    assert all(name in page for name in ("conv1", "bn4", "dense1", *COLOURS))
