"""Filtered frames written as a picture, an array or a text matrix."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cnn_cli.errors import CnnError
from cnn_cli.filtering.display import (
    Display,
    Quantizer,
    choose_quantizer,
    clipped_share,
    rounding_noise,
    to_pixels,
    value_span,
)
from cnn_cli.filtering.input_range import judged_range
from cnn_cli.filtering.kernels.parsing import Kernel
from cnn_cli.filtering.reading import PICTURE_FORMATS, LoadedInput
from cnn_cli.filtering.settings import FilterSettings
from cnn_cli.filtering.strips import Frame
from cnn_cli.geometry import Pair, format_shape
from cnn_cli.io.images.picture import Encoding, Picture, white, with_opaque_alpha
from cnn_cli.io.images.rows import Pixels, each_strip, held, mapped, read_to_end, stacked, whole
from cnn_cli.io.images.writing import flattened, pixel_type, write_picture
from cnn_cli.io.matrices import text
from cnn_cli.io.matrices.npy import write_array
from cnn_cli.io.units import PixelRange

MUCH_CLIPPING = 0.1


class FeatureMap(NamedTuple):
    """What one kernel, or one filter of a layer, made of each frame."""

    name: str
    frames: list[Frame]
    display: Callable[[float], Display]
    """Given the input's black, which is looked for only if pixels are to be drawn."""
    stride: Pair
    from_layer: bool
    users_kernel: Kernel | None


class Renderer:
    """Turns the maps of one source into files, noting whatever the user should be told."""

    def __init__(self, source: LoadedInput, settings: FilterSettings, threads: int) -> None:
        self.source, self.settings, self.threads = source, settings, threads
        self.notes: list[str] = []
        self._clipped: dict[str, tuple[Kernel, list[tuple[float, int]]]] = {}
        """For each map that is watched, the share of each strip that is clipped, and its rows."""

    def all_notes(self) -> list[str]:
        """Once everything is written."""
        for kernel, strips in self._clipped.values():
            if strips:
                clipped = math.fsum(share * rows for share, rows in strips)
                self._note_clipping(kernel, clipped / sum(rows for _, rows in strips))
        return list(dict.fromkeys(self.notes))

    def render(self, maps: list[FeatureMap], format: str, stream: BinaryIO) -> str:
        """Write the file, and give its size in words for people."""
        if format in PICTURE_FORMATS:
            size = self._write_picture(maps, format, stream)
        elif format in text.SEPARATORS:
            size = self._write_text(maps, format, stream)
        else:
            values, shape = self._stacked(maps)
            write_array(shape, each_strip(values, lambda _, rows: rows, self.threads), stream)
            size = format_shape(shape)
        self._read_to_end()
        return size

    def array(self, maps: list[FeatureMap]) -> np.ndarray:
        """What a .npy file would hold."""
        values, shape = self._stacked(maps)
        array = whole(values, self.threads).reshape(shape)
        self._read_to_end()
        return array

    def _read_to_end(self) -> None:
        for frame in self.source.picture.frames:
            read_to_end(frame)

    def _write_picture(self, maps: list[FeatureMap], format: str, stream: BinaryIO) -> str:
        picture_format = PICTURE_FORMATS[format]
        types = [
            pixel_type(picture_format, frame.dtype, self.settings.depth, self.notes)
            for frame in self.source.picture.frames
        ]
        maps = self._rereadable(maps) if types[0].kind == "u" else maps
        picture = (
            self._sheet(maps, types[0]) if self.settings.sheet else self._picture(maps[0], types)
        )
        encoding = Encoding(self.settings.quality, self.threads)
        count = len(picture.frames)
        write_picture(picture, picture_format, stream, encoding, self.notes)
        return format_shape(picture.pixels.shape) + f", {count} frames" * (count > 1)

    def _rereadable(self, maps: list[FeatureMap]) -> list[FeatureMap]:
        """Stretching reads a map twice, first to find its span."""
        return [
            map._replace(
                frames=[f._replace(values=held(f.values, self.threads)) for f in map.frames]
            )
            if len(map.frames) == 1 and self.settings.range == "stretch"
            else map
            for map in maps
        ]

    def preview(self, maps: list[FeatureMap]) -> np.ndarray:
        """The first frame in 8 bits, as HxWx1 or HxWx3."""
        quiet = Renderer(self.source, self.settings, self.threads)
        maps, dtype = [it._replace(frames=it.frames[:1]) for it in maps], np.dtype(np.uint8)
        if len(maps) > 1:
            return quiet._sheet(maps, dtype).pixels
        return quiet._tiles(maps, 0, dtype, quiet._span(maps))[0]

    def _picture(self, map: FeatureMap, types: list[np.dtype]) -> Picture:
        original = self.source.picture
        span = self._span([map]) if any(dtype.kind == "u" for dtype in types) else (0, 0)
        frames = [
            self._with_alpha(map, index, self._pixels(map, index, dtype, span), white(dtype))
            for index, dtype in enumerate(types)
        ]
        has_alpha = original.has_alpha and not map.from_layer
        picture = replace(original, frames=frames, has_alpha=has_alpha)
        if map.from_layer or frames[0].shape[2] != original.pixels.shape[2]:
            picture = replace(picture, profile=None, colour_chunks=())
        if calibration := original.calibration:
            picture = replace(picture, calibration=calibration._replace(stride=map.stride))
        return picture

    def _with_alpha(self, map: FeatureMap, index: int, values: Pixels, opaque: float) -> Pixels:
        """Puts back an alpha channel that was set aside because it was all opaque."""
        if map.from_layer or not self.source.picture.has_alpha or map.frames[index].has_alpha:
            return values
        return with_opaque_alpha(values, opaque)

    def _input_range(self, index: int) -> PixelRange:
        dtype = self.source.picture.frames[index].dtype
        if dtype in (np.uint8, np.uint16) or self.settings.range == "stretch":
            return self.settings.pixel_range or PixelRange(0.0, white(dtype))
        return self.settings.pixel_range or self._judged_range

    @cached_property
    def _judged_range(self) -> PixelRange:
        picture = self.source.picture
        frames = [each for each in picture.frames if each.dtype not in (np.uint8, np.uint16)]
        black, white = found = judged_range(replace(picture, frames=frames))
        if found != (0, 1):
            self.notes.append(
                f"took the input's {black:g} for black and {white:g} for white; "
                "--pixel-range LOW-HIGH or --range stretch changes that"
            )
        return found

    def _span(self, maps: list[FeatureMap]) -> tuple[float, float]:
        frames = [frame for map in maps for frame in map.frames if self.settings.range == "stretch"]
        low, high = value_span(frames, self.threads)
        noise = max(map(rounding_noise, frames), default=0)
        if 0 < high - low <= noise:
            # A dim picture's noise is smaller in proportion.
            picture = self.source.picture
            originals = [Frame(each, picture.has_alpha) for each in picture.frames]
            if high - low <= noise * value_span(originals, self.threads)[1] / frames[0].white:
                return low, low
        return low, high

    def _pixels(
        self, map: FeatureMap, index: int, dtype: np.dtype, span: tuple[float, float]
    ) -> Pixels:
        frame = map.frames[index]
        if dtype.kind == "f":
            stated = self.settings.pixel_range or PixelRange(0.0, frame.white)
            display = map.display(stated.black)
            divisor = 1 if display.squashed else stated.scale
            return _scaled(frame, dtype, divisor, 1, display.black)
        shown = self._input_range(index)
        display = map.display(shown.black)
        range = self.settings.range or display.range
        quantizer = choose_quantizer(range, display, shown.scale, dtype, span)
        watches_clipping = range == "clip" and not self.settings.range and index == 0
        return to_pixels(self._watched(map, frame, quantizer, watches_clipping), quantizer)

    def _watched(
        self, map: FeatureMap, frame: Frame, quantizer: Quantizer, for_clipping: bool
    ) -> Frame:
        """The frame, whose strips are looked at on their way for what calls for a note."""
        clipped: list[tuple[float, int]] | None = None
        if for_clipping and map.users_kernel:
            _, clipped = self._clipped.setdefault(map.name, (map.users_kernel, []))

        def watch(rows: np.ndarray) -> np.ndarray:
            if frame.largest == np.inf and np.isnan(rows).any():
                self.notes.append("NaN is drawn as black")
            if clipped is not None:
                clipped.append(
                    (clipped_share(rows[..., : frame.colour_count], quantizer), len(rows))
                )
            return rows

        return frame._replace(values=mapped(frame.values, watch))

    def _note_clipping(self, kernel: Kernel, share: float) -> None:
        if share > MUCH_CLIPPING:
            total = float(kernel.weights.sum())
            remedy = "--range offset, abs or stretch"
            if total > 1.01:
                remedy = f"--normalize (the weights sum to {total:g}) or --range stretch"
            self.notes.append(f"{share:.0%} of the result is clipped; try {remedy}")

    def _tiles(
        self, maps: list[FeatureMap], index: int, dtype: np.dtype, span: tuple[float, float]
    ) -> list[np.ndarray]:
        pictures = (
            Picture([self._pixels(m, index, dtype, span)], m.frames[index].has_alpha) for m in maps
        )
        tiles = [whole(flattened(picture), self.threads) for picture in pictures]
        if odd := next((tile.shape[2] for tile in tiles if tile.shape[2] not in (1, 3)), None):
            raise CnnError(f"a map of {odd} channels cannot be drawn", "Write .npy.")
        return tiles

    def _sheet(self, maps: list[FeatureMap], dtype: np.dtype) -> Picture:
        from cnn_cli.io.images.contact_sheet import contact_sheet

        dtype = dtype if dtype.kind == "u" else np.dtype(np.uint8)
        span, names = self._span(maps), [map.name for map in maps]
        sheets = [
            contact_sheet(self._tiles(maps, index, dtype, span), names)
            for index in range(len(maps[0].frames))
        ]
        original = self.source.picture
        same_colours = sheets[0].shape[2] == original.pixels.shape[2] - original.has_alpha
        profile = original.profile if same_colours else None
        return Picture(sheets, profile=profile, delays=original.delays, plays=original.plays)

    def _numbers(self, maps: list[FeatureMap], format: str) -> list[Pixels]:
        """Each map's values. In a bank they have no alpha."""
        if (count := len(maps[0].frames)) > 1:
            raise CnnError(f".{format} cannot hold {count} frames", "Write TIFF.")
        if self.settings.depth:
            dtype, span = np.dtype(f"uint{self.settings.depth}"), self._span(maps)
            planes = [self._pixels(map, 0, dtype, span) for map in maps]
            opaque = white(dtype)
        else:
            if self.settings.range:
                self.notes.append(f"--range is for pixels, so .{format} ignores it without --depth")
            frames, opaque = [map.frames[0] for map in maps], maps[0].frames[0].white
            planes = [_scaled(frame, np.dtype(frame.real), 1, opaque) for frame in frames]
        if len(maps) == 1:
            return [self._with_alpha(maps[0], 0, planes[0], opaque)]
        return [
            _first(it, map.frames[0].colour_count) for it, map in zip(planes, maps, strict=True)
        ]

    def _write_text(self, maps: list[FeatureMap], format: str, stream: BinaryIO) -> str:
        planes = [whole(plane, self.threads) for plane in self._numbers(maps, format)]
        channels = [channel for plane in planes for channel in plane.transpose(2, 0, 1)]
        names = [m.name for m, plane in zip(maps, planes, strict=True) for _ in plane[0, 0]]
        labels = names if len(self.settings.chains) > 1 else []
        matrix = text.format_matrix(channels, text.SEPARATORS[format], labels)
        stream.write(matrix.encode(errors="replace"))
        return _sizes(planes)

    def _stacked(self, maps: list[FeatureMap]) -> tuple[Pixels, tuple[int, ...]]:
        """The maps as channels, and the shape that an array of them has."""
        planes = self._numbers(maps, "npy")
        if any(plane.shape[:2] != planes[0].shape[:2] for plane in planes):
            raise CnnError(f"maps of {_sizes(planes)} cannot be stacked", "Add --padding same.")
        narrows = planes[0].dtype.kind == "f" and self.source.picture.pixels.dtype != np.float64
        values = stacked(planes, np.float32 if narrows else planes[0].dtype)
        is_flat = values.shape[2] == 1 and not self.source.has_channel_axis
        return values, values.shape[: 3 - is_flat]


def _first(values: Pixels, channels: int) -> Pixels:
    return mapped(values, lambda rows: rows[..., :channels], channels=channels)


def _sizes(planes: list[Pixels]) -> str:
    return " and ".join(sorted({format_shape(plane.shape[:2]) for plane in planes}))


def _scaled(
    frame: Frame, dtype: np.dtype, divisor: float, opaque: float, black: ArrayLike = 0
) -> Pixels:
    """The frame as floats, with its colours less `black` divided, and its alpha in 0-`opaque`."""

    def convert(rows: np.ndarray) -> np.ndarray:
        values = rows.astype(dtype)
        values[..., : frame.colour_count] -= np.asarray(black, dtype)
        values[..., : frame.colour_count] /= divisor
        values[..., frame.colour_count :] *= opaque
        return values

    is_same = (
        divisor == 1 and not (frame.has_alpha or np.any(black)) and frame.values.dtype == dtype
    )
    return frame.values if is_same else mapped(frame.values, convert, dtype)
