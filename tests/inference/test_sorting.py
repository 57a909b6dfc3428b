import random
import unicodedata
from pathlib import PureWindowsPath

from cnn_cli.inference.sorting import folder_names


def test_good_names_are_kept_and_the_rest_give_way():
    labels = ["a/b", "a_b", "Cat", "cat", "猫", "_unsure", "..", "", "NUL", "com1.x", "x. "]
    names = ["a_b-2", "a_b", "Cat", "cat-2", "猫", "_unsure-2", "__", "_", "_NUL", "_com1.x", "x._"]
    assert folder_names(labels) == dict(zip(labels, names, strict=True))


def test_any_labels_get_distinct_single_folders():
    rng = random.Random(0)
    pieces = [
        *"./\\: aA\0\n*é",
        "e\u0301",
        "..",
        "con",
        "LPT1",
        "_unsure",
        "-2",
        "\udcff",
        "猫" * 99,
    ]
    labels = {"".join(rng.choices(pieces, k=rng.randrange(4))) for _ in range(3000)}
    names = list(folder_names(sorted(labels)).values())
    folded = {unicodedata.normalize("NFC", name).lower() for name in [*names, "_unsure"]}
    assert len(folded) == len(labels) + 1
    for name in names:
        assert PureWindowsPath(name).name == name == name.strip(". ")
        assert name.split(".")[0].strip().lower() not in ("con", "lpt1")
        assert not set(name) & set("\0\n*:")
        assert 0 < len(name.encode()) < 255
