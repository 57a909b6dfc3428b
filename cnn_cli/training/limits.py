"""What is too large to train, found as early as it can be known."""

import numpy as np

from cnn_cli.errors import CnnError, UsageError
from cnn_cli.geometry import Pair, format_shape
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.ops.normalization import BatchNorm

MAX_PARAMETERS = 250_000_000
MAX_RESIZED_PIXELS = 2048 * 2048
MAX_BATCH_VALUES = 8_000_000_000
"""Over all of a batch's activations."""

_WEIGHT_COPIES = 5
"""The first weights, the present ones, the gradient and its two moments."""


def check_size(size: Pair) -> None:
    if size[0] * size[1] > MAX_RESIZED_PIXELS:
        raise UsageError(
            f"--size {format_shape(size)} passes the limit of {MAX_RESIZED_PIXELS:,} pixels",
            "Most photos need no more than --size 224.",
        )


def check_parameters(network: Graph) -> None:
    if not network.params:
        raise CnnError("the network has nothing to train", "End --arch with a bare 'dense'.")
    if network.params > MAX_PARAMETERS:
        raise CnnError(
            f"the network has {network.params:,} parameters, and the limit is {MAX_PARAMETERS:,}",
            "'cnn shape --arch' shows which layers hold them.",
        )


def step_bytes(network: Graph, batch: int) -> int:
    """The least that a step on the CPU needs. Only batch norm holds the whole batch at once."""
    normed = sum(it.input.shape.size for it in network.nodes if isinstance(it.op, BatchNorm))
    largest = max(node.output.shape.size for node in network.nodes)
    return 4 * (_WEIGHT_COPIES * network.params + max(batch * normed, largest))


def check_memory(needed: int) -> None:
    """Ask the system for that many bytes, without touching any."""
    try:
        np.empty(needed, np.uint8)
    except MemoryError:
        raise CnnError(
            f"out of memory: training needs at least {needed / 1e9:,.1f} GB",
            "Use a smaller --batch-size, --size or --arch.",
        ) from None


def check_activations(network: Graph, batch: int, workers: int) -> None:
    values = batch // workers * network.activations
    if values > MAX_BATCH_VALUES:
        raise CnnError(
            f"a batch of {batch} has {values:,} activations, and the limit is {MAX_BATCH_VALUES:,}",
            "Use a smaller --batch-size or --size.",
        )


def check_batch(network: Graph, batch: int, workers: int) -> None:
    if batch < workers:
        raise UsageError(
            f"a batch of {batch} cannot be divided among {workers} workers",
            "Use fewer workers, or a larger --batch-size if there are the pictures for it.",
        )
    for node in network.nodes:
        if isinstance(node.op, BatchNorm) and batch // workers * node.input.shape.pixels == 1:
            raise UsageError(
                f"{node.name} would have one value a channel to normalise, and would learn nothing",
                f"Use a --batch-size above {2 * workers - 1}.",
            )
    check_activations(network, batch, workers)
