"""Pixels that are computed a strip of rows at a time, so that no whole picture is in memory."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from threading import Lock
from typing import Any, TypeVar

import numpy as np

from cnn_cli.concurrency import in_flight, in_order
from cnn_cli.io.files.contents import STRIP_VALUES

HELD_BYTES = 100_000_000

Pixels = Any
"""HxWxC values: a NumPy array, or `LazyPixels`."""
Fetch = Callable[[int, int], np.ndarray]
"""Takes `top` and `bottom`, and returns the rows `top:bottom`."""
T = TypeVar("T")


class LazyPixels:
    """Stands in for an HxWxC array. `rows[top:bottom]` computes those rows, on any thread."""

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: Any,
        fetch: Fetch | None,
        source: Pixels = None,
        step: int = 0,
        margin: int = 0,
    ) -> None:
        self.shape, self.dtype, self._fetch = shape, np.dtype(dtype), fetch
        self.size = shape[0] * shape[1] * shape[2]
        self.itemsize = self.dtype.itemsize
        self.nbytes = self.size * self.itemsize
        self._source = source
        self.step = step or step_of(self)
        """How many rows are best asked for at once."""
        self.margin = margin
        """About how many rows are computed twice, once for each of two neighbouring strips."""

    @property
    def origin(self) -> "DecoderPixels | None":
        return getattr(self._source, "origin", None)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        top, bottom, _ = rows.indices(len(self))
        assert self._fetch
        if bottom - top < 2 * self.step:
            return self._fetch(top, bottom)
        starts = range(top, bottom, self.step)
        return np.concatenate([self._fetch(y, min(y + self.step, bottom)) for y in starts])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(whole(self), dtype, copy=copy)


class DecoderPixels(LazyPixels):
    """The rows of a sequential decoder. Asking for a row that is no longer cached restarts it."""

    def __init__(
        self, shape: tuple[int, ...], dtype: Any, start: Callable[[], Fetch], step: int = 0
    ) -> None:
        super().__init__(shape, dtype, None, step=step)
        self._start = start
        self.guard: Callable[[], AbstractContextManager[None]] = nullcontext
        """The context in which decoding runs. It turns a library's errors into ours."""
        self._decode: Fetch | None = None
        self._lock = Lock()
        self._strips: dict[int, np.ndarray] = {}
        self._next, self._kept = 0, 2
        self._failure: Exception | None = None

    @property
    def origin(self) -> "DecoderPixels":
        return self

    def keep(self, share: float) -> None:
        """Cache at least that share of the rows."""
        self._kept = max(self._kept, int(share * len(self) / self.step) + 3)

    def __getitem__(self, rows: slice) -> np.ndarray:
        top, bottom, _ = rows.indices(len(self))
        self.keep((bottom - top) / len(self))
        step = self.step
        parts = [
            self._strip(start // step)[max(top - start, 0) : bottom - start]
            for start in range(top - top % step, bottom, step)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _strip(self, index: int) -> np.ndarray:
        if (strip := self._strips.get(index)) is not None:
            return strip
        with self._lock:
            if self._failure:
                raise self._failure
            if index < self._next and index not in self._strips:
                self._decode, self._strips, self._next = None, {}, 0
                # Unless a new pass begins at the top, double the cache, so that restarts are few.
                self._kept *= 2 if index else 1
            try:
                with self.guard():
                    self._decode_through(index)
            except Exception as failure:
                self._failure = failure
                raise
            return self._strips[index]

    def _decode_through(self, index: int) -> None:
        while self._next <= index:
            self._decode = self._decode or self._start()
            top = self._next * self.step
            self._strips[self._next] = self._decode(top, min(top + self.step, len(self)))
            self._strips.pop(self._next - self._kept, None)
            self._next += 1


def read_to_end(frames: list[Pixels]) -> None:
    """Decode the last rows, which a stride may have skipped, so that damage there is reported."""
    for frame in frames:
        if origin := getattr(frame, "origin", None):
            origin[-1:]


def step_of(pixels: Pixels) -> int:
    return getattr(pixels, "step", 0) or max(STRIP_VALUES * len(pixels) // pixels.size, 1)


def margin_of(pixels: Pixels) -> int:
    return getattr(pixels, "margin", 0)


def mapped(
    pixels: Pixels, change: Callable[[np.ndarray], np.ndarray], dtype: Any = None, channels: int = 0
) -> LazyPixels:
    """Apply `change` lazily. It must treat each pixel independently of its neighbours."""
    return LazyPixels(
        (*pixels.shape[:2], channels or pixels.shape[2]),
        dtype or pixels.dtype,
        lambda top, bottom: change(pixels[top:bottom]),
        pixels,
        step_of(pixels),
        margin_of(pixels),
    )


def stacked(parts: list[Pixels], dtype: Any) -> LazyPixels:
    """Pixels of one height and width, with their channels side by side."""

    def fetch(top: int, bottom: int) -> np.ndarray:
        strips = [interleaved(part[top:bottom], dtype) for part in parts]
        return np.concatenate(strips, axis=2) if len(strips) > 1 else strips[0]

    shape = *parts[0].shape[:2], sum(part.shape[2] for part in parts)
    step = max((part.step for part in parts if isinstance(part, LazyPixels)), default=0)
    return LazyPixels(shape, dtype, fetch, parts[0], step, max(map(margin_of, parts)))


def each_strip(
    pixels: Pixels, work: Callable[[int, np.ndarray], T], threads: int, step: int = 0
) -> Iterator[T]:
    """Yield `work(top, rows)` for each strip, in order from the top."""
    step = step or step_of(pixels)
    if origin := getattr(pixels, "origin", None):
        origin.keep((in_flight(threads) * step + margin_of(pixels)) / len(pixels))

    def strip(top: int) -> T:
        # NaN and infinity are results like any other.
        with np.errstate(all="ignore"):
            return work(top, pixels[top : top + step])

    return in_order(strip, range(0, len(pixels), step), threads)


def whole(pixels: Pixels, threads: int = 1) -> np.ndarray:
    if isinstance(pixels, np.ndarray):
        return pixels
    array = np.empty(pixels.shape, pixels.dtype)
    for _ in each_strip(pixels, lambda top, rows: copy(array[top:][: len(rows)], rows), threads):
        pass
    return array


def held(pixels: Pixels, threads: int) -> Pixels:
    """Compute pixels now that will be read more than once, unless they take too much memory."""
    return whole(pixels, threads) if pixels.nbytes <= HELD_BYTES else pixels


def copy(target: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Fill and return `target`. If layouts differ, a channel at a time is much the fastest."""
    packed = all(each.strides[1] == each.shape[2] * each.strides[2] for each in (target, source))
    if packed or target.shape[2] > 4:
        target[...] = source
    else:
        if target.itemsize < source.itemsize:
            source = source.astype(target.dtype)
        for channel in range(target.shape[2]):
            target[..., channel] = source[..., channel]
    return target


def interleaved(values: np.ndarray, dtype: Any = None) -> np.ndarray:
    """`values` with each pixel's channels side by side in memory, as files have them."""
    if values.flags.c_contiguous:
        return values.astype(dtype or values.dtype, copy=False)
    return copy(np.empty(values.shape, dtype or values.dtype), values)
