"""Every command sees the same pictures in a folder, and none takes results for originals."""

import json
from glob import glob
from pathlib import Path

import pytest
from PIL import Image

from cnn_cli.data.datasets import find_dataset

MODEL = Path(__file__).parents[1] / "stored/format-1/resize.safetensors"
PHOTOS = ["photos/cat/a.png", "photos/dog/b.png"]


def pictures(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), "red").save(name, "PNG")


def trained_on(folder):
    return [Path(path).as_posix() for path in find_dataset(folder, [].append).train.paths]


def inputs_of(result, key="input"):
    assert result.status == 0, result.err
    return [Path(json.loads(line)[key]).as_posix() for line in result.out.splitlines()]


def test_system_folders_are_skipped_by_every_command(cnn):
    systems = "@eaDir/a.png", "#recycle", "@Recycle", ".@__thumb", "$RECYCLE.BIN", "lost+found"
    systems += "System Volume Information", "__MACOSX", "@Recently-Snapshot", "#snapshot"
    wanted = [*PHOTOS, "photos/recycler/c.png"]
    pictures(*wanted, *(f"photos/{top}{it}/x.png" for it in systems for top in ("", "cat/")))
    assert trained_on("photos") == wanted
    assert inputs_of(cnn("pool", "photos", "-o", "out/", "--json")) == wanted
    for arguments in ["photos"], sorted(glob("photos/*")):
        assert inputs_of(cnn("predict", *arguments, "-m", MODEL, "--json"), "file") == wanted


@pytest.mark.parametrize("out", ["photos/out/", "photos/more/out/", "photos/cat/out/"])
@pytest.mark.parametrize("pattern", ["photos", "photos/*", "photos/*/*.png", "list"])
def test_results_inside_the_input_are_not_data_on_any_run(cnn, pattern, out):
    pictures(*PHOTOS)
    for _ in range(2):
        Path("list").write_text("\n".join(sorted(glob("photos/**/*.png", recursive=True))))
        named = ["--files-from", "list"] if pattern == "list" else sorted(glob(pattern))
        named = [it for it in named if Path(it).name != "more"]
        assert inputs_of(cnn("convolve", *named, "-k", "blur", "-o", out, "--json")) == PHOTOS
        assert trained_on("photos") == PHOTOS
    assert inputs_of(cnn("pool", "photos", "-o", "pooled/", "--json")) == PHOTOS
    assert len(inputs_of(cnn("pool", out, "-o", "again/", "--json"))) == 2


@pytest.mark.parametrize("source", ["raw/{}", "raw/{}/x.png", "{}.png", "raw/{0} more/{0}"])
def test_results_elsewhere_make_classes(cnn, source):
    for label in "cat", "dog":
        pictures(f"raw/{label}/x.png", f"more/{label}/y.png", f"{label}.png")
        assert cnn("pool", *source.format(label).split(), "-o", f"data/{label}/").status == 0
    assert find_dataset("data", print).labels == ("cat", "dog")


def test_one_class_may_be_made_from_another(cnn):
    pictures("data/sharp/a.png")
    cnn("convolve", "data/sharp", "-k", "blur", "-o", "data/blurred/")
    assert find_dataset("data", print).labels == ("blurred", "sharp")


def test_a_folder_that_only_looks_empty_is_marked_but_one_with_originals_is_not(cnn):
    pictures(*PHOTOS, "photos/out/.DS_Store", "photos/out/Thumbs.db")
    cnn("pool", "photos", "-o", "photos/out/")
    cnn("pool", "photos", "-o", "photos/dog/")
    assert find_dataset("photos", print).labels == ("cat", "dog")


@pytest.mark.parametrize("option", ["--sort-into", "--heatmap", "-o"])
def test_originals_where_the_results_go_are_named(cnn, option):
    pictures("q/a.png", "q/2020/b.png", "q/2020/may/c.png")
    command = ["pool"] if option == "-o" else ["predict", "-m", MODEL]
    result = cnn(*command, "q", option, Path("q/2020").absolute(), "--json")
    assert (result.status, result.out.count("\n")) == (0, 1)
    assert f"2, as {Path('q/2020/b.png')}" in result.err
