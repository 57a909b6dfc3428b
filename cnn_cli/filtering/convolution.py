"""One kernel applied to one frame."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from cnn_cli.backends.devices import Array
from cnn_cli.errors import CnnError
from cnn_cli.filtering.algorithms.correlation import Algorithm
from cnn_cli.filtering.algorithms.select import Workload, algorithms_for
from cnn_cli.filtering.kernels.parsing import Kernel, random_weights
from cnn_cli.filtering.strips import Border, Engine, Frame, PaddedFrame, StripOperation, slide, tap
from cnn_cli.geometry import Window
from cnn_cli.io.images.picture import check_growth
from cnn_cli.io.images.rows import each_strip
from cnn_cli.io.images.writing import on_white

ACTIVATIONS = {
    "relu": lambda xp, x: xp.maximum(x, 0),
    "sigmoid": lambda xp, x: 1 / (1 + xp.exp(-x)),
    "tanh": lambda xp, x: xp.tanh(x),
}
BORDER_NAMES = ("zero", "edge", "reflect", "symmetric", "wrap", "mean")
CANCELLED = 1e-15
"""A float64 sum this much smaller than its terms is shown as 0."""
_MOST_CACHED = 6
"""Few, because a prepared algorithm may hold large matrices."""
T = TypeVar("T")


@dataclass(frozen=True)
class Convolution:
    kernel: Kernel
    """It carries the stride, dilation, padding and bias."""
    border: str | float | None = None
    flip: bool = False
    normalize: bool = False
    scale: float = 1
    activation: str | None = None
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def _once(self, key: Hashable, work: Callable[[], T]) -> T:
        """Caches `work()`. On a small file, choosing an algorithm takes as long as filtering."""
        if (cached := self._cache.get(key)) is None:
            if len(self._cache) > _MOST_CACHED:
                self._cache.clear()
            cached = self._cache[key] = work()
        return cached

    def weights_for(self, channels: int) -> Kernel:
        """The kernel as it is applied to an input with that many channels."""
        return self._once(channels, lambda: self._weights_for(channels))

    def _weights_for(self, channels: int) -> Kernel:
        kernel = self.kernel
        if kernel.seed is not None:
            weights = random_weights(kernel.filters, channels, kernel.size[0], kernel.seed)
            kernel = replace(kernel, weights=weights)
        kernel = replace(kernel, weights=kernel.weights[..., ::-1, ::-1]) if self.flip else kernel
        return kernel.normalized() if self.normalize else kernel

    def prepare(self, frame: Frame) -> tuple[Kernel, Frame, PaddedFrame]:
        """The kernel and the frame with matching channels, and the frame with its padding."""
        kernel = self.weights_for(frame.colour_count)
        if kernel.kind == "layer":
            frame = _for_layer(kernel, frame)
        padding, border = kernel.padding, "zero" if self.border is None else self.border
        if padding is None:
            padding = "same" if frame.is_picture else "valid"
            border = "edge" if self.border is None else border
        window = Window.over(frame.extent, kernel.size, kernel.stride, padding, kernel.dilation)
        if border == "mean":
            frame = frame.held(1)
        return kernel, frame, PaddedFrame(frame.values, window, _border(frame, border))

    def apply(self, frame: Frame, engine: Engine) -> Frame:
        kernel, frame, padded = self.prepare(frame)
        window, xp = padded.window, engine.xp
        channels = kernel.filters if kernel.kind == "layer" else frame.values.shape[2]
        check_growth("the result", (*padded.output, channels), frame.values.size)
        largest = frame.largest
        if not isinstance(padded.border, str):
            largest = max(largest, float(abs(padded.border).max()))
        outputs = padded.output[0] * padded.output[1] * channels
        whole_border = isinstance(padded.border, str) or not (padded.border % 1).any()
        workload = Workload(
            window,
            outputs=1 << (outputs.bit_length() - 1),
            largest=largest,
            has_alpha=frame.has_alpha,
            is_whole=frame.values.dtype.kind in "iu" and whole_border,
            start=engine.start if frame.real is np.float32 else None,
        )
        key = kernel.weights.shape, np.dtype(frame.real), workload
        parts, unit = self._once(key, lambda: algorithms_for(kernel, workload))
        noises = _noise_bounds(kernel, workload) if frame.is_printed and not unit else []
        veil = _Transparency(kernel, self.scale, frame, window) if frame.has_alpha else None

        def compute(block: Array) -> Array:
            if veil:
                results, alpha = veil.correlate(xp, parts, block)
            else:
                results = [part(xp, block) for part in parts]
                for sums, noise in zip(results, noises, strict=False):
                    sums[xp.abs(sums) < noise(xp, xp.abs(block))] = 0
            values = results[0]
            if kernel.kind == "magnitude":
                x, y = (each.astype(frame.real, copy=False) for each in results)
                values = _length(xp, x, y, largest)
            if unit not in (None, 1):
                values = values.astype(frame.real) * frame.real(unit)
            values = self.finish(xp, values, frame.real)
            return xp.concatenate([values, alpha], axis=2) if veil else values

        stays_whole = unit == 1 and kernel.kind == "plain" and not self._has_finish
        work = StripOperation(
            compute,
            takes=np.int16 if unit else frame.real,
            gives=np.int16 if stays_whole else frame.real,
            channels=channels,
            values_per_output=channels,
            least_rows=max(part.least_rows for part in parts),
            planar=frame.has_alpha or any(part.planar for part in parts),
        )
        return frame._replace(
            values=slide(padded, work, engine), largest=self._bound(kernel, largest)
        )

    @property
    def _has_finish(self) -> bool:
        return self.scale != 1 or any(self.kernel.bias) or bool(self.activation)

    def _bound(self, kernel: Kernel, largest: float) -> float:
        """A bound on the absolute values of the results, given one on those of the inputs."""
        gain = float(np.add(*kernel.masses).max()) * abs(self.scale)
        bound = largest * gain * (1 + (kernel.kind == "magnitude")) + max(map(abs, kernel.bias))
        if not bound < np.finfo(np.float32).max:
            return np.inf
        return 1 if self.activation in ("sigmoid", "tanh") else bound

    def finish(self, xp: Any, sums: Array, real: type[np.floating]) -> Array:
        """Scale, bias and activation."""
        if not self._has_finish:
            return sums
        values = sums.astype(real, copy=False) * real(self.scale)
        values += xp.asarray(self.kernel.bias, real)
        return ACTIVATIONS[self.activation](xp, values) if self.activation else values


class _Transparency:
    """Filters colours without letting those under transparent pixels count."""

    def __init__(self, kernel: Kernel, scale: float, frame: Frame, window: Window) -> None:
        self.window = window
        self.sums = [float(part.sum()) for part in kernel.weights]
        # The tolerance admits weights typed to two places, such as nine of 0.11.
        self.is_blur = kernel.weights.min() >= 0 and abs(self.sums[0] * scale - 1) < 0.011
        self.only_moves = np.count_nonzero(kernel.weights) == 1
        self.most_opaque = frame.most_opaque or 1.0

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
        # Where a neighbour is transparent, the colour at the window's centre takes its place.
        centre = tap(block, self.window, *((size - 1) // 2 for size in self.window.size))
        return [
            result[..., :-1] + centre[..., :-1] * (total - result[..., -1:])
            for result, total in zip(results, self.sums, strict=True)
        ], centre[..., -1:]


def _noise_bounds(kernel: Kernel, workload: Workload) -> list[Algorithm]:
    """Applied to the inputs' absolute values, these bound the rounding error of each sum."""
    sizes = replace(kernel, weights=abs(kernel.weights) * CANCELLED)
    return algorithms_for(sizes, workload._replace(is_whole=False))[0]


def _for_layer(kernel: Kernel, frame: Frame) -> Frame:
    """The frame with the channels that a layer takes, and no alpha."""
    if frame.has_alpha:
        level, colours = frame.white, frame.colour_count
        frame = frame.mapped(lambda it: on_white(it[..., :-1], it[..., -1:], level), None, colours)
        frame = frame._replace(has_alpha=False)
    wanted, given = kernel.weights.shape[1], frame.values.shape[2]
    if frame.is_picture and (wanted, given) == (3, 1):
        return frame.mapped(lambda rows: rows.repeat(3, 2), channels=3)
    if wanted != given:
        raise CnnError(
            f"the kernel {kernel.name} takes {wanted} channel{'s' * (wanted != 1)}, not {given}",
            "Add --gray." if (wanted, given) == (1, 3) else "",
        )
    return frame


def _border(frame: Frame, border: str | float) -> Border:
    if border == "mean":
        fill = _mean(frame)
    elif isinstance(border, str) and border != "zero":
        return border
    else:
        fill = np.full(frame.colour_count, 0.0 if border == "zero" else border)
    return np.append(fill, frame.most_opaque) if frame.has_alpha else fill


def _mean(frame: Frame) -> np.ndarray:
    """The mean of each channel. NaN is left out, so that it does not spread to the border."""

    def sums(top: int, rows: np.ndarray) -> np.ndarray:
        colours = rows[..., : frame.colour_count]
        counted = np.isfinite(colours) * (rows[..., -1:] if frame.has_alpha else np.ones(()))
        terms = np.where(counted > 0, colours, 0) * counted, counted
        return np.array([each.sum(axis=0, dtype=np.float64).sum(axis=0) for each in terms])

    total, count = np.sum(list(each_strip(frame.values, sums, 1)), axis=0)
    return total / np.maximum(count, 1e-30)


def _length(xp: Any, x: Array, y: Array, largest: float) -> Array:
    """hypot is five times as slow, and needed only where a square may overflow or vanish."""
    return xp.sqrt(x * x + y * y) if 1 <= largest < 1e12 else xp.hypot(x, y)
