"""Tables give the right pictures, labels and splits, or say why they cannot."""

from pathlib import Path

import numpy as np
import pytest

from cnn_cli.data.datasets import find_dataset
from cnn_cli.errors import CnnError

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.integers(0, 256, (24, 4, 4, 1), np.uint8)
PETS = ["cat", "dog", "dog"] * 8
DECIMALS = [f"{it:.3f}" for it in RANDOM.random(24)]
IDS = range(1, 25)
FILES = [f"{n}.jpg" for n in IDS]
SITES = ["north", "south"] * 12
PIXELS = {f"pixel{n}": column for n, column in enumerate(IMAGES.reshape(24, -1).T)}
PACKED = [" ".join(map(str, image.ravel())) for image in IMAGES]
FORMS = pytest.mark.parametrize(
    "pictures", [{"file": FILES}, PIXELS, {"pixels": PACKED}], ids=["files", "columns", "cell"]
)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "d").mkdir()
    monkeypatch.chdir(tmp_path / "d")


def find(columns, files=FILES, name="t.csv", header=True, **options):
    for file in map(Path, files):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(str(file))
    rows = [columns] * header + list(zip(*columns.values(), strict=True))
    Path(name).write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    told = []
    found = find_dataset(name, told.append, **options)
    return found, " ".join(it for it in told if isinstance(it, str))


def refusal(*arguments, **options):
    with pytest.raises(CnnError) as caught:
        find(*arguments, **options)
    return f"{caught.value.message} {caught.value.hint}"


def labels(found, split="train"):
    return [found.labels[it] for it in getattr(found, split).targets]


def paths(files):
    return [Path(it).as_posix() for it in files.paths]


@FORMS
@pytest.mark.parametrize(
    "rivals",
    [
        {"x": IDS, "y": [0, 1] * 12},
        {"species": SITES},
        {"weight": DECIMALS},
        {"id": [1, 2] * 12},
        {"vehicle": ["steam train", "toy train"] * 12},
    ],
)
def test_a_column_of_labels_is_never_guessed(pictures, rivals):
    table = pictures | rivals | {"Pet name": PETS}
    assert "Pet name could hold the labels Choose one with --label-column" in refusal(table)
    for name in "Pet name", "pet_name", str(len(table)):
        assert labels(find(table, label_column=name)[0]) == PETS


@FORMS
def test_headings_choose_only_when_they_agree(pictures):
    assert labels(find(pictures | {"class": PETS, "site": SITES})[0]) == PETS
    assert labels(find({"": IDS, "pet": PETS} | pictures)[0]) == PETS
    assert "any of target, class" in refusal(pictures | {"target": SITES, "class": PETS})
    assert labels(find(pictures | {"label": SITES, "pet": PETS}, label_column="pet")[0]) == PETS


@pytest.mark.parametrize(
    ("name", "words"),
    [("pets", "Did you mean 'pet'"), ("7", "one of file, pet, or"), ("file", "holds the pictures")],
)
def test_a_wrong_label_column_is_named(name, words):
    assert words in refusal({"file": FILES, "pet": PETS}, label_column=name)


def test_only_a_table_has_a_label_column():
    with pytest.raises(CnnError, match="needs a table"):
        find_dataset("digits", print, label_column="pet")


@FORMS
def test_measurements_are_not_classes_but_grades_are(pictures):
    assert "24 different decimals" in refusal(pictures | {"label": DECIMALS})
    assert find(pictures | {"label": [0.5, 1.0, 1.5] * 8})[0].labels == ("1", "0.5", "1.5")


@FORMS
def test_two_spellings_are_reported(pictures):
    assert "'Cat' and 'cat'" in find(pictures | {"label": ["Cat", *PETS[1:]]})[1]


@pytest.mark.parametrize("missing", ["NA", "nan", "#N/A", "#REF!", "NULL"])
def test_a_missing_value_is_no_class(missing):
    column = {"label": [*PETS[:-1], missing]}
    found, told = find({"file": FILES} | column)
    assert (labels(found), "from line 25" in told) == (PETS[:-1], True)
    assert "line 25 has no label" in refusal(PIXELS | column)


@pytest.mark.parametrize(
    "pixels",
    [PIXELS, {"pixels": PACKED}, {" pixels": [f'"{it.ravel().tolist()}"' for it in IMAGES]}],
)
def test_pixels_with_their_splits(pixels):
    usage = ["Training"] * 18 + ["PublicTest"] * 4 + ["PrivateTest"] * 2
    found, told = find({"emotion": [0, 3] * 12} | pixels | {"Usage": usage})
    np.testing.assert_equal(
        [found.train.images, found.validation.images, found.test.images], np.split(IMAGES, [18, 22])
    )
    assert (labels(found, "test"), told) == (["0", "3"], "")


@pytest.mark.parametrize(
    ("row", "cell", "words"),
    [
        (5, "1 2 3", "line 7 has 3 pixels, not 16"),
        (5, "x" + " 1" * 15, "line 7, column 2: 'x'"),
        (0, "1 " * 15, "line 2 is neither"),
    ],
)
def test_a_faulty_cell_of_pixels_is_placed(row, cell, words):
    assert words in refusal({"label": PETS, "pixels": [*PACKED[:row], cell, *PACKED[row + 1 :]]})


def test_an_end_of_unheaded_pixels_is_chosen_only_on_evidence():
    assert labels(find(PIXELS | {"": [0, 1] * 12}, header=False)[0]) == ["0", "1"] * 12
    many = PIXELS | {"": IDS}
    assert "column 1, column 17 could hold" in refusal(many, header=False)
    found, _ = find(many, header=False, label_column="17")
    np.testing.assert_array_equal(found.train.images, IMAGES)


@pytest.mark.parametrize("label_first", [True, False])
def test_many_classes_are_told_from_the_smooth_corner_of_a_photo(label_first):
    smooth = {n: IMAGES[:, 0, 0, 0] // 2 + IMAGES[:, n // 4, n % 4, 0] // 16 for n in range(16)}
    table = {"": IDS} | smooth if label_first else smooth | {"": IDS}
    assert labels(find(table, header=False)[0]) == list(map(str, IDS))


def test_nine_columns_of_attributes_are_not_pixels():
    kinds = dict(zip("abcdefghi", RANDOM.integers(0, 2, (9, 24)), strict=True))
    assert "any of a, b, c" in refusal({"image": IDS} | kinds)


def test_a_column_of_splits_is_never_guessed():
    first, second = ["train"] * 21 + ["test"] * 3, ["test"] * 3 + ["train"] * 21
    table = {"file": FILES, "label": PETS, "old": first}
    assert "any of old, new could give the splits" in refusal(table | {"new": second})
    assert paths(find(table | {"split": second})[0].test) == FILES[:3]
    assert "'is_valid' gives no" in find({"file": FILES, "label": PETS, "is_valid": SITES})[1]


def test_the_column_of_files_is_never_guessed():
    ids = {"": IDS, "id": IDS[::-1], "label": PETS}
    assert paths(find(ids)[0].train) == FILES[::-1]
    assert "could name the pictures" in refusal(ids, header=False)
    masks = [f"masks/{n}.png" for n in IDS]
    found, _ = find({"mask": masks, "image": FILES, "label": PETS}, masks)
    assert paths(found.train) == FILES


@pytest.mark.parametrize("folders", [("part_1", "part_2"), ("", "more"), ("train", "all/b")])
def test_bare_ids_in_several_folders(folders):
    files = [Path(folders[n % 3 == 0], f"{n}.jpg").as_posix() for n in IDS]
    assert paths(find({"id": IDS, "label": PETS}, files)[0].train) == files


def test_an_id_in_two_folders_is_refused_unless_they_are_copies():
    files = [f"part_{1 + (n > 14)}/{n}.jpg" for n in IDS]
    assert "such as 3, are in both" in refusal({"id": IDS, "y": PETS}, [*files, "part_2/3.jpg"])
    Path("part_2/3.jpg").write_bytes(Path("part_1/3.jpg").read_bytes())
    assert paths(find({"id": IDS, "y": PETS}, [])[0].train) == files


def test_each_split_takes_its_own_folders_pictures():
    files = [f"train/{n}.jpg" for n in range(2, 19)] + [f"test/{n}.jpg" for n in range(1, 19)]
    found, _ = find({"id": IDS[:18], "label": PETS[:18]}, files, "train.csv")
    assert paths(found.train) == ["train/1", *files[:17]]
    table = {"id": [2, 3, 2, 3], "label": PETS[:2] * 2, "split": ["train"] * 2 + ["test"] * 2}
    assert paths(find(table, [])[0].test) == ["test/2.jpg", "test/3.jpg"]


@pytest.mark.parametrize("spelling", ["{}", "{}.0", "{:04}"])
def test_ids_and_labels_as_spreadsheets_save_them(spelling):
    files = [f"img/{n:04}.jpg" for n in IDS]
    ids, grades = [*map(spelling.format, IDS), "Total"], [*[0, 1] * 11, 0, "\uff11", 12]
    found, told = find({"id": ids, "grade": grades, "Remarks": ["blurred", *[""] * 24]}, files)
    assert (paths(found.train), labels(found)) == (files, ["0", "1"] * 12)
    assert "from line 26" in told


@FORMS
@pytest.mark.parametrize("heading", ["id", "price"])
def test_numbers_that_hardly_repeat_are_classes_only_if_asked(pictures, heading):
    columns = {heading: [*range(101, 124), 123], **pictures}
    assert "--label-column" in refusal(columns)
    assert len(find(columns, label_column=heading)[0].labels) == 23


def test_a_constant_size_is_no_rival_to_the_labels():
    found, _ = find({"filename": FILES, "species": PETS, "width": [28] * 24, "height": [28] * 24})
    assert found.labels == ("cat", "dog")


def test_a_cell_of_pixels_is_read_beside_the_name_of_a_file_that_is_gone():
    images = RANDOM.integers(0, 256, (24, 48, 48, 1), np.uint8)
    cells = [" ".join(map(str, image.ravel())) for image in images]
    found, _ = find({"pet": PETS, "img_name": FILES, "pixels": cells}, files=[])
    np.testing.assert_array_equal(found.train.images, images)
