"""Labelled pictures to train on: a module a format, and one place that tells them apart."""

from dataclasses import replace
from pathlib import Path

from cnn_cli.errors import CnnError, suggest
from cnn_cli.formats.datasets.arrays import assemble
from cnn_cli.formats.datasets.dataset import Dataset, Split
from cnn_cli.formats.datasets.idx import read_idx_folder
from cnn_cli.formats.datasets.npz import read_npz

__all__ = ["Dataset", "Split", "load_dataset"]

DIGITS = Path(__file__).parent / "digits" / "digits.npz"

_ACCEPTED = (
    "DATA is 'digits', a folder of IDX files such as train-images-idx3-ubyte.gz, "
    "or an .npz of x_train and y_train."
)


def load_dataset(data: str) -> Dataset:
    """The data set that a DATA argument names. `./digits` is a folder, `digits` the built-in."""
    if data == "digits":
        return replace(assemble("digits", read_npz(DIGITS)), framing="digit")
    path = Path(data)
    try:
        if not path.exists():
            nearest = suggest(data, ["digits", *map(str, path.parent.glob("*"))])
            hint = nearest if nearest.startswith("Did") else _ACCEPTED
            raise CnnError("no such file or folder", hint)
        if path.is_dir():
            splits = read_idx_folder(path)
            if not splits:
                raise CnnError("no IDX files in this folder", _ACCEPTED)
        elif path.suffix.lower() == ".npz":
            splits = read_npz(path)
        else:
            raise CnnError("not a kind of data that cnn reads", _ACCEPTED)
        return assemble(path.resolve().name, splits)
    except OSError as error:
        raise CnnError(f"{error.filename or data}: {error.strerror or error}") from error
    except CnnError as error:
        raise CnnError(f"{data}: {error.message}", error.hint) from error
