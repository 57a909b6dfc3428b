"""The records of format 1, turned into those of the present format."""

import base64
from collections.abc import Sequence
from typing import Any

from cnn_cli.errors import CnnError
from cnn_cli.graph.serialization import to_records
from cnn_cli.graph.tensors import Shape
from cnn_cli.io.units import TrainingValues

_MOST_CHARACTERS = 1_000_000
"""Room for the longest --arch with all its arguments written out."""
_BRIGHT = 20
"""Version 1.0 treated training values that were mostly below this as measurements."""
_DEVIATIONS = 8
"""How far from the mean values could lie before version 1.0 tried another scale."""


def upgrade_model(record: dict[str, Any]) -> dict[str, Any]:
    """Format 1 listed the layers as --arch text, one a line."""
    if record["format"] > 1:
        return record
    from cnn_cli.nn.grammar import parse
    from cnn_cli.nn.layers import build

    if len(text := record["architecture"]) > _MOST_CHARACTERS:
        raise CnnError(f"its architecture is longer than {_MOST_CHARACTERS:,} characters")
    try:
        layers = [layer for line in text.split("\n") for layer in parse(line)]
        graph = to_records(build(layers, Shape(*record["input"]), len(record["labels"])))
    except CnnError as error:
        raise ValueError(error.message) from error
    scale, mean, std = (record["preprocessing"][key] for key in ("scale", "mean", "std"))
    return upgrade_export(record | {"graph": graph, "scale": scale}, mean, std)


def upgrade_export(
    record: dict[str, Any], mean: Sequence[float], std: Sequence[float]
) -> dict[str, Any]:
    """With a task, and the `values` under which the model reads what version 1.0 read."""
    if record["format"] > 1:
        return record
    scale, seen = record["scale"], record["seen"]
    if scale > 1 and scale * (max(mean) + 2 * max(std)) > _BRIGHT:
        values = TrainingValues(kind="8-bit" if scale == 255 else "whole")
    else:
        spread = _DEVIATIONS * max(std)
        values = TrainingValues(
            0, "real", min(min(mean) - spread, 0), 0, max((max(mean) + spread) / 2, 1)
        )
    count = len(base64.b64decode(seen)) // 4
    return record | {"task": {"kind": "classify"}, "values": values._asdict(), "seen_count": count}
