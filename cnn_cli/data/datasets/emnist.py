"""EMNIST stores its pictures column by column, and only the names of its files say so."""

import re

from cnn_cli.data.datasets.arrays import SplitArrays
from cnn_cli.progress import Notify

_NAME = re.compile(r"emnist[-_]", re.IGNORECASE)


def upright(splits: SplitArrays, notify: Notify, file: str | None = None) -> SplitArrays:
    """`file` is the name of the one that held them all, if each array's own name is not it."""
    turned = {
        split: (x._replace(array=x.array.swapaxes(1, 2)), y)
        for split, (x, y) in splits.items()
        if _NAME.match(file or x.name) and x.array.ndim > 2
    }
    if turned:
        notify("Turning the pictures upright: files named emnist-* hold them transposed.")
    return splits | turned
