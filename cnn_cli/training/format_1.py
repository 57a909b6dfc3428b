"""The split that version 1.0 made, which a run that it began must keep to its end."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cnn_cli.data.datasets import Dataset, Split


def split_by_bytes(
    loaded: Dataset, found: Dataset, divide: Callable[[Dataset], Dataset]
) -> tuple[Dataset, list[np.ndarray]]:
    """`loaded` as `divide` splits it when pictures are known by their bytes in `found`.

    With it come those digests, for its training pictures and any for validation.
    """
    stored = [split.stored_digests() for split in found.splits]
    by_bytes = iter(stored)
    divided = divide(loaded.mapped(lambda split: replace(split, digests=next(by_bytes))))
    pairs = np.concatenate(stored), np.concatenate([split.digests for split in found.splits])
    pixels_of = dict(np.column_stack(pairs).tolist())

    def by_pixels(split: Split) -> Split:
        digests = [pixels_of[it] for it in split.digests.tolist()]
        return replace(split, digests=np.array(digests, np.uint64))

    kept = [split.digests for split in (divided.train, divided.validation) if split]
    return divided.mapped(by_pixels), kept
