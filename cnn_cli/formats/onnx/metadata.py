"""What our own ONNX files say beside the graph."""

import base64
import json
from dataclasses import replace

from cnn_cli.formats.models import Model, check_format, texts

FORMAT_VERSION = 1
IMPLIED = ".view"
"""Ends the name of a reshaping node that ONNX needs and that is no layer of ours."""

_KEY = "cnn"


def entries(model: Model) -> dict[str, str]:
    ours = {
        "format": FORMAT_VERSION,
        "scale": float(model.preprocessing.scale),
        "trained_on": model.trained_on,
        "seen": base64.b64encode(model.seen).decode(),
    }
    return {
        "labels": json.dumps(model.labels),
        "framing": model.preprocessing.framing,
        _KEY: json.dumps(ours),
    }


def is_ours(metadata: dict[str, str]) -> bool:
    return _KEY in metadata


def check_version(metadata: dict[str, str]) -> None:
    if is_ours(metadata):
        check_format(json.loads(metadata[_KEY]), FORMAT_VERSION, "export")


def restored(model: Model, metadata: dict[str, str]) -> Model:
    """`model`, which has only what the graph says, with the rest."""
    ours = json.loads(metadata[_KEY])
    return replace(
        model,
        labels=texts(json.loads(metadata["labels"])),
        preprocessing=replace(
            model.preprocessing, scale=float(ours["scale"]), framing=metadata["framing"]
        ),
        trained_on=str(ours["trained_on"]),
        seen=base64.b64decode(ours["seen"]),
    )
