"""Finding labelled pictures. Each format has a module, and this one chooses among them."""

import os
from dataclasses import replace
from pathlib import Path

from cnn_cli.data.datasets import table
from cnn_cli.data.datasets.arrays import SplitArrays, assemble, emnist_upright
from cnn_cli.data.datasets.cifar import read_cifar_folder
from cnn_cli.data.datasets.dataset import Dataset, Files, Listing, Split
from cnn_cli.data.datasets.file_table import list_table
from cnn_cli.data.datasets.folders import list_folders
from cnn_cli.data.datasets.idx import read_idx_folder
from cnn_cli.data.datasets.named import NAMED, read_named
from cnn_cli.data.datasets.npz import read_npz
from cnn_cli.data.datasets.pixel_layout import holds_pixels
from cnn_cli.data.datasets.pixel_table import read_pixel_table
from cnn_cli.errors import CnnError, UsageError, suggest
from cnn_cli.io.files.walk import Folder, read_tree
from cnn_cli.progress import Notify

__all__ = ["Dataset", "Files", "Listing", "Split", "find_dataset"]

DIGITS = Path(__file__).parent / "digits" / "digits.npz"

_ACCEPTED = (
    "DATA is 'digits', 'mnist', 'fashion-mnist', 'cifar10', a folder with a subfolder a class, "
    "a folder of IDX files or CIFAR batches, an .npz or a CSV."
)
_REMEDIES = {
    **dict.fromkeys((".zip", ".tar", ".gz", ".tgz", ".xz", ".7z"), "Unpack it first."),
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".numbers"), "Save it as CSV."),
}


def find_dataset(
    data: str, notify: Notify, *, for_training: bool = True, label_column: str | None = None
) -> Dataset | Listing:
    """What a DATA argument names: arrays, or a list of files. `./mnist` is a folder.

    Data for training needs a training split with two classes or more, and no class only elsewhere.
    `label_column` is a table's heading, or a column's number from 1.
    """
    is_table = Path(data).suffix.lower() in table.SUFFIXES and not os.path.isdir(data)
    if label_column is not None and not is_table:
        raise UsageError(f"--label-column needs a table, and {data} is not one", "Name a CSV.")
    try:
        if data != "digits" and data not in NAMED:
            return _find_path(data, notify, for_training, label_column)
        if os.path.isdir(data):
            notify(f"Using the standard {data} data set; for the folder, write ./{data}")
        if data == "digits":
            return replace(assemble(data, read_npz(DIGITS)), framing="digit")
        return assemble(data, read_named(data, notify))
    except OSError as error:
        raise CnnError(f"{error.filename or data}: {error.strerror or error}") from error
    except CnnError as error:
        raise CnnError(f"{data}: {error.message}", error.hint) from error


def _find_path(
    data: str, notify: Notify, for_training: bool, label_column: str | None
) -> Dataset | Listing:
    if not os.path.exists(data):
        nearest = suggest(data, ["digits", *NAMED, *map(str, Path(data).parent.glob("*"))])
        hint = nearest if nearest.startswith("Did") else _ACCEPTED
        raise CnnError("no such file or folder", hint)
    path = Path(data)
    name, suffix = path.resolve().name, path.suffix.lower()
    if path.is_dir():
        root = read_tree(str(path))
        if len(root.filled) < 2 and (splits := _read_arrays(root)):
            return assemble(name, emnist_upright(splits, notify), for_training)
        return list_folders(name, root, for_training, notify)
    if suffix == ".npz":
        return assemble(name, read_npz(path), for_training)
    if suffix in table.SUFFIXES:
        rows = table.read_table(path)
        if holds_pixels(rows):
            splits = read_pixel_table(rows, label_column, notify)
            return assemble(name, emnist_upright(splits, notify, path.name), for_training)
        return list_table(path, rows, label_column, for_training, notify)
    raise CnnError("not a kind of data that cnn reads", _REMEDIES.get(suffix, _ACCEPTED))


def _read_arrays(root: Folder) -> SplitArrays:
    """The IDX files or CIFAR batches in a folder, or in the one folder that unpacking made."""
    path = Path(root.path)
    splits = read_idx_folder(path) or read_cifar_folder(path)
    if not splits and len(root.folders) == 1 and not root.count:
        return _read_arrays(root.folders[0])
    return splits
