"""What other programs say of a classifier in its ONNX file's metadata."""

import ast
from typing import Any

from cnn_cli.io.units import EIGHT_BIT, PixelRange
from cnn_cli.models.onnx_overrides import OnnxOverrides, labels_in

GRAPH_RANGES = PixelRange(0, 1), EIGHT_BIT
"""As --pixel-range, these speak of the graph alone, and any other of arrays too."""

_MOST_CHARACTERS = 2_000_000
"""Of one entry, whose parse takes a few hundred times as much memory."""

_LABEL_KEYS = "names", "labels", "id2label", "classes", "class_names"

# The values of these two keys are listed in ONNX's MetadataProps.md, and may be in either case.
_RANGES = {
    "nominalrange_0_255": EIGHT_BIT,
    "normalized_0_1": PixelRange(0, 1),
    "normalized_1_1": PixelRange(-1, 1),
    "nominalrange_16_235": PixelRange(16, 235),
}
_BLUE_FIRST = {"bgr8": True, "bgra8": True, "rgb8": False, "rgba8": False}


def completed(overrides: OnnxOverrides, metadata: dict[str, str]) -> OnnxOverrides:
    """The options given, and for the rest what the file says."""
    said = {key.lower(): value.strip() for key, value in metadata.items()}
    pixel_range = _RANGES.get(said.get("image.nominalpixelrange", "").lower())
    given = overrides.pixel_range
    by_channel = (*(overrides.mean or ()), *(overrides.std or ()))
    if by_channel and max(by_channel) <= 2:
        # A --mean and --std this small are for pixels in 0-1.
        pixel_range = None
    elif "ultralytics" in (said.get("author", "") + said.get("description", "")).lower():
        pixel_range = pixel_range or PixelRange(0, 1)
    bgr = _BLUE_FIRST.get(said.get("image.bitmappixelformat", "").lower())
    named = (labels_in(_literal(said.get(key, ""))) for key in _LABEL_KEYS)
    return overrides._replace(
        labels=overrides.labels or next(filter(None, named), None),
        pixel_range=given if given in GRAPH_RANGES else pixel_range or given,
        bgr=bgr if overrides.bgr is None else overrides.bgr,
    )


def stated_size(metadata: dict[str, str]) -> tuple[int, ...] | None:
    """Ultralytics' height and width, for a graph that leaves them open."""
    match _literal(metadata.get("imgsz", "")):
        case [int(height), int(width)] if min(height, width) > 0:
            return height, width
    return None


def _literal(text: str) -> Any:
    """What `str` of a Python value stands for, or None. Nothing is run."""
    try:
        return ast.literal_eval(text) if len(text) <= _MOST_CHARACTERS else None
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None
