"""What the user tells us about a model from another program."""

import csv
import json
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from cnn_cli.errors import CnnError, UsageError
from cnn_cli.io.files.inputs import read_file
from cnn_cli.io.matrices.text import decode
from cnn_cli.io.units import PixelRange
from cnn_cli.models.model import Model

MAX_LABEL_BYTES = 20_000_000


class OnnxOverrides(NamedTuple):
    """What an ONNX file may lack. Each field is named after its option."""

    labels: tuple[str, ...] | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    """One value, or one a channel, on the scale of `pixel_range`."""
    pixel_range: PixelRange | None = None
    """Black and white: in a foreign graph before `mean` and `std`, and else in the inputs."""
    framing: str | None = None
    size: tuple[int, ...] | None = None
    """Height, width and perhaps channels."""
    bgr: bool | None = None
    """Whether the graph takes blue first."""

    def refuse(self, name: str) -> None:
        """Raise if anything but a pixel range is given, for a model that says it all itself."""
        for field, value in self._asdict().items():
            if value is not None and field != "pixel_range":
                raise UsageError(
                    f"--{'rgb' if value is False else field} does not go with {name}, which has "
                    "its own labels and preprocessing",
                    "It is for ONNX files from other programs.",
                )

    def applied_to(self, model: Model) -> Model:
        """A model that has its own preprocessing, reading values in the range given."""
        if self.pixel_range is None:
            return model
        return replace(model, preprocessing=model.preprocessing.reading(self.pixel_range))


NO_OVERRIDES = OnnxOverrides()


def read_labels(given: str) -> tuple[str, ...]:
    """From a file, or from a list split by commas."""
    if not os.path.exists(given) and "," in given:
        return _split(given, "--labels")
    path = Path(given)
    if path.is_file() and path.stat().st_size > MAX_LABEL_BYTES:
        raise CnnError(f"{given} is too large for a list of labels (over 20 MB)")
    text = decode(read_file(path, suggests=True), given).strip()
    if path.suffix.lower() == ".json":
        return _from_json(text, given)
    lines = re.split(r"\r\n?|\n", text)
    return _split(text, given) if len(lines) == 1 else _complete(lines, given)


def _split(line: str, name: str) -> tuple[str, ...]:
    separator = next((it for it in ",\t;" if it in line), ",")
    try:
        cells = csv.reader(
            [line.removesuffix(separator)], delimiter=separator, skipinitialspace=True
        )
        return _complete(next(cells), name)
    except csv.Error as error:
        raise CnnError(f"{name} is not a list of labels", "Write one label a line.") from error


def _from_json(text: str, name: str) -> tuple[str, ...]:
    try:
        labels = labels_in(json.loads(text))
    except (ValueError, RecursionError):
        labels = None
    if labels is None:
        raise CnnError(
            f"{name} is not a JSON list of labels", 'Write ["cat", "dog"], or one label a line.'
        )
    return _complete(list(labels), name)


def labels_in(parsed: Any) -> tuple[str, ...] | None:
    """A list, or a mapping from class numbers, such as a Hugging Face config's `id2label`."""
    if isinstance(parsed, dict):
        parsed = parsed.get("id2label", parsed)
    if isinstance(parsed, dict):
        parsed = [parsed.get(index, parsed.get(str(index))) for index in range(len(parsed))]
    if isinstance(parsed, list) and all(type(each) in (str, int) for each in parsed):
        return tuple(map(str, parsed))
    return None


def _complete(names: list[str], name: str) -> tuple[str, ...]:
    labels = tuple(label.replace("\xa0", " ").strip() for label in names)
    if not labels:
        raise CnnError(f"{name} has no labels")
    if "" in labels:
        raise CnnError(f"{name}: label {labels.index('') + 1} is empty")
    return labels
