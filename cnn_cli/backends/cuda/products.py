"""Matrix products as launches: what each one gathers, and the tiles that it is cut into."""

from collections.abc import Callable
from typing import Any

from cnn_cli.backends.cuda.launch import (
    Card,
    Heads,
    Launch,
    Slide,
    count_of,
    pitch_of,
    power_of_two,
)
from cnn_cli.backends.devices import Array
from cnn_cli.geometry import Axis
from cnn_cli.graph.graph import Node
from cnn_cli.graph.ops.attention import DotProductAttention
from cnn_cli.graph.ops.linear import ConvTranspose
from cnn_cli.graph.tensors import Tensor


def conv_ends(node: Node) -> tuple[Tensor, Tensor]:
    """A convolution's input and output. A transposed one runs a convolution backwards."""
    ends = node.input, node.output
    return ends[::-1] if isinstance(node.op, ConvTranspose) else ends


class ConvLaunches:
    def __init__(self, node: Node, pitch: Callable[[Tensor], int], images: int, card: Card) -> None:
        self._card, self._images, window, (x, y) = card, images, node.window, conv_ends(node)
        self._transposed = x is node.output
        self._slides = list(map(Slide.along, window, x.shape.extent, y.shape.extent))
        self._x_pitch, self._y_pitch = pitch(x), pitch(y)
        if window.size == x.shape.extent and not any(window.padding) and not self._transposed:
            # Treating a dense layer's input as one long pixel avoids taps that would add nothing.
            self._slides, self._x_pitch = [Slide.along(Axis(1), 1, 1)] * 2, pitch(x) * window.taps

    def forward(self, x: Array, weights: Array, bias: Array, y: Array) -> Launch:
        return self._convolve(self._transposed, x=x, weights=weights, bias=bias, y=y)

    def input_gradient(self, dy: Array, weights: Array, dx: Array) -> Launch:
        return self._convolve(not self._transposed, x=dy, weights=weights, bias=None, y=dx)

    def weight_gradient(self, x: Array, dy: Array, gradients: Array) -> Launch:
        x, dy = (dy, x) if self._transposed else (x, dy)
        arguments = self._sizes(backward=False) | {"x": x, "dy": dy, "gradients": gradients}
        m, n, k = (arguments[size] for size in "MNK")
        tile_m, tile_n, tile_k = _tile(m, 128 // x.itemsize), _tile(n, 128), _tile(k, 128)
        tiles = count_of(k, tile_k) * count_of(n, tile_n)
        # The sum over pixels is split until the card is full, since the result has few tiles.
        splits = max(min(2 * self._card.processors // tiles, m // (4 * tile_m)), 1)
        span = count_of(count_of(m, splits), tile_m) * tile_m
        arguments |= {"TILE_M": tile_m, "TILE_N": tile_n, "TILE_K": tile_k, "SPAN": span}
        stages = self._stages(tile_m * (tile_n + tile_k) * x.itemsize, span // tile_m)
        warps = 8 if tile_n * tile_k >= 128 * 128 else 4
        return Launch(
            "weight_gradient", (tiles, count_of(m, span)), arguments, warps, stages, aside=True
        )

    def _sizes(self, backward: bool) -> dict[str, Any]:
        down, across = (slide.backwards() if backward else slide for slide in self._slides)
        read, written = (
            (self._y_pitch, self._x_pitch) if backward else (self._x_pitch, self._y_pitch)
        )
        return {
            "DOWN": down,
            "ACROSS": across,
            "PITCH": read,
            "M": self._images * down.outputs * across.outputs,
            "N": written,
            "K": down.taps * across.taps * read,
        }

    def _convolve(self, backward: bool, **arrays: Array) -> Launch:
        arguments: dict[str, Any] = {**self._sizes(backward), **arrays, "BACKWARD": backward}
        m, n, k = (arguments[size] for size in "MNK")
        itemsize = arrays["x"].itemsize
        tile_m, tile_n = _tile(m, 128), _tile(n, 128)
        # Smaller tiles read more in all, but a small layer gains more from filling the card.
        while (
            count_of(m, tile_m) * count_of(n, tile_n) < self._card.processors * 0.9
            and max(tile_m, tile_n) > 32
        ):
            tile_m, tile_n = (tile_m // 2, tile_n) if tile_m > tile_n else (tile_m, tile_n // 2)
        tile_k = _tile(k, (128 if tile_m + tile_n > 64 else 512) // itemsize)
        arguments |= {"TILE_M": tile_m, "TILE_N": tile_n, "TILE_K": tile_k}
        stages = self._stages(tile_k * (tile_m + tile_n) * itemsize, count_of(k, tile_k))
        warps = 8 if tile_m * tile_n >= 128 * 128 else 4
        return Launch(
            "convolve", (count_of(m, tile_m) * count_of(n, tile_n),), arguments, warps, stages
        )

    def _stages(self, stage_bytes: int, iterations: int) -> int:
        """How many steps of the loop are in flight at once."""
        return max(min(3, iterations, self._card.shared_bytes // stage_bytes - 1), 1)


def by_head(kernel: str, node: Node[DotProductAttention], images: int, **arguments: Any) -> Launch:
    """A program for each tile of each head's output."""
    heads, tokens, channels = node.op.heads, node.output.shape.pixels, node.output.shape.channels
    depth, pitches = channels // heads, (pitch_of(3 * channels), pitch_of(channels))
    sizes = Heads(heads, tokens, depth, *pitches, _tile(tokens, 32), _tile(depth, 64))
    grid = images * heads * count_of(tokens, sizes.rows), count_of(depth, sizes.lanes)
    return Launch(kernel, grid, arguments | {"SIZES": sizes})


def _tile(size: int, most: int) -> int:
    """Tensor cores take no side shorter than 16."""
    return min(max(power_of_two(size), 16), most)
