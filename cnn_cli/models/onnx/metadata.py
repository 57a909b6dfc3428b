"""What our own ONNX files say beside the graph."""

import json
from dataclasses import replace

from cnn_cli.models.file import check_format, history_of, with_history
from cnn_cli.models.format_1 import upgrade_export
from cnn_cli.models.model import Model
from cnn_cli.tasks.task import task_from

FORMAT_VERSION = 2
IMPLIED = ".view"
"""Ends the name of a reshaping node that ONNX needs and that is no layer of ours."""

_KEY = "cnn"


def entries(model: Model) -> dict[str, str]:
    steps = model.preprocessing
    if steps.stated and steps.stated != steps.units.own:
        # The export keeps --pixel-range, as the units of the arrays that it will be given.
        values = steps.values._replace(black=steps.stated.black, kind="real")
        model = replace(
            model, preprocessing=replace(steps, scale=steps.stated.scale, values=values)
        )
    ours = {
        "format": FORMAT_VERSION,
        "scale": float(model.preprocessing.scale),
        **history_of(model),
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
    steps = model.preprocessing
    ours = upgrade_export(json.loads(metadata[_KEY]), steps.mean, steps.std)
    steps = replace(steps, scale=float(ours["scale"]), framing=metadata["framing"])
    task = task_from(ours["task"], json.loads(metadata["labels"]))
    return with_history(replace(model, task=task, preprocessing=steps), ours)
