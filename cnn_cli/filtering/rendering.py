"""Writing feature maps as a picture, an array or a text matrix."""

from dataclasses import replace
from typing import BinaryIO

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.filtering.chains import FeatureMap
from cnn_cli.filtering.painting import Painter, as_floats
from cnn_cli.filtering.reading import PICTURE_FORMATS, LoadedInput
from cnn_cli.filtering.settings import FilterSettings
from cnn_cli.geometry import format_shape
from cnn_cli.io.images.picture import Encoding, Picture, white, with_opaque_alpha
from cnn_cli.io.images.rows import Pixels, each_strip, mapped, read_to_end, stacked, whole
from cnn_cli.io.images.writing import flattened, pixel_type, write_picture
from cnn_cli.io.matrices import text
from cnn_cli.io.matrices.npy import write_array

_SMALL_MATRIX = 256
"""So few numbers are a worked example, not a picture, and tell nothing of black and white."""


class Renderer:
    """Writes the maps of one input. Its painter collects the notes for the user."""

    def __init__(self, loaded: LoadedInput, settings: FilterSettings, threads: int) -> None:
        self.original, self.has_channel_axis = loaded.picture, loaded.has_channel_axis
        self.settings, self.threads = settings, threads
        pixels = self.original.pixels
        has_white = loaded.is_picture or pixels.dtype in (np.uint8, np.uint16)
        if pixels.size <= _SMALL_MATRIX and not (has_white or settings.pixel_range):
            settings = replace(settings, range=settings.range or "stretch")
        self.painter = Painter(self.original, settings, threads)

    def render(self, maps: list[FeatureMap], format: str, stream: BinaryIO) -> str:
        """Write the file, and return its dimensions as text."""
        if format in PICTURE_FORMATS:
            size = self._write_picture(maps, format, stream)
        elif format in text.SEPARATORS:
            size = self._write_text(maps, format, stream)
        else:
            values, shape = self._stacked(maps)
            write_array(shape, each_strip(values, lambda _, rows: rows, self.threads), stream)
            size = format_shape(shape)
        read_to_end(self.original.frames)
        return size

    def array(self, maps: list[FeatureMap]) -> np.ndarray:
        """What a .npy file would hold."""
        values, shape = self._stacked(maps)
        array = whole(values, self.threads).reshape(shape)
        read_to_end(self.original.frames)
        return array

    def preview(self, maps: list[FeatureMap]) -> np.ndarray:
        """The first frame in 8 bits, as HxWx1 or HxWx3."""
        # With a painter of its own, it adds no notes.
        painter = Painter(self.original, self.painter.settings, self.threads)
        dtype = np.dtype(np.uint8)
        maps = [it._replace(frames=it.frames[:1]) for it in maps]
        if len(maps) > 1:
            return _sheet(painter, maps, dtype).pixels
        return _tiles(painter, maps, 0, dtype, painter.span(maps))[0]

    def _write_picture(self, maps: list[FeatureMap], name: str, stream: BinaryIO) -> str:
        format, settings, notes = PICTURE_FORMATS[name], self.settings, self.painter.notes
        types = [pixel_type(format, it.dtype, settings.depth, notes) for it in self.original.frames]
        if settings.range == "stretch" and len(types) == 1 and types[0].kind == "u":
            # Stretching reads a map twice, first to find its span.
            maps = [it._replace(frames=[it.frames[0].held(self.threads)]) for it in maps]
        if settings.sheet:
            picture = _sheet(self.painter, maps, types[0])
        else:
            picture = self._picture(maps[0], types)
        write_picture(picture, format, stream, Encoding(settings.quality, self.threads), notes)
        return format_shape(picture.pixels.shape) + f", {len(types)} frames" * (len(types) > 1)

    def _picture(self, map: FeatureMap, types: list[np.dtype]) -> Picture:
        original, painter = self.original, self.painter
        span = painter.span([map]) if any(dtype.kind == "u" for dtype in types) else (0, 0)
        if painter.settings.range != self.settings.range and span[0] < span[1]:
            painter.notes.append(f"stretched so that {span[0]:g} is black and {span[1]:g} white")
        frames = [
            self._with_alpha(map, index, painter.pixels(map, index, dtype, span), white(dtype))
            for index, dtype in enumerate(types)
        ]
        has_alpha = original.has_alpha and not map.chain.filters
        picture = replace(original, frames=frames, has_alpha=has_alpha)
        if map.chain.filters or frames[0].shape[2] != original.pixels.shape[2]:
            picture = replace(picture, profile=None, colour_chunks=())
        if calibration := original.calibration:
            picture = replace(picture, calibration=calibration._replace(stride=map.chain.stride))
        return picture

    def _with_alpha(self, map: FeatureMap, index: int, values: Pixels, opaque: float) -> Pixels:
        """Puts back an alpha channel that was set aside because it was all opaque."""
        if not self.original.has_alpha or map.chain.filters or map.frames[index].has_alpha:
            return values
        return with_opaque_alpha(values, opaque)

    def _numbers(self, maps: list[FeatureMap], format: str) -> list[Pixels]:
        """Each map's values. In a bank they have no alpha."""
        if (count := len(maps[0].frames)) > 1:
            raise CnnError(f".{format} cannot hold {count} frames", "Write TIFF.")
        if self.settings.depth:
            dtype, span = np.dtype(f"uint{self.settings.depth}"), self.painter.span(maps)
            planes = [self.painter.pixels(map, 0, dtype, span) for map in maps]
            opaque = white(dtype)
        else:
            if self.settings.range:
                note = f"--range is for pixels, so .{format} ignores it without --depth"
                self.painter.notes.append(note)
            frames, opaque = [map.frames[0] for map in maps], maps[0].frames[0].white
            planes = [as_floats(frame, np.dtype(frame.real), 1, opaque) for frame in frames]
        if len(maps) == 1:
            return [self._with_alpha(maps[0], 0, planes[0], opaque)]
        return [_colours(it, map) for it, map in zip(planes, maps, strict=True)]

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
        narrows = planes[0].dtype.kind == "f" and self.original.pixels.dtype != np.float64
        values = stacked(planes, np.float32 if narrows else planes[0].dtype)
        is_flat = values.shape[2] == 1 and not self.has_channel_axis
        return values, values.shape[: 3 - is_flat]


def _colours(values: Pixels, map: FeatureMap) -> Pixels:
    channels = map.frames[0].colour_count
    return mapped(values, lambda rows: rows[..., :channels], channels=channels)


def _sizes(planes: list[Pixels]) -> str:
    return " and ".join(sorted({format_shape(plane.shape[:2]) for plane in planes}))


def _tiles(
    painter: Painter, maps: list[FeatureMap], index: int, dtype: np.dtype, span: tuple[float, float]
) -> list[np.ndarray]:
    """Frame `index` of each map, on a white background."""
    pictures = (
        Picture([painter.pixels(m, index, dtype, span)], m.frames[index].has_alpha) for m in maps
    )
    tiles = [whole(flattened(picture), painter.threads) for picture in pictures]
    if odd := next((tile.shape[2] for tile in tiles if tile.shape[2] not in (1, 3)), None):
        raise CnnError(f"a map of {odd} channels cannot be drawn", "Write .npy.")
    return tiles


def _sheet(painter: Painter, maps: list[FeatureMap], dtype: np.dtype) -> Picture:
    from cnn_cli.io.images.contact_sheet import contact_sheet

    dtype = dtype if dtype.kind == "u" else np.dtype(np.uint8)
    original, span, names = painter.original, painter.span(maps), [map.name for map in maps]
    sheets = [
        contact_sheet(_tiles(painter, maps, index, dtype, span), names)
        for index in range(len(maps[0].frames))
    ]
    same_colours = sheets[0].shape[2] == original.pixels.shape[2] - original.has_alpha
    profile = original.profile if same_colours else None
    return Picture(sheets, profile=profile, delays=original.delays, plays=original.plays)
