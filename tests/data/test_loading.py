import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cnn_cli import concurrency
from cnn_cli.data import cached_decoding, decoding, loading, picture_cache
from cnn_cli.data.datasets import find_dataset
from cnn_cli.data.digests import digest
from cnn_cli.data.loading import load, native_shape
from cnn_cli.data.preprocessing.framing import prepare_array, read_input, to_unit
from cnn_cli.data.sample_stats import SampleStats
from cnn_cli.errors import CnnError, UsageError
from cnn_cli.graph.tensors import Shape
from cnn_cli.io.units import Units, levels_of
from tests.data.test_preprocessing import model

SHAPE = Shape(6, 8, 3)


def save(name, shape=SHAPE, dtype=np.uint8, top=255, **options):
    pixels = (np.random.default_rng(list(name.encode())).random(shape) * top).astype(dtype)
    Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(Path("photos", name), **options)
    return pixels


@pytest.fixture(autouse=True)
def decoded(monkeypatch, tmp_path):
    """The names of the files that were decoded, in an empty folder with its own cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(picture_cache, "cache_folder", lambda: tmp_path / "cache" / "pictures")
    monkeypatch.setattr(concurrency, "_may_fork", False)
    monkeypatch.setattr(decoding, "_CHUNK_BYTES", 1000)
    names = set()

    def counted(data, name, *form):
        names.add(Path(name).name)
        return read_input(data, name, *form)

    monkeypatch.setattr(decoding, "read_input", counted)
    return names


@pytest.fixture
def photos():
    return [save(f"{'ab'[number // 10]}/{number}.png") for number in range(20)]


def loaded(shape=SHAPE, **options):
    told = []
    data = load(
        find_dataset("photos", told.append), shape, threads=2, notify=told.append, **options
    )
    return data, [event for event in told if isinstance(event, str)]


def pixels_of(data):
    return data.train.images[data.train.rows]


def entries():
    return sorted(picture_cache.cache_folder().iterdir())


@pytest.mark.parametrize("deep", [False, True])
@pytest.mark.parametrize("shape", [Shape(9, 5, 3), Shape(9, 5, 1)])
def test_training_sees_what_prediction_will(photos, shape, deep):
    save("a/large.JPG", (300, 200, 3), format="JPEG")
    save("a/clear.png", (20, 30, 4))
    save("b/grey.bmp", (7, 3))
    if deep:
        save("b/deep.png", (11, 11), np.uint16, 65535)
        save("b/float.tif", (11, 11), np.float32, 1)
    for _ in "cold", "cached":
        data, told = loaded(shape)
        assert (data.train.images.dtype, told) == (np.float32 if deep else np.uint8, [])
        split = data.train
        for path, pixels, number in zip(
            split.files, pixels_of(data), split.stored_digests(), strict=True
        ):
            contents = Path(path).read_bytes()
            expected = to_unit(read_input(contents, path, shape, data.framing, Units()))
            np.testing.assert_allclose(pixels / np.float32(data.scale), expected, 2e-7 * deep)
            assert number == digest(contents)


@pytest.mark.parametrize(
    ("name", "dtype", "scale"), [("1.png", np.uint16, 65535), ("1.tif", np.float32, 255)]
)
def test_deep_pictures_keep_their_values(name, dtype, scale):
    pictures = [save(f"{label}/{name}", (6, 8), dtype, scale) for label in "ab"]
    data, _ = loaded(Shape(6, 8, 1))
    assert data.scale == scale
    np.testing.assert_allclose(pixels_of(data)[..., 0], pictures, rtol=2e-7)


def test_the_native_shape_is_the_upright_median():
    exif = Image.Exif()
    exif[274] = 6
    save("a/1.jpg", (2, 4), exif=exif)
    Image.new("RGB", (2, 4), "grey").save("photos/a/2.png")
    save("b/3.png", (90, 70, 2))
    Path("photos/b/4.png").touch()
    assert native_shape(find_dataset("photos", print)) == (4, 2, 1)
    save("b/5.png", (4, 2, 3))
    assert native_shape(find_dataset("photos", print)) == (4, 2, 3)


def test_damaged_files_are_named_on_every_run_and_left_out(photos):
    Path("photos/a/empty.jpg").touch()
    save("b/half.jpg", (64, 64, 3))
    os.truncate("photos/b/half.jpg", os.path.getsize("photos/b/half.jpg") // 2)
    for _ in "cold", "cached":
        data, (first, second) = loaded()
        assert "empty.jpg is empty" in first
        assert "half.jpg is a damaged" in second
        np.testing.assert_array_equal(pixels_of(data), photos)
        assert data.train.targets.tolist() == [0] * 10 + [1] * 10
    assert len(list(Path("photos").glob("*/*"))) == 22


def test_nothing_readable_is_an_error(photos):
    paths = list(Path("photos").glob("*/*"))
    for path in paths:
        Image.new("L", (50, 50), "white").save(path)
    with pytest.raises(CnnError, match="no picture of photos can be read"):
        loaded(framing="digit")
    for path in paths:
        path.write_text("<html>")
    with pytest.raises(CnnError, match="no picture of photos can be read"):
        loaded()


def test_only_changed_and_added_files_are_decoded_again(photos, decoded):
    loaded()
    decoded.clear()
    np.testing.assert_array_equal(pixels_of(loaded()[0]), photos)
    assert not decoded
    before = os.stat("photos/a/0.png")
    Path("photos/a/0.png").write_bytes(Path("photos/a/1.png").read_bytes())
    os.utime("photos/a/0.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    Path("photos/b/19.png").unlink()
    added = save("b/20.png")
    data, _ = loaded()
    np.testing.assert_array_equal(pixels_of(data), [photos[1], *photos[1:19], added])
    assert (decoded, len(entries()), len(data.train.images)) == ({"0.png", "20.png"}, 1, 20)


def test_the_depth_follows_the_files_not_the_cache(photos, monkeypatch):
    # The sample misses the deep picture.
    monkeypatch.setattr(
        loading, "sample_stats", lambda _: SampleStats(SHAPE, np.dtype("u1"), levels_of(photos[0]))
    )
    loaded()
    save("b/deep.png", (6, 8), np.uint16, 65535)
    np.testing.assert_array_equal(pixels_of(loaded()[0])[:20], photos)
    Path("photos/b/deep.png").unlink()
    np.testing.assert_array_equal(pixels_of(loaded()[0]), photos, strict=True)


def test_a_damaged_cache_is_made_again(photos):
    loaded()
    whole = entries()[0].read_bytes()
    places = 0, 2000, *range(len(whole) - 20, len(whole))
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    for damaged in b"", whole[:5], whole[:-1], bytes(len(whole)), *flipped:
        entries()[0].write_bytes(damaged)
        np.testing.assert_array_equal(pixels_of(loaded()[0]), photos, strict=True)


def test_old_entries_and_leftovers_are_pruned(photos, monkeypatch):
    first, _ = loaded()
    (stale,) = entries()
    os.utime(stale, (0, 0))
    abandoned, in_progress = (stale.with_name(f".cnn-{n}.part") for n in "01")
    abandoned.touch()
    os.utime(abandoned, (0, 0))
    in_progress.touch()
    loaded(Shape(6, 7, 3))
    assert [path.exists() for path in (stale, abandoned, in_progress)] == [False, False, True]
    np.testing.assert_array_equal(pixels_of(first), photos)
    monkeypatch.setattr(picture_cache, "MOST_BYTES", 7000)
    for width in range(1, 7):
        loaded(Shape(6, width, 3))
        assert sum(path.stat().st_size for path in entries()) <= 7000
    assert len(entries()) > 2


@pytest.mark.parametrize("fault", ["unwritable", "full"])
def test_a_small_data_set_needs_no_cache(photos, monkeypatch, fault):
    def fill(stream, pieces):
        next(iter(pieces))
        monkeypatch.setattr(picture_cache, "write_entry", write_entry)
        raise OSError(errno.ENOSPC, "No space left on device")

    write_entry = picture_cache.write_entry
    if fault == "full":
        monkeypatch.setattr(picture_cache, "write_entry", fill)
    else:
        Path("cache").touch()
    data, (notice,) = loaded()
    np.testing.assert_array_equal(pixels_of(data), photos)
    assert "held in memory" in notice
    if fault == "full":
        assert not entries()
    else:
        monkeypatch.setattr(cached_decoding, "MAX_BYTES_WITHOUT_CACHE", 1000)
        with pytest.raises(CnnError, match="once decoded"):
            loaded()


RUN = """
import os, pathlib, sys, platformdirs
platformdirs.user_cache_path = lambda _: pathlib.Path("cache")
from cnn_cli.data.datasets import find_dataset
from cnn_cli.data import decoding, loading
decoding._CHUNK_BYTES = 1000
tell = lambda event: "killed" in sys.argv and event.done > 9 and os.kill(os.getpid(), 9)
found = find_dataset("photos", print)
train = loading.load(found, loading.native_shape(found), threads=2, notify=tell).train
sys.stdout.buffer.write(train.images[train.rows].tobytes())
"""


def test_two_runs_at_once_after_a_killed_one(photos):
    command = [sys.executable, "-c", RUN]
    assert subprocess.run([*command, "killed"]).returncode
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    assert [run.communicate()[0] for run in runs] == [np.array(photos).tobytes()] * 2


def test_arrays_are_resized_as_prediction_resizes_them():
    digits = find_dataset("digits", print)
    assert load(digits, Shape(28, 28, 1), threads=1, notify=print).train is digits.train
    test = load(digits, Shape(9, 12, 3), threads=1, notify=[].append).test
    expected = prepare_array(digits.test.images[7], model(9, 12, 3))
    np.testing.assert_array_equal(to_unit(test.images[test.rows[7]]), expected)
    np.testing.assert_array_equal(test.digests, digits.test.digests)
    with pytest.raises(UsageError, match="too large"):
        load(digits, Shape(9000, 9000, 1), threads=1, notify=print)
