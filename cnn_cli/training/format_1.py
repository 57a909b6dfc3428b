"""Resuming a run that version 1.0 began, whose checkpoint has format 1.

Such a run keeps 1.0's choices to its end: the split below, a default network that does not pad
odd sides, and an `--augment auto` that is not tested on the pictures.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from cnn_cli.data.datasets import Dataset, Split
from cnn_cli.data.near_copies import exact_copies


def upgraded_identity(record: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    """Version 1.0 lacked two options, and kept a digest of the layers' text, not of a graph."""
    missing = {"--pixel-range": None, "--bgr": None, "graph": now.get("graph")}
    return (missing if record["format"] == 1 else {}) | record["identity"]


def split_by_bytes(
    loaded: Dataset, found: Dataset, hold_out: Callable[..., Dataset]
) -> tuple[Dataset, list[np.ndarray]]:
    """Split `loaded`, keeping together only pictures that have the same bytes in `found`.

    Also gives the digests of those bytes, for the training pictures and any for validation.
    """
    stored = [split.stored_digests() for split in found.splits]
    by_bytes = iter(stored)
    loaded = loaded.mapped(lambda split: replace(split, digests=next(by_bytes)))
    divided = hold_out(loaded, find_copies=exact_copies)
    pairs = np.concatenate(stored), np.concatenate([split.digests for split in found.splits])
    pixels_of = dict(np.column_stack(pairs).tolist())

    def by_pixels(split: Split) -> Split:
        digests = [pixels_of[it] for it in split.digests.tolist()]
        return replace(split, digests=np.array(digests, np.uint64))

    kept = [split.digests for split in (divided.train, divided.validation) if split]
    return divided.mapped(by_pixels), kept
