import gzip
import io
import struct
from pathlib import Path
from zipfile import ZIP_BZIP2, ZipFile

import numpy as np
import pytest

from cnn_cli.data.datasets import find_dataset
from cnn_cli.errors import CnnError

COLOUR = np.random.default_rng(0).integers(0, 256, (12, 6, 6, 3), np.uint8)
GREY = COLOUR[..., :1]
LABELS = np.arange(12) % 3


def load_dataset(data, **options):
    return find_dataset(data, [].append, **options)


@pytest.fixture
def npz(tmp_path):
    def load(**arrays):
        np.savez(tmp_path / "data.npz", **{"x_train": GREY, "y_train": LABELS, **arrays})
        return load_dataset(str(tmp_path / "data.npz"))

    return load


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + bytes(
        array.astype(np.uint8)
    )


def refusal(path):
    with pytest.raises(CnnError) as caught:
        load_dataset(str(path))
    assert str(path) in caught.value.message
    return f"{caught.value.message} {caught.value.hint}"


def test_the_digits_are_stratified_and_disjoint():
    digits = load_dataset("digits")
    assert (digits.labels, digits.scale, digits.framing) == (tuple("0123456789"), 255, "digit")
    assert np.bincount(digits.train.targets).tolist() == [400] * 10
    assert np.bincount(digits.test.targets).tolist() == [100] * 10
    assert not set(map(bytes, digits.train.images)) & set(map(bytes, digits.test.images))


def test_the_digits_come_from_mnists_training_set(public_data):
    mnist = load_dataset(str(public_data / "mnist"))
    assert (mnist.train.images.shape, mnist.framing) == ((60_000, 28, 28, 1), "resize")
    assert mnist.test.targets[:5].tolist() == [7, 2, 1, 0, 4]
    label_of = dict(zip(map(bytes, mnist.train.images), mnist.train.targets, strict=True))
    digits = load_dataset("digits")
    for split in digits.train, digits.test:
        assert [label_of[bytes(image)] for image in split.images] == split.targets.tolist()


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        (GREY[..., 0], GREY),
        (GREY.reshape(12, 36), GREY),
        (GREY.astype(np.int64), GREY),
        (GREY.transpose(0, 3, 1, 2), GREY),
        (COLOUR.astype(np.float64), COLOUR),
        (np.asfortranarray(COLOUR), COLOUR),
        (COLOUR.transpose(0, 3, 1, 2), COLOUR),
        (COLOUR[:, :5].transpose(0, 3, 1, 2), COLOUR[:, :5]),
        (COLOUR[:, :4, :4].transpose(0, 3, 1, 2), COLOUR[:, :4, :4]),
    ],
)
def test_eight_bit_pixels_however_they_were_saved(npz, saved, expected):
    data = npz(x_train=saved)
    np.testing.assert_array_equal(data.train.images, expected, strict=True)
    assert data.train.images.flags.c_contiguous
    assert (data.name, data.scale, data.validation, data.test) == ("data.npz", 255, None, None)


@pytest.mark.parametrize(
    ("saved", "scale"),
    [
        (GREY / 255, 1),
        (GREY > 99, 1),
        (GREY * 0.9, 255),
        ((GREY * 257.0).astype(">u2"), 65535),
        (GREY / 50 - 2.5, 1),
    ],
)
def test_other_pixels_keep_their_values_and_get_a_scale(npz, saved, scale):
    data = npz(x_train=saved)
    np.testing.assert_array_equal(data.train.images, saved.astype(np.float32), strict=True)
    assert data.scale == scale


@pytest.mark.parametrize(
    ("saved", "names"),
    [
        (np.array([-1, 2, 10])[LABELS], ("-1", "2", "10")),
        (LABELS[:, None].astype(float), ("0", "1", "2")),
        (np.eye(3)[LABELS], ("0", "1", "2")),
        (np.array(["2", "10", "猫"])[LABELS], ("2", "10", "猫")),
        (np.array([b"ant", b"bee", b"cat"])[LABELS], ("ant", "bee", "cat")),
    ],
)
def test_labels_match_by_name_across_splits(npz, saved, names):
    later = LABELS > 0
    data = npz(y_train=saved, X_test=GREY[later], Y_test=saved[later], x_val=GREY, y_val=saved)
    assert data.labels == names
    np.testing.assert_array_equal(data.train.targets, LABELS.astype(np.int32), strict=True)
    np.testing.assert_array_equal(data.validation.targets, LABELS)
    np.testing.assert_array_equal(data.test.targets, LABELS[later])


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"x_train": np.where(GREY > 9, GREY, np.nan)}, "x_train holds NaN"),
        ({"x_train": COLOUR.reshape(12, -1)}, "12x108, which does not tell"),
        ({"x_train": GREY[:0]}, "x_train is empty"),
        ({"y_train": LABELS[:11]}, "12 pictures but y_train has 11 labels"),
        ({"y_train": LABELS * 0}, "every label in y_train is '0'"),
        ({"y_train": LABELS / 2}, "the label 0.5"),
        ({"y_train": np.where(LABELS, LABELS, np.nan)}, "the label nan"),
        ({"y_train": np.ones((12, 3))}, "not one-hot"),
        ({"y_train": LABELS.astype(object)}, "pickled"),
        ({"x_test": GREY}, "x_test but no y_test"),
        ({"x_test": COLOUR, "y_test": LABELS}, "x_test are 6x6x3"),
        ({"x_test": GREY, "y_test": LABELS + 1}, "the label '3', which no training"),
        ({"x_test": GREY / 255, "y_test": LABELS}, "but x_test from 0 to (1|0[.])"),
    ],
)
def test_unusable_arrays_are_refused(npz, arrays, words):
    with pytest.raises(CnnError, match=words):
        npz(**arrays)


@pytest.mark.parametrize("count", [11, 13, 10**12, 10**30])
def test_a_lying_npy_header_is_refused(tmp_path, count):
    member = io.BytesIO()
    header = {"descr": "|u1", "fortran_order": False, "shape": (count, 6, 6)}
    np.lib.format.write_array_header_1_0(member, header)
    np.savez(path := tmp_path / "data.npz", y_train=LABELS)
    with ZipFile(path, "a") as archive:
        archive.writestr("x_train.npy", member.getvalue() + bytes(GREY))
    assert "damaged" in refusal(path)


def test_arrays_past_the_limits_are_not_unpacked(npz, tmp_path):
    with pytest.raises(CnnError, match="limit of 10,000,000 pictures"):
        npz(y_train=np.zeros(10**7 + 1, bool))
    with ZipFile(path := tmp_path / "data.npz", "w", ZIP_BZIP2) as archive:
        archive.writestr("x_train.npy", "")
        archive.writestr("y_train.npy", "")
    assert "not packed as NumPy does it" in refusal(path)


def test_other_data_is_told_what_is_accepted(tmp_path):
    assert "holds no pictures" in refusal(tmp_path)
    for name, words in ("a.pdf", "DATA is 'digits'"), ("a.zip", "Unpack"), ("a.xlsx", "as CSV"):
        (tmp_path / name).touch()
        assert words in refusal(tmp_path / name)
    assert "Did you mean 'cifar10'?" in refusal("cifar-10")
    assert "Did you mean 'digits'?" in refusal("digts")
    np.savez(path := tmp_path / "data.npz", GREY, LABELS)
    assert "only arr_0, arr_1" in refusal(path)
    path.write_bytes(path.read_bytes()[:300])
    assert "cut short" in refusal(path)


@pytest.mark.parametrize(
    ("pattern", "test", "pack"),
    [
        ("{}-{}-idx{}-ubyte.gz", "t10k", gzip.compress),
        ("{}-{}-idx{}-ubyte.gz", "t10k", bytes),
        ("{}-{}.idx{}-ubyte", "t10k", bytes),
        ("raw/my-letters-{}-{}-idx{}-ubyte", "test", bytes),
    ],
)
def test_idx_folders(tmp_path, pattern, test, pack):
    (tmp_path / "raw").mkdir()
    (tmp_path / "._train-images-idx3-ubyte").write_bytes(b"left by macOS")
    for split, count in ("train", 12), (test, 5):
        (tmp_path / pattern.format(split, "images", 3)).write_bytes(pack(idx(GREY[:count, ..., 0])))
        (tmp_path / pattern.format(split, "labels", 1)).write_bytes(pack(idx(LABELS[:count])))
    data = load_dataset(str(tmp_path))
    np.testing.assert_equal(
        [data.train.images, data.train.targets, data.test.images, data.test.targets],
        [GREY, LABELS, GREY[:5], LABELS[:5]],
    )


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda whole: whole[:-1], "cut short"),
        (lambda whole: whole[:6], "cut short"),
        (lambda whole: gzip.compress(whole)[:-6], "cut short"),
        (lambda whole: whole + b"\0", "longer than its header"),
        (lambda whole: whole[:4] + b"\xff" * 8 + whole[12:], "past the limit"),
        (lambda whole: gzip.compress(whole[:4] + b"\0\1\0\0" * 3), "limit of 32 GB"),
        (lambda whole: b"<html>404", "not an IDX file"),
    ],
)
def test_damaged_idx_files_are_named(tmp_path, damage, words):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(damage(idx(GREY[..., 0])))
    assert "train labels are missing" in refusal(tmp_path)
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(idx(LABELS))
    assert "train-images-idx3-ubyte is" in refusal(tmp_path)
    assert words in refusal(tmp_path)


def test_data_for_scoring_may_have_one_class_and_no_training_split(tmp_path):
    np.savez(path := tmp_path / "data.npz", x_test=GREY, y_test=LABELS * 0)
    data = load_dataset(str(path), for_training=False)
    assert (data.labels, len(data.train), len(data.test)) == (("0",), 0, 12)
    assert "only a test split" in refusal(path)


@pytest.mark.parametrize(
    ("batches", "names_file", "coarse"),
    [
        (("data_batch_1", "data_batch_2", "test_batch"), "batches.meta.txt", b""),
        (("train", "test"), "fine_label_names.txt", b"\x13"),
    ],
)
def test_cifar_batches(tmp_path, batches, names_file, coarse):
    images = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)
    records = b"".join(
        coarse + bytes([label]) + b"".join(bytes(image[..., c]) for c in range(3))
        for label, image in enumerate(images)
    )
    (folder := tmp_path / "unpacked").mkdir()
    (folder / names_file).write_text("frog\r\ncat\r\nship\r\n\r\n")
    for name in batches:
        (folder / f"{name}.bin").write_bytes(records)
    data = load_dataset(str(tmp_path))
    np.testing.assert_array_equal(data.train.images, np.tile(images, (len(batches) - 1, 1, 1, 1)))
    assert [data.labels[label] for label in data.test.targets] == ["frog", "cat", "ship"]
    (folder / f"{batches[0]}.bin").write_bytes(records[:-1])
    assert f"{batches[0]}.bin is cut short" in refusal(folder)


def test_emnist_is_turned_upright(tmp_path):
    by_column = GREY[..., 0].transpose(0, 2, 1)
    for split in "train", "test":
        stem = tmp_path / f"emnist-letters-{split}"
        Path(f"{stem}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(by_column)))
        Path(f"{stem}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(LABELS)))
    rows = np.column_stack([LABELS, by_column.reshape(12, -1)])
    np.savetxt(f"{stem}.csv", rows, "%d", ",")
    folder, table = load_dataset(str(tmp_path)), load_dataset(f"{stem}.csv")
    for split in folder.train, folder.test, table.train:
        np.testing.assert_array_equal(split.images, GREY)


def test_two_test_sets_of_idx_files_are_not_mixed(tmp_path):
    for name in "t10k-images-idx3", "test-images-idx3", "test-labels-idx1":
        (tmp_path / f"{name}-ubyte").touch()
    assert "could each be the test split" in refusal(tmp_path)
