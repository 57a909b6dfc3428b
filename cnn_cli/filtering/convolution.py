"""One kernel applied to one frame."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cnn_cli.backends.devices import Array
from cnn_cli.errors import CnnError
from cnn_cli.filtering.algorithms import Algorithm, Products, Taps, cheapest
from cnn_cli.filtering.kernels import Kernel, RandomKernel, random_weights
from cnn_cli.filtering.strips import Border, Engine, Frame, Padded, check_growth, slide, tap
from cnn_cli.formats.fitting import on_white
from cnn_cli.geometry import Window

ACTIVATIONS = {
    "relu": lambda xp, x: xp.maximum(x, 0),
    "sigmoid": lambda xp, x: 1 / (1 + xp.exp(-x)),
    "tanh": lambda xp, x: xp.tanh(x),
}
BORDER_NAMES = ("zero", "edge", "reflect", "symmetric", "wrap", "mean")


@dataclass(frozen=True)
class Convolution:
    kernel: Kernel
    """It carries the stride, dilation, padding and bias."""
    border: str | float | None = None
    flip: bool = False
    normalize: bool = False
    scale: float = 1
    activation: str | None = None

    def weights_for(self, channels: int) -> Kernel:
        """The kernel as it is applied to an input with that many channels."""
        kernel = self.kernel
        if isinstance(kernel, RandomKernel):
            weights = random_weights(kernel.filters, channels, kernel.size[0], kernel.seed)
            kernel = replace(kernel, weights=weights)
        kernel = kernel.flipped() if self.flip else kernel
        return kernel.normalized() if self.normalize else kernel

    def prepare(self, frame: Frame) -> tuple[Kernel, Frame, Padded]:
        """The weights and the frame as they meet, and the frame's padding."""
        kernel = self.weights_for(frame.colours.shape[2])
        if kernel.kind == "layer":
            frame = _for_layer(kernel, frame)
        padding, border = kernel.padding, "zero" if self.border is None else self.border
        if padding is None:
            padding = "same" if frame.is_picture else "valid"
            border = "edge" if self.border is None else border
        window = Window.over(frame.extent, kernel.size, kernel.stride, padding, kernel.dilation)
        return kernel, frame, Padded(frame.values, window, _border(frame, border))

    def apply(self, frame: Frame, engine: Engine) -> Frame:
        kernel, frame, padded = self.prepare(frame)
        window, xp = padded.window, engine.xp
        channels = kernel.filters if kernel.kind == "layer" else frame.values.shape[2]
        check_growth("the result", (*padded.output, channels), frame.values.size)
        parts: list[Algorithm] = [Products(kernel.weights, window)]
        if kernel.kind != "layer":
            outputs = padded.output[0] * padded.output[1] * channels
            parts = [cheapest(part[0], window, outputs) for part in kernel.weights]
        veil = _Transparency(kernel, self.scale, frame, window) if frame.has_alpha else None

        def compute(block: Array) -> Array:
            if veil:
                results, alpha = veil.correlate(xp, parts, block)
            else:
                results = [part(xp, block) for part in parts]
            values = results[0]
            if kernel.kind == "magnitude":
                values = xp.hypot(*(each.astype(frame.real, copy=False) for each in results))
            values = self.finish(xp, values, frame.real)
            return xp.concatenate([values, alpha], axis=2) if veil else values

        dtype = np.int16 if _fits_int16(kernel, parts, frame, padded.border) else frame.real
        least_rows = max(part.least_rows for part in parts)
        return frame._replace(values=slide(padded, compute, dtype, engine, channels, least_rows))

    def finish(self, xp: Any, sums: Array, real: type[np.floating]) -> Array:
        """Scale, bias and activation."""
        if self.scale == 1 and not any(self.kernel.bias) and not self.activation:
            return sums
        values = sums.astype(real) * real(self.scale) + xp.asarray(self.kernel.bias, real)
        return ACTIVATIONS[self.activation](xp, values) if self.activation else values


class _Transparency:
    """Filters colours without letting those under transparent pixels count."""

    def __init__(self, kernel: Kernel, scale: float, frame: Frame, window: Window) -> None:
        self.window = window
        self.sums = [float(part.sum()) for part in kernel.weights]
        # The tolerance admits weights typed to two places, such as nine of 0.11.
        self.is_blur = kernel.weights.min() >= 0 and abs(self.sums[0] * scale - 1) < 0.011
        self.only_moves = np.count_nonzero(kernel.weights) == 1
        self.most_opaque = float(frame.values[..., -1].max()) or 1.0

    def correlate(self, xp: Any, parts: list[Algorithm], block: Array) -> tuple[list[Array], Array]:
        """Each part's colours, and the alpha to go with them."""
        if self.is_blur and self.only_moves:
            moved = parts[0](xp, block)
            return [moved[..., :-1]], moved[..., -1:] / self.sums[0]
        cover = block[..., -1:] / self.most_opaque
        weighted = xp.concatenate([block[..., :-1] * cover, cover], axis=2)
        results = [part(xp, weighted) for part in parts]
        if self.is_blur:
            colours, share = results[0][..., :-1], results[0][..., -1:] / self.sums[0]
            return [xp.where(share > 1e-7, colours / share, 0)], share * self.most_opaque
        # What a neighbour lacks in opacity, the window's own centre stands in for.
        centre = tap(block, self.window, *((size - 1) // 2 for size in self.window.size))
        return [
            result[..., :-1] + centre[..., :-1] * (total - result[..., -1:])
            for result, total in zip(results, self.sums, strict=True)
        ], centre[..., -1:]


def _for_layer(kernel: Kernel, frame: Frame) -> Frame:
    """The frame with the channels that a layer takes, and no alpha."""
    if frame.has_alpha:
        colours = on_white(frame.colours, frame.values[..., -1:], frame.white)
        frame = frame._replace(values=colours, has_alpha=False)
    wanted, given = kernel.weights.shape[1], frame.values.shape[2]
    if frame.is_picture and (wanted, given) == (3, 1):
        return frame._replace(values=frame.values.repeat(3, axis=2))
    if wanted != given:
        raise CnnError(
            f"the kernel {kernel.name} takes {wanted} channel{'s' * (wanted != 1)}, not {given}",
            "Add --gray." if (wanted, given) == (1, 3) else "",
        )
    return frame


def _border(frame: Frame, border: str | float) -> Border:
    colours = frame.colours
    alpha = frame.values[..., -1:] if frame.has_alpha else np.ones(())
    if border == "mean":
        # Leaving NaN out keeps it to its own windows.
        counted = np.isfinite(colours) * alpha
        totals = (np.where(counted > 0, colours, 0) * counted).sum(axis=(0, 1))
        fill = totals / np.maximum(counted.sum(axis=(0, 1)), 1e-30)
    elif isinstance(border, str) and border != "zero":
        return border
    else:
        fill = np.full(colours.shape[2], 0.0 if border == "zero" else border)
    return np.append(fill, alpha.max()) if frame.has_alpha else fill


def _fits_int16(kernel: Kernel, parts: list[Algorithm], frame: Frame, border: Border) -> bool:
    """Whether every sum is a small whole number, which halves the memory that a pass touches."""
    if frame.values.dtype != np.uint8 or not all(isinstance(part, Taps) for part in parts):
        return False
    fill = np.zeros(1) if isinstance(border, str) else border
    whole = not (kernel.weights % 1).any() and not (fill % 1).any()
    largest = max(255, abs(fill).max()) * max(np.add(*kernel.masses()).max(), 1)
    return whole and bool(largest <= np.iinfo(np.int16).max)
