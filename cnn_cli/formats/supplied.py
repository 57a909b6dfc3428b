"""What the user tells us about a model from another program."""

import csv
import json
import os
import re
from pathlib import Path
from typing import NamedTuple

from cnn_cli.errors import CnnError, UsageError
from cnn_cli.formats.inputs import read_file
from cnn_cli.formats.text import decode

MAX_LABEL_BYTES = 20_000_000


class Supplied(NamedTuple):
    """What an ONNX file may lack. Each field is named after its option."""

    labels: tuple[str, ...] | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    """One value, or one a channel, on the scale of `pixel_range`."""
    pixel_range: float | None = None
    """The value of white, before `mean` and `std` apply: 1 or 255."""
    framing: str | None = None
    size: tuple[int, ...] | None = None
    """Height, width and perhaps channels."""

    def refuse(self, name: str) -> None:
        """Raise if anything is given, for a model that says it all itself."""
        for field, value in self._asdict().items():
            if value is not None:
                raise UsageError(
                    f"--{field.replace('_', '-')} does not go with {name}, which has its own "
                    "labels and preprocessing",
                    "It is for ONNX files from other programs.",
                )


NOTHING = Supplied()


def read_labels(given: str) -> tuple[str, ...]:
    """From a file, or from a list split by commas."""
    if not os.path.exists(given) and "," in given:
        return _split(given, "--labels")
    path = Path(given)
    if path.is_file() and path.stat().st_size > MAX_LABEL_BYTES:
        raise CnnError(f"{given} is too large for a list of labels (over 20 MB)")
    text = decode(read_file(path), given).strip()
    if path.suffix.lower() == ".json":
        return _from_json(text, given)
    lines = re.split(r"\r\n?|\n", text)
    return _split(text, given) if len(lines) == 1 else _complete(lines, given)


def _split(line: str, name: str) -> tuple[str, ...]:
    try:
        return _complete(next(csv.reader([line], skipinitialspace=True)), name)
    except csv.Error as error:
        raise CnnError(f"{name} is not a list of labels", "Write one label a line.") from error


def _from_json(text: str, name: str) -> tuple[str, ...]:
    """A list, or an object keyed by class number, such as a Hugging Face config's `id2label`."""
    try:
        labels = json.loads(text)
        if isinstance(labels, dict):
            numbered = labels.get("id2label", labels)
            labels = [numbered[str(index)] for index in range(len(numbered))]
        if not isinstance(labels, list) or not all(type(each) in (str, int) for each in labels):
            raise ValueError
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise CnnError(
            f"{name} is not a JSON list of labels", 'Write ["cat", "dog"], or one label a line.'
        ) from error
    return _complete(list(map(str, labels)), name)


def _complete(names: list[str], name: str) -> tuple[str, ...]:
    labels = tuple(label.strip() for label in names)
    if not labels:
        raise CnnError(f"{name} has no labels")
    if "" in labels:
        raise CnnError(f"{name}: label {labels.index('') + 1} is empty")
    return labels
