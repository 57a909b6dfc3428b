"""Pictures pass through in strips, and many files through processes, with the same results."""

import json
import os
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from cnn_cli.filtering import strips
from cnn_cli.io.files import inputs
from cnn_cli.io.images import png_prefetch, rows
from cnn_cli.io.images.codecs import jpeg, png, via_vips


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@pytest.fixture
def as_if_large(monkeypatch):
    """Call it, and small pictures are treated as the largest are."""

    def shrink(strip_values=1000):
        monkeypatch.setattr(rows, "STRIP_VALUES", strip_values)
        monkeypatch.setattr(strips, "STRIP_VALUES", strip_values)
        monkeypatch.setattr(rows, "HELD_BYTES", 0)
        monkeypatch.setattr(jpeg, "HELD_BYTES", 0)
        monkeypatch.setattr(inputs, "PIECE_BYTES", 0)
        monkeypatch.setattr(png, "SMALL_BYTES", 0)
        monkeypatch.setattr(png_prefetch, "PIECE_BYTES", 1 << 40)

    return shrink


@pytest.mark.parametrize(("suffix", "channels"), [("png", 3), ("png", 4), ("tif", 4), ("jpg", 3)])
@pytest.mark.parametrize(
    "line",
    [
        "convolve -k gaussian:2 --then sobel --then box:4 --stride 2x1",
        "convolve -k edge --range stretch --gray --dilation 9",
        "convolve -k blur --padding 30 --border wrap",
        "convolve -k blur --padding 200 --border reflect",
        "convolve -k blur --padding 40 --border mean",
        "convolve -k edge -k emboss --sheet",
        "pool --mode median --size 3 --stride 7 --padding 1",
        "pool --mode avg --size 70x9 --ceil",
    ],
)
def test_strips_give_the_whole_pictures_result(cnn, as_if_large, line, suffix, channels):
    # libvips would read a name's brackets as options.
    Image.fromarray(noise(150, 40, channels)).save(name := f"a[1].{suffix}")
    assert cnn(*line.split(), name, "-o", "whole.png", "--threads", 1).status == 0
    as_if_large()
    assert cnn(*line.split(), name, "-o", "strips.png", "--threads", 3).status == 0
    whole, streamed = (np.asarray(Image.open(each), int) for each in ("whole.png", "strips.png"))
    assert abs(whole - streamed).max() <= 1
    assert np.mean(whole != streamed) < 0.01


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(("rank", "side"), [(1, 21), (2, 15), (13, 13)])
def test_quick_algorithms_round_to_the_float64_answer(cnn, as_if_large, rank, side, dtype):
    rng, top = np.random.default_rng(rank), np.iinfo(dtype).max
    weights = rng.random((side, rank)) @ rng.random((rank, side))
    np.save("k.npy", weights := weights / weights.sum())
    Image.fromarray(pixels := rng.integers(0, top, (170, 190), dtype)).save("a.png")
    as_if_large()
    cnn("convolve", "a.png", "-k", "k.npy", "-o", "b.png")
    exact = ndimage.correlate(pixels * 1.0, weights, mode="nearest")
    assert abs(np.asarray(Image.open("b.png")) - exact).max() < 0.5 + 1e-6 * top


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
def test_a_tall_picture_is_decoded_once_and_never_held(cnn, as_if_large, monkeypatch, suffix):
    Image.fromarray(pixels := noise(12000, 100, 3)).save(name := f"a.{suffix}")
    line = "convolve", name, "-k", "gaussian:1", "--then", "edge", "-o", f"b.{suffix}"
    as_if_large(6000)
    cnn(*line, "--threads", 2)
    loads, load = [], via_vips.load
    monkeypatch.setattr(via_vips, "load", lambda *a, **k: loads.append(a) or load(*a, **k))
    tracemalloc.start()
    status = cnn(*line, "--threads", 2).status
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (status, len(loads)) == (0, 1)
    assert peak < pixels.nbytes / 2


@pytest.mark.parametrize("output", ["b.png", "b.npy", "-"])
@pytest.mark.parametrize("stride", [1, 500])
def test_damage_met_late_leaves_nothing(cnn, as_if_large, output, stride):
    for name, height in (("short.png", 390), ("a.png", 400)):
        Image.fromarray(noise(height, 40, 3)).save(name)
    header = 33
    Path("a.png").write_bytes(
        Path("a.png").read_bytes()[:header] + Path("short.png").read_bytes()[header:]
    )
    os.remove("short.png")
    as_if_large()
    outcome = cnn("pool", "a.png", "--stride", stride, "-o", output)
    assert outcome.err.startswith("error: a.png is a damaged PNG file")
    assert (outcome.status, outcome.stdout, os.listdir()) == (1, b"", ["a.png"])


def start_batch(folder, count, *options):
    (folder / "in").mkdir()
    for index in range(count):
        Image.new("L", (200, 200), index % 100).save(folder / "in" / f"{index}.png")
    (folder / "in" / "5.png").write_bytes(b"")
    line = [sys.executable, "-m", "cnn_cli", "convolve", "in", "-o", "out/", "--json", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A background job ignores SIGINT, and its children would inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    batch = subprocess.Popen([*line, "--threads", "2"], cwd=folder, start_new_session=True, **pipes)
    signal.signal(signal.SIGINT, before)
    return batch


def test_a_large_batch_reports_in_order(tmp_path):
    batch = start_batch(tmp_path, 40, "-k", "2")
    out, err = batch.communicate()
    records = [json.loads(line) for line in out.splitlines()]
    assert [record["input"] for record in records] == [f"in/{index}.png" for index in range(40)]
    assert (batch.returncode, records.pop(5)["error"]) == (1, "in/5.png is empty")
    assert "wrote 39 files" in err
    for record in records:
        path = tmp_path / record["output"]
        assert Image.open(path).getpixel((0, 0)) == 2 * int(path.stem)


@pytest.mark.skipif(os.name != "posix", reason="it sends signals")
@pytest.mark.parametrize(
    ("send", "number"), [("killpg", "SIGINT"), ("killpg", "SIGTERM"), ("kill", "SIGTERM")]
)
def test_an_interrupted_batch_leaves_only_whole_files(tmp_path, send, number):
    batch = start_batch(tmp_path, 400, "-k", "motion:61:30")
    batch.stdout.readline()
    getattr(os, send)(batch.pid, getattr(signal, number))
    _, err = batch.communicate(timeout=60)
    assert batch.returncode == (-signal.SIGINT if number == "SIGINT" else 130)
    assert "Traceback" not in err
    written = list((tmp_path / "out").iterdir())
    assert 0 < len(written) < 399
    assert {path.suffix for path in written} == {".png"}


@pytest.mark.parametrize("depth", [(), ("--depth", 8)])
def test_a_bank_streams_into_one_array(cnn, as_if_large, depth):
    Image.fromarray(noise(300, 40, 3)).save("a.png")
    kernels = "gaussian:6", "sobel", "edge"
    for index, kernel in enumerate(kernels):
        cnn("convolve", "a.png", "-k", kernel, "-o", f"{index}.npy", *depth)
    as_if_large(2_000)
    cnn("convolve", "a.png", *(f"--kernel={it}" for it in kernels), "-o", "all.npy", *depth)
    apart = np.concatenate([np.load(f"{index}.npy") for index in range(3)], axis=2)
    np.testing.assert_allclose(np.load("all.npy"), apart, atol=1e-3)


@pytest.mark.parametrize("shape", [(2, 60_000), (20_000, 2)])
@pytest.mark.parametrize(
    "line",
    [
        "convolve -k k.npy",
        "convolve -k gaussian:4 --then sobel",
        "pool --mode median --size 7 --stride 1 --padding same",
    ],
)
def test_a_thin_picture_takes_memory_in_proportion(cnn, as_if_large, line, shape):
    np.save("k.npy", np.random.default_rng(0).random((31, 31)) / 480)
    np.save("a.npy", noise(*shape))
    command = *line.split(), "a.npy", "--padding", "same", "--threads", 1, "--depth", 8, "-o"
    cnn(*command, "large.npy")
    as_if_large(20_000)
    tracemalloc.start()
    status = cnn(*command, "small.npy").status
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert status == 0
    assert peak < 12_000_000
    assert abs(np.load("small.npy").astype(int) - np.load("large.npy")).max() <= 1


@pytest.mark.parametrize("line", ["pool", "convolve -k edge --range stretch"])
@pytest.mark.parametrize("damaged", [False, True])
def test_a_head_start_changes_nothing(cnn, as_if_large, monkeypatch, line, damaged):
    """The strips that are decoded early are only some, and stretching reads them twice."""
    Image.fromarray(noise(100 if damaged else 400, 40, 3)).save("rows.png")
    Image.fromarray(noise(400, 40, 3)).save("a.png")
    Path("a.png").write_bytes(Path("a.png").read_bytes()[:33] + Path("rows.png").read_bytes()[33:])
    expected = cnn(*line.split(), "a.png", "-o", "-", "--format", "ppm", "--threads", 1)
    as_if_large()
    monkeypatch.setattr(png_prefetch, "PIECE_BYTES", 0)
    monkeypatch.setattr(png_prefetch, "STRIP_VALUES", 600)
    claimed, claim = [], via_vips.claim
    monkeypatch.setattr(via_vips, "claim", lambda at: claimed.append(claim(at)) or claimed[-1])
    outcome = cnn(*line.split(), "a.png", "-o", "-", "--format", "ppm", "--threads", 2)
    assert claimed[0].step == 5
    assert (outcome.status, outcome.stdout) == (damaged, expected.stdout)
    assert outcome.err.startswith("error: a.png is a damaged PNG file") == damaged


def test_a_thin_pictures_sheet_has_small_labels(cnn):
    Image.fromarray(noise(2, 6000)).save("a.png")
    assert (
        cnn("convolve", "a.png", "-k", "edge", "-k", "blur", "--sheet", "-o", "b.png").status == 0
    )
    assert Image.open("b.png").height < 40
