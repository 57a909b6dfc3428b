"""Filtered frames as the bytes of a picture, an array or a text matrix."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.filtering.job import Job
from cnn_cli.filtering.kernels import Kernel
from cnn_cli.filtering.levels import (
    Display,
    choose_levels,
    clipped_share,
    to_pixels,
    value_span,
)
from cnn_cli.filtering.strips import Frame
from cnn_cli.formats import text
from cnn_cli.formats.arrays import encode_array
from cnn_cli.formats.fitting import encode_picture, flattened, pixel_type
from cnn_cli.formats.picture import Encoding, Picture, white
from cnn_cli.formats.sources import PICTURE_FORMATS, Source
from cnn_cli.geometry import Pair, by

MUCH_CLIPPING = 0.1


class Map(NamedTuple):
    """What one kernel, or one filter of a layer, made of each frame."""

    name: str
    frames: list[Frame]
    display: Display
    stride: Pair
    from_layer: bool
    users_kernel: Kernel | None


class Rendered(NamedTuple):
    data: bytes
    summary: str
    """Its size, for people."""


class Renderer:
    """Turns the maps of one source into files, noting whatever the user should be told."""

    def __init__(self, source: Source, job: Job, threads: int) -> None:
        self.source, self.job, self.threads = source, job, threads
        self.notes: list[str] = []

    def render(self, maps: list[Map], format: str) -> Rendered:
        if format not in PICTURE_FORMATS:
            return self._numbers(maps, format)
        picture_format = PICTURE_FORMATS[format]
        types = [
            pixel_type(picture_format, frame.dtype, self.job.depth, self.notes)
            for frame in self.source.picture.frames
        ]
        picture = self._sheet(maps, types[0]) if self.job.sheet else self._picture(maps[0], types)
        encoding = Encoding(self.job.quality, self.threads)
        count = len(picture.frames)
        return Rendered(
            encode_picture(picture, picture_format, encoding, self.notes),
            by(picture.pixels.shape) + f", {count} frames" * (count > 1),
        )

    def preview(self, maps: list[Map]) -> np.ndarray:
        """The first frame in 8 bits, as HxWx1 or HxWx3."""
        quiet = Renderer(self.source, self.job, self.threads)
        tiles = quiet._tiles(maps, np.dtype(np.uint8))
        return tiles[0] if len(tiles) == 1 else quiet._sheet(maps, np.dtype(np.uint8)).pixels

    def _picture(self, map: Map, types: list[np.dtype]) -> Picture:
        original = self.source.picture
        span = self._span([map])
        frames = [
            self._with_alpha(map, index, self._pixels(map, index, dtype, span), white(dtype))
            for index, dtype in enumerate(types)
        ]
        has_alpha = original.has_alpha and not map.from_layer
        picture = replace(original, frames=frames, has_alpha=has_alpha)
        if map.from_layer or frames[0].shape[2] != original.pixels.shape[2]:
            picture = replace(picture, profile=None, colour_chunks=())
        if calibration := original.calibration:
            down, across = np.divide(calibration.resolution, map.stride).tolist()
            picture = replace(picture, calibration=calibration._replace(resolution=(down, across)))
        return picture

    def _with_alpha(self, map: Map, index: int, values: np.ndarray, opaque: float) -> np.ndarray:
        """Puts back an alpha channel that was set aside because it was all opaque."""
        if map.from_layer or not self.source.picture.has_alpha or map.frames[index].has_alpha:
            return values
        return np.dstack([values, np.full(values.shape[:2], opaque, values.dtype)])

    def _range(self, map: Map, index: int) -> str:
        has_levels = self.source.picture.frames[index].dtype in (np.uint8, np.uint16)
        return self.job.range or (map.display.range if has_levels else "stretch")

    def _span(self, maps: list[Map]) -> tuple[float, float]:
        return value_span(
            [
                frame
                for map in maps
                for index, frame in enumerate(map.frames)
                if self._range(map, index) == "stretch"
            ]
        )

    def _pixels(
        self, map: Map, index: int, dtype: np.dtype, span: tuple[float, float]
    ) -> np.ndarray:
        frame, original = map.frames[index], self.source.picture.frames[index]
        if dtype.kind == "f":
            values = frame.values.astype(dtype)
            values[..., : frame.colours.shape[2]] /= 1 if map.display.squashed else frame.white
            return values
        # An array of other numbers has no white of its own, so its values are taken as levels.
        has_white = self.source.is_picture or original.dtype in (np.uint8, np.uint16)
        range = self._range(map, index)
        levels = choose_levels(
            range, map.display, frame.white if has_white else white(dtype), dtype, span
        )
        if range == "stretch" and not self.job.range and span[0] < span[1]:
            self.notes.append(f"stretched so that {span[0]:.6g} is black and {span[1]:.6g} white")
        if original.dtype.kind == "f" and np.isnan(frame.values).any():
            self.notes.append("NaN is drawn as black")
        if range == "clip" and not self.job.range and map.users_kernel and index == 0:
            self._note_clipping(map.users_kernel, clipped_share(frame, levels))
        return to_pixels(frame, levels, self.threads)

    def _note_clipping(self, kernel: Kernel, share: float) -> None:
        if share > MUCH_CLIPPING:
            total = float(kernel.weights.sum())
            remedy = "--range offset, abs or stretch"
            if total > 1.01:
                remedy = f"--normalize (the weights sum to {total:g}) or --range stretch"
            self.notes.append(f"{share:.0%} of the result is clipped; try {remedy}")

    def _tiles(self, maps: list[Map], dtype: np.dtype) -> list[np.ndarray]:
        span = self._span(maps)
        tiles = [
            flattened(Picture([self._pixels(map, 0, dtype, span)], map.frames[0].has_alpha))
            for map in maps
        ]
        if odd := next((tile.shape[2] for tile in tiles if tile.shape[2] not in (1, 3)), None):
            raise CnnError(f"a map of {odd} channels cannot be drawn", "Write .npy.")
        return tiles

    def _sheet(self, maps: list[Map], dtype: np.dtype) -> Picture:
        from cnn_cli.filtering.sheet import contact_sheet

        if (count := len(maps[0].frames)) > 1:
            self.notes.append(f"the sheet shows the first of {count} frames")
        tiles = self._tiles(maps, dtype if dtype.kind == "u" else np.dtype(np.uint8))
        sheet = contact_sheet(tiles, [map.name for map in maps])
        original = self.source.picture
        same_colours = sheet.shape[2] == original.pixels.shape[2] - original.has_alpha
        return Picture([sheet], profile=original.profile if same_colours else None)

    def _numbers(self, maps: list[Map], format: str) -> Rendered:
        if (count := len(maps[0].frames)) > 1:
            raise CnnError(f".{format} cannot hold {count} frames", "Write TIFF.")
        if self.job.depth:
            dtype, span = np.dtype(f"uint{self.job.depth}"), self._span(maps)
            planes = [self._pixels(map, 0, dtype, span) for map in maps]
            opaque = white(dtype)
        else:
            if self.job.range:
                self.notes.append(f"--range is for pixels, so .{format} ignores it without --depth")
            planes, opaque = [self._signed(map.frames[0]) for map in maps], maps[0].frames[0].white
        if len(maps) == 1:
            planes = [self._with_alpha(maps[0], 0, planes[0], opaque)]
        else:
            colours = (map.frames[0].colours.shape[2] for map in maps)
            planes = [plane[..., :count] for plane, count in zip(planes, colours, strict=True)]
        return self._encode_numbers(planes, maps, format)

    def _signed(self, frame: Frame) -> np.ndarray:
        values = frame.values.astype(frame.real, copy=frame.has_alpha)
        if frame.has_alpha:
            values[..., -1] *= frame.white
        return values

    def _encode_numbers(self, planes: list[np.ndarray], maps: list[Map], format: str) -> Rendered:
        sizes = " and ".join(sorted({by(plane.shape[:2]) for plane in planes}))
        if format in text.SEPARATORS:
            channels = [channel for plane in planes for channel in plane.transpose(2, 0, 1)]
            names = [m.name for m, plane in zip(maps, planes, strict=True) for _ in plane[0, 0]]
            labels = names if len(self.job.chains) > 1 else []
            matrix = text.format_matrix(channels, text.SEPARATORS[format], labels)
            return Rendered(matrix.encode(errors="replace"), sizes)
        if any(plane.shape[:2] != planes[0].shape[:2] for plane in planes):
            raise CnnError(f"maps of {sizes} cannot be stacked", "Add --padding same.")
        values = np.concatenate(planes, axis=2)
        if values.dtype.kind == "f" and self.source.picture.pixels.dtype != np.float64:
            values = values.astype(np.float32, copy=False)
        if values.shape[2] == 1 and not self.source.has_channel_axis:
            values = values[..., 0]
        return Rendered(encode_array(values), by(values.shape))
