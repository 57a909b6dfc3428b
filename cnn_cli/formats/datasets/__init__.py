"""Labelled pictures: a module a format, and one place that tells them apart."""

from dataclasses import replace
from pathlib import Path

from cnn_cli.errors import CnnError, suggest
from cnn_cli.formats.datasets.arrays import assemble
from cnn_cli.formats.datasets.dataset import Dataset, Files, Listing, Split
from cnn_cli.formats.datasets.folders import list_folders
from cnn_cli.formats.datasets.idx import read_idx_folder
from cnn_cli.formats.datasets.npz import read_npz
from cnn_cli.formats.datasets.tree import read_tree
from cnn_cli.progress import Tell

__all__ = ["Dataset", "Files", "Listing", "Split", "find_dataset"]

DIGITS = Path(__file__).parent / "digits" / "digits.npz"

_ACCEPTED = (
    "DATA is 'digits', 'mnist', 'fashion-mnist', 'cifar10', a folder with a subfolder a class, "
    "a folder of IDX files or CIFAR batches, an .npz or a CSV."
)


def find_dataset(data: str, tell: Tell, *, for_training: bool = True) -> Dataset | Listing:
    """What a DATA argument names: arrays, or a list of files. `./digits` is a folder."""
    try:
        if data == "digits":
            return replace(assemble("digits", read_npz(DIGITS)), framing="digit")
        return _find_path(Path(data), tell, for_training)
    except OSError as error:
        raise CnnError(f"{error.filename or data}: {error.strerror or error}") from error
    except CnnError as error:
        raise CnnError(f"{data}: {error.message}", error.hint) from error


def _find_path(path: Path, tell: Tell, for_training: bool) -> Dataset | Listing:
    if not path.exists():
        nearest = suggest(str(path), ["digits", *map(str, path.parent.glob("*"))])
        raise CnnError(
            "no such file or folder", nearest if nearest.startswith("Did") else _ACCEPTED
        )
    name = path.resolve().name
    if path.is_dir():
        if splits := read_idx_folder(path):
            return assemble(name, splits, for_training)
        return list_folders(name, read_tree(str(path)), for_training, tell)
    if path.suffix.lower() == ".npz":
        return assemble(name, read_npz(path), for_training)
    raise CnnError("not a kind of data that cnn reads", _ACCEPTED)


def load_dataset(data: str) -> Dataset:
    found = find_dataset(data, lambda _: None)
    assert isinstance(found, Dataset)
    return found
