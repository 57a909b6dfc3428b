"""Winograd's transforms, and their transposes for the backward pass."""

import numpy as np

from cnn_cli.backends.cpu.kernels.registry import Floats, Words, kernel
from cnn_cli.backends.cpu.kernels.simd import LANES, shifted, winograd_transform
from cnn_cli.backends.cpu.winograd_matrices import SPANS, matrices


def _define(name: str, matrix: np.ndarray, adding: bool = False) -> None:
    apply = winograd_transform(matrix, adding)

    def transform(
        source: Floats,
        source_tiles: Words,
        source_down: int,
        source_across: int,
        target: Floats,
        target_tiles: Words,
        target_down: int,
        target_across: int,
        tiles: int,
        pitch: int,
    ) -> None:
        for tile in range(tiles):
            for lane in range(0, pitch, LANES):
                read = shifted(source, source_tiles[tile] + lane)
                written = shifted(target, target_tiles[tile] + lane)
                apply(read, source_down, source_across, written, target_down, target_across)

    kernel(transform, name)


for _span, _size in {span: size for size, span in SPANS.items()}.items():
    _define(f"winograd_input_{_span}", matrices(_size).input)
    # Input tiles overlap, so their gradients add up.
    _define(f"winograd_input_{_span}_back", matrices(_size).input.T, adding=True)
for _size in SPANS:
    for _part in ("filter", "output"):
        _matrix = getattr(matrices(_size), _part)
        _define(f"winograd_{_part}_{_size}", _matrix)
        _define(f"winograd_{_part}_{_size}_back", _matrix.T)
