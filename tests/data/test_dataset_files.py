"""Folders and tables of picture files. Finding opens no picture, so the files are empty."""

import shutil
import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from cnn_cli.data.datasets import find_dataset
from cnn_cli.errors import CnnError
from cnn_cli.models.file import load_model, save_model
from cnn_cli.tasks.task import Classification

PETS = "cat/1.jpg cat/2.jpg dog/3.jpg"


def under(folder, names=PETS):
    return " ".join(f"{folder}/{name}" for name in names.split())


@pytest.fixture
def find(tmp_path, monkeypatch):
    """Make the files, and give what is found with the notices."""
    monkeypatch.chdir(tmp_path)

    def run(names, table=None, data=None, **options):
        Path("d").mkdir(exist_ok=True)
        for name in names.split():
            Path("d", name + "x").parent.mkdir(parents=True, exist_ok=True)
            Path("d", name).touch()
        if table is not None:
            Path("d/train.csv").write_bytes(table.encode())
        told = []
        data = data or ("d" if table is None else "d/train.csv")
        found = find_dataset(data, told.append, **options)
        return found, " ".join(event for event in told if isinstance(event, str))

    return run


def labelled(found, split="train"):
    files = getattr(found, split)
    return files and [(Path(p).name, found.labels[n]) for p, n in zip(*files, strict=True)]


EXPECTED = [("1.jpg", "cat"), ("2.jpg", "cat"), ("3.jpg", "dog")]


def test_clutter_causes_no_complaint(find):
    clutter = ".ipynb_checkpoints/a.jpg __MACOSX/cat/a.jpg cat/._a.jpg Thumbs.db LICENSE.txt"
    found, told = find(f"{PETS} {clutter} dog/Thumbs.db dog/3.xml")
    assert (found.labels, labelled(found), told) == (("cat", "dog"), EXPECTED, "")


def test_any_script_case_and_depth(find):
    found, _ = find("猫/B.JPEG 猫/deep/er/a.Png 10/img10.tif 10/img2.tif 9/[x].webp")
    assert found.labels == ("9", "10", "猫")
    names = ["[x].webp", "img2.tif", "img10.tif", "B.JPEG", "a.Png"]
    assert [name for name, _ in labelled(found)] == names


def test_links_are_followed_but_not_upwards(find):
    find(PETS)
    Path("d/cat/up").symlink_to("..")
    Path("d/cat/self").symlink_to("self")
    Path("d/wolf").symlink_to("dog")
    assert labelled(find("")[0]) == [*EXPECTED, ("3.jpg", "wolf")]


def test_links_that_multiply_and_deep_folders_are_refused(find):
    for level in range(39):
        Path(f"d/{level}").mkdir(parents=True)
        for name in "ab":
            Path(f"d/{level}/{name}").symlink_to(f"../{level + 1}")
    with pytest.raises(CnnError, match="more than 1,000 ways"):
        find("", data="d/10")
    with pytest.raises(CnnError, match="more than 100 deep"):
        find("a/" * 102, data="d/a")


@pytest.mark.parametrize(
    "splits", ["train val test", "Train Valid TEST", "training_set validation seg_test/seg_test"]
)
def test_classes_match_by_name_across_splits(find, splits):
    train, validation, test = splits.split()
    decomposed = unicodedata.normalize("NFD", "é")
    found, told = find(
        f"{train}/a/1.png {train}/é/2.png {validation}/{decomposed}/3.png "
        f"{test}/é/4.png {test}/a/5.png"
    )
    assert (labelled(found, "validation"), told) == ([("3.png", "é")], "")
    assert labelled(found, "test") == [("5.png", "a"), ("4.png", "é")]


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (under("pets/pets"), "pets, the only folder"),
        (under("pets/train") + " pets/notes/a.txt", "pets, the only folder"),
        (f"{PETS} bird/", "bird: it has no pictures"),
        (f"{PETS} stray.jpg", "stray.jpg"),
        (f"{PETS} dog/a.CR2", "1 .cr2"),
        (under("train") + " test/9.jpg", "test: its pictures are not in"),
        (under("train") + " test1/test1/9.jpg", "test1: its pictures are not in"),
        (under("train") + " test/unknown/9.jpg", "test: its pictures are not in"),
        (under("train") + " holdout/cat/9.jpg", "holdout: splits are called"),
    ],
)
def test_usual_mistakes_give_the_sensible_result_and_a_notice(find, names, words):
    found, told = find(names)
    assert (labelled(found), found.validation, found.test) == (EXPECTED, None, None)
    assert words in told


def test_a_train_may_be_a_class(find):
    assert find("train/1.jpg bus/2.jpg test/3.jpg")[0].labels == ("bus", "test", "train")


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ("1.jpg 2.jpg", "not in a folder a class"),
        ("train/1.jpg test/2.jpg train.csv", "train.csv has the labels"),
        ("cat/1.jpg dog/", "at least two classes"),
        ("cat/1.dcm dog/2.dcm", "2 .dcm"),
        ("data_batch_1", "pickles"),
        (under("test"), "only a test split"),
        (under("train") + " val/Cat/9.jpg", "Did you mean 'cat'"),
        (under("train") + " val/cat/8.jpg valid/cat/9.jpg", "could each be the validation"),
        (under("train") + " bus/9.jpg", "bus is no split"),
    ],
)
def test_unusable_folders_name_the_cause(find, names, words):
    with pytest.raises(CnnError) as caught:
        find(names)
    assert words in f"{caught.value.message} {caught.value.hint}"


def test_scoring_needs_no_second_class_or_training_split(find):
    found, _ = find("test/cat/1.jpg", for_training=False)
    assert (labelled(found), labelled(found, "test")) == ([], [("1.jpg", "cat")])


@pytest.mark.parametrize(
    "table",
    [
        "p/1.jpg,cat\np/2.jpg,cat\np/3.jpg,dog",
        "\ufefffile;label\r\np\\1.jpg;cat\r\n\r\np\\2.jpg;cat\r\n;\r\np\\3.JPG;dog\r\n",
        'sep=,\n"kind","photo"\n"cat","1.jpg"\n"cat","2.jpg"\n"dog","3.jpg"\n',
        "My pets, 2020\n\nid\tanimal\n1\tcat\n2\tcat\n3\tdog\n",
        ",file,pet,,\n0, 1.jpg, cat ,,\n1, 2.jpg, cat,,\n2, 3.jpg, dog,,\n",
        'file,note,class_id,class\n1,"a,\nb",0,cat\n2,,0,cat\n3,c,1,dog\n',
        "category,file,label\npet,1.jpg,cat\npet,2.jpg,cat\npet,3.jpg,dog\n",
        "d/p/1.jpg cat\rd/p/2.jpg cat\rd/p/3.jpg dog\r",
    ],
)
def test_tables_as_people_save_them(find, table):
    found, told = find("p/1.jpg p/2.jpg p/3.jpg", table)
    assert (labelled(found), told) == (EXPECTED, "")
    assert all(Path(path).is_file() for path in found.train.paths)


def test_labels_that_look_like_splits(find):
    table = (
        "file,label,probability\n1.jpg,steam train,0.5\n2.jpg,toy train,0.6\n3.jpg,toy train,0.7"
    )
    assert find("1.jpg 2.jpg 3.jpg", table)[0].labels == ("steam train", "toy train")


def test_what_predict_writes_can_be_trained_on(cnn):
    names, stored = ["=1.png", "@2.png", "'-3.png"], Path(__file__).parents[1] / "stored/format-1"
    for name in names:
        shutil.copyfile(stored / "seen.png", name)
    save_model(
        replace(load_model(stored / "resize.safetensors"), task=Classification(("+", "=x", "'t"))),
        "m",
    )
    table = cnn("predict", *names, "-m", "m", "--csv", "--top", 3).out
    assert "'=1.png,'+," in table
    Path("t.csv").write_text(table)
    found = find_dataset("t.csv", print)
    assert (found.labels, found.train.paths[::3]) == (("'t", "+", "=x"), names)


def test_a_table_finds_its_own_folder_from_anywhere(find, monkeypatch):
    names = "1.jpg 2.jpg 3.jpg"
    find(f"{under('train_images', names)} {under('test', names)}", "id,y\n1,0\n2,1.0\n3,1")
    monkeypatch.chdir("d")
    found = find_dataset("train.csv", print)
    assert (found.labels, Path(found.train.paths[0])) == (("0", "1"), Path("train_images/1.jpg"))


def test_a_table_keeps_its_splits_and_its_missing_files(find):
    rows = "9,dog,train\n1,cat,train\n2,cat,test\n3,dog,train\n4,,train\n3,Dog,train"
    found, told = find("1.jpg 2.jpg 3.jpg 4.jpg", rows)
    assert labelled(found)[:3] == [("9", "dog"), ("1.jpg", "cat"), ("3.jpg", "dog")]
    assert labelled(found, "test") == [("2.jpg", "cat")]
    assert "from line 5" in told
    assert "'Dog' and 'dog'" in told


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("\n\n", "empty"),
        ("x.jpg,cat\ny.jpg,dog", "such as x.jpg"),
        ("name,age\nTom,three", "no column names pictures"),
        ("file\n1.jpg\n2.jpg", "no labels"),
        ("file,split\n1.jpg,train\n2.jpg,test", "no labels"),
        ("file,label,probability\n1.jpg,,0.5\n2.jpg,,0.7", "labels is empty"),
        ("file,kind,colour\n1.jpg,cat,red\n2.jpg,cat,red", "any of kind, colour"),
        ("1,cat\n3,dog", "could be"),
        ("5.jpg,cat\n6.jpg,dog", "in both"),
        ('1.jpg,"cat\n2.jpg,dog\n3.jpg,dog', "quote that is not closed"),
        ("file,label\n1.jpg,cat\n2.jpg,dog, large", "line 3 has 3 cells"),
        pytest.param("1.jpg,cat\n2.jpg,dog\n3.jpg" + ",x" * 1000, "1,001 columns", id="wide"),
        pytest.param("1.jpg,cat" + "\n" * (10**7 + 1), "10,000,001 lines", id="long"),
    ],
)
def test_unusable_tables_name_the_cause(find, table, words):
    with pytest.raises(CnnError, match=words):
        find("1.jpg 2.jpg 3.jpg 3.png a/5.jpg a/6.jpg b/5.jpg b/6.jpg", table)


DIGITS = find_dataset("digits", print).train
IMAGES, LABELS = DIGITS.images[::100], DIGITS.targets[::100]
ROWS = [[label, *image.ravel()] for label, image in zip(LABELS, IMAGES, strict=True)]
HEADER = ["label", *(f"pixel{n}" for n in range(784))]


def written(rows, separator=",", cell=str, end="\n"):
    return "".join(separator.join(map(cell, row)) + end for row in rows)


@pytest.mark.parametrize(
    "table",
    [
        written(ROWS),
        "\ufeffDigits\r\n\r\n" + written([HEADER, *ROWS], ";", end=";;\r\n\r\n"),
        written([HEADER, *ROWS], "\t", '"{}"'.format),
        written([row[1:] + row[:1] for row in ROWS]),
        written([row[1:] + row[:1] for row in [HEADER, *ROWS]]),
        written([["", *range(785)], *([n, *row] for n, row in enumerate(ROWS))]),
        written([[*range(1, 785), "label"], *(row[1:] + row[:1] for row in ROWS)]),
        written(zip(*sorted(zip(HEADER, *ROWS, strict=True)), strict=True)),
        written(ROWS, " ", "{:.18e}".format),
        written(ROWS, ";", "{},0".format),
        written([[f"{row[0]}E+00", *row[1:]] for row in ROWS]),
    ],
    ids=range(11),
)
def test_tables_of_pixels(find, table):
    found, _ = find("", table)
    np.testing.assert_array_equal(found.train.images, IMAGES, strict=True)
    np.testing.assert_array_equal(found.train.targets, LABELS)
    assert found.labels == tuple("0123456789")


def test_labels_under_a_blank_heading_are_not_taken_for_row_numbers(find):
    # Fifty columns could also be an index, a label and 4x4 colour pixels.
    small = IMAGES[:, 2::4, 2::4]
    rows = [[label, *image.ravel()] for label, image in zip(LABELS, small, strict=True)]
    np.testing.assert_array_equal(find("", written([["-"] * 50, *rows]))[0].train.images, small)


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
def test_colour_pixels_in_either_order(find, axes):
    images = (IMAGES * [1, 0.6, 0.2]).astype(np.uint8)
    rows = [[*image.transpose(axes).ravel(), "ab"[n % 2]] for n, image in enumerate(images)]
    np.testing.assert_array_equal(find("", written(rows))[0].train.images, images)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([row[1:] for row in ROWS], "no labels"),
        ([row[5:] for row in ROWS], "780 columns"),
        ([*ROWS, ROWS[0][:99]], "line 41 has 99 values"),
        ([*ROWS, ["", *ROWS[0][1:]]], "line 41 has no label"),
        ([*ROWS, [*ROWS[0][:-1], "#N/A"]], "line 41, column 785"),
        ([ROWS[0][:6], *ROWS], "line 1 is neither"),
        ([["n/a", *[0.5] * 8, "a"], *[[*[0.5] * 9, "b"]] * 3], "line 1 is neither"),
        ([[*row[1:3], row[0], *row[3:]] for row in [HEADER, *ROWS]], "'label' is among the pixels"),
        ([[*row[1:], '"a' if row is ROWS[9] else "b"] for row in ROWS[:12]], "line 10 has a quote"),
    ],
)
def test_faulty_pixels_are_placed(find, rows, words):
    with pytest.raises(CnnError, match=words):
        find("", written(rows))
