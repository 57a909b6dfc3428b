"""TIFF: tifffile reads the tags and writes; libvips decodes, since it has every compression."""

import logging
import re
import struct
from dataclasses import replace
from itertools import groupby
from typing import Any, BinaryIO

import numpy as np
import tifffile
from isal import isal_zlib

from cnn_cli.errors import CnnError
from cnn_cli.formats.codecs import ome, via_vips
from cnn_cli.formats.picture import (
    Calibration,
    Encoding,
    Picture,
    check_size,
    upright,
    with_opaque_alpha,
)
from cnn_cli.formats.rows import Pixels, each_strip, interleaved, mapped, step_of, whole
from cnn_cli.formats.stored import Stored, opened

# Damage is raised as an error; tifffile's log would be a second, unasked-for report of it.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_DEFLATE = (tifffile.COMPRESSION.ADOBE_DEFLATE, tifffile.COMPRESSION.DEFLATE)
# Deflate can grow a thousandfold, so it is checked in small pieces.
_CHECKED_BYTES = 1 << 16
_CLASSIC_BYTES = 3_500_000_000
"""Pixels that fit under 32-bit offsets even if they do not compress."""


def read(stored: Stored, max_pixels: int) -> Picture:
    with opened(stored) as stream, tifffile.TiffFile(stream, name="picture") as file:
        pages: list[Any] = list(file.pages)
        check_size(sum(map(_pixel_count, pages)), 1, 1, max_pixels)
        _check_whole(file)
        first = pages[0]
        if "PhotometricInterpretation" not in first.tags or first.photometric.name == "CIELAB":
            from cnn_cli.formats.codecs import via_pillow

            if first.bitspersample == 16:
                raise CnnError("it has 16 bits, but is not grey, RGB or CMYK", "Save it as RGB.")
            return replace(via_pillow.read(stored, max_pixels, "TIFF"), delays=())
        if file.is_imagej and (file.imagej_metadata or {}).get("images", 1) > len(pages):
            raise CnnError("it is an ImageJ stack without an index of its pages", "Split it up.")
        # A reduced page is a thumbnail of another.
        wanted = [page for page in pages if page is first or not page.is_reduced]
        runs = [[page for _, page in run] for _, run in groupby(enumerate(wanted), _run_key)]
        source = _editable(stored) if len(wanted) > 1 else stored
        decoded = [each for run in runs for each in _read_pages(source, max_pixels, run)]
        calibration = None
        if file.is_imagej or file.is_ome:
            resolution = first.resolution[::-1]
            calibration = Calibration(first.description, resolution, int(first.resolutionunit))
    has_alpha = any(page.has_alpha for page in decoded)
    frames = [
        with_opaque_alpha(page.pixels) if has_alpha and not page.has_alpha else page.pixels
        for page in decoded
    ]
    picture = replace(decoded[0], frames=frames, has_alpha=has_alpha, calibration=calibration)
    return replace(picture, page_dpis=tuple(page.dpi for page in decoded))


def _pixel_count(page: Any) -> int:
    """A page may have thousands of channels, so every four count as a pixel."""
    return page.imagelength * page.imagewidth * max(-(-page.samplesperpixel // 4), 1)


def _editable(stored: Stored) -> memoryview:
    """The file's bytes. Changes to them stay in memory."""
    return (
        memoryview(bytearray(stored))
        if isinstance(stored, bytes)
        else np.memmap(stored, mode="c").data
    )


def _link_only(run: list[Any], data: memoryview) -> None:
    """Make these the file's only pages, since libvips counts every page for each reading."""
    layout, last = run[0].parent.tiff, run[-1].offset
    (tags,) = struct.unpack_from(layout.tagnoformat, data, last)
    struct.pack_into(layout.offsetformat, data, layout.offsetsize, run[0].offset)
    struct.pack_into(layout.offsetformat, data, last + layout.tagnosize + tags * layout.tagsize, 0)


def _check_whole(file: Any) -> None:
    """Neither library always objects to a link to a page or strip that has been cut off."""
    link = file.pages.next_page_offset if file.pages else 0
    strips = (zip(page.dataoffsets, page.databytecounts, strict=False) for page in file.pages)
    end = max((start + length for page in strips for start, length in page), default=0)
    file.filehandle.seek(link)
    if not 0 < end <= file.filehandle.size or any(file.filehandle.read(file.tiff.offsetsize)):
        raise ValueError("its end is missing")


def _check_deflate(page: Any) -> None:
    """libtiff stops once it has its pixels, short of the checksum that would show damage."""
    stream = page.parent.filehandle
    for start, length in zip(page.dataoffsets, page.databytecounts, strict=True):
        stream.seek(start)
        inflater = isal_zlib.decompressobj()
        for done in range(0, length, _CHECKED_BYTES):
            inflater.decompress(stream.read(min(length - done, _CHECKED_BYTES)))
        if length and not inflater.eof:
            raise ValueError("a strip's end is missing")


def _run_key(numbered: tuple[int, Any]) -> tuple[object, ...]:
    """Equal for neighbours that libvips can read at once, and that gives one resolution."""
    number, page = numbered
    is_turned = page.tags.valueof("Orientation", 1) != 1
    palette = hash(page.colormap.tobytes()) if page.colormap is not None else 0
    dpi = [page.tags.valueof(name) for name in ("XResolution", "YResolution", "ResolutionUnit")]
    return page.index - number, page.hash, palette, dpi, number if is_turned else -1


def _read_pages(source: Stored | memoryview, max_pixels: int, run: list[Any]) -> list[Picture]:
    """A stack comes as an editable view, and a lone page as it is stored."""
    page = run[0]
    in_planes = page.samplesperpixel > 1 and page.planarconfig == tifffile.PLANARCONFIG.SEPARATE
    is_grey = page.photometric == tifffile.PHOTOMETRIC.MINISBLACK
    # libvips stops at 32 bits, refuses tiled planes, and scrambles the planes of a grey page.
    if page.bitspersample == 64 or (in_planes and (is_grey or page.is_tiled)):
        pictures = [_through_tifffile(each) for each in run]
    elif isinstance(source, memoryview):
        _link_only(run, source)
        joined = via_vips.read(source, max_pixels, "tiffload", n=len(run))
        frames = np.split(whole(joined.pixels), len(run))
        pictures = [replace(joined, frames=[frame]) for frame in frames]
    else:
        pictures = [via_vips.read(source, max_pixels, "tiffload")]
    return list(map(_finished, pictures, run))


def _finished(picture: Picture, page: Any) -> Picture:
    if page.compression in _DEFLATE:
        _check_deflate(page)
    pixels = picture.pixels
    if pixels.dtype not in (np.uint8, np.uint16):
        real = np.result_type(pixels.dtype, np.float32)
        pixels = mapped(pixels, lambda rows: rows.astype(real, copy=False), real)
    # An extra sample of kind 0 is a measurement like any other channel.
    has_alpha = pixels.shape[2] > 1 and bool(page.extrasamples and page.extrasamples[-1])
    return replace(picture, frames=[pixels], has_alpha=has_alpha)


def _through_tifffile(page: Any) -> Picture:
    is_plain = page.photometric in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
    if not is_plain or page.compression not in tifffile.TIFF.DECOMPRESSORS or page.predictor > 2:
        raise CnnError(
            "64-bit samples and separate planes are read only as grey or RGB, and without LZW, "
            "JPEG or a floating-point predictor",
            "Save it uncompressed, or with ZIP.",
        )
    pixels = np.concatenate(page.asarray(squeeze=False)[:, 0], axis=2)
    dpi = None
    if page.resolutionunit != tifffile.RESUNIT.NONE and "XResolution" in page.tags:
        dpi = page.get_resolution(tifffile.RESUNIT.INCH)[::-1]
    picture = Picture([pixels], False, page.iccprofile, dpi)
    return upright(picture, page.tags.valueof("Orientation", 1))


def write(picture: Picture, stream: BinaryIO, encoding: Encoding) -> None:
    options: dict[str, Any] = {}
    if calibration := picture.calibration:
        description = calibration.description
        if description.startswith("ImageJ"):
            # A TIFF tag is ASCII, and this is how ImageJ itself spells a micro sign.
            description = re.sub(r"[^\0-\x7f]", lambda it: rf"\u{ord(it[0]):04X}", description)
        else:
            description = ome.describe(description, picture.frames, calibration.stride)
        resolution = np.divide(calibration.resolution, calibration.stride).tolist()[::-1]
        options = {"description": description, "resolution": resolution}
        options["resolutionunit"] = calibration.unit
    dpis = picture.page_dpis or [picture.dpi] * len(picture.frames)
    is_big = sum(frame.nbytes for frame in picture.frames) > _CLASSIC_BYTES
    # A wrapper with a name of its own, since tifffile objects to a temporary file's.
    handle = tifffile.FileHandle(stream, "wb", name="picture")
    with tifffile.TiffWriter(handle, bigtiff=is_big) as file:
        for frame, dpi in zip(picture.frames, dpis, strict=True):
            if not calibration:
                options = {"resolution": dpi[::-1], "resolutionunit": "inch"} if dpi else {}
            channels = frame.shape[2]
            colours = 3 if channels - picture.has_alpha in (3, 4) else 1
            extras = [0] * (channels - colours - picture.has_alpha) + [2] * picture.has_alpha
            file.write(
                each_strip(frame, _deflate, encoding.threads),
                shape=frame.shape if channels > 1 else frame.shape[:2],
                dtype=frame.dtype,
                rowsperstrip=step_of(frame),
                photometric="rgb" if colours == 3 else "minisblack",
                planarconfig="contig" if channels > 1 else None,
                extrasamples=extras or None,
                # The profile is the first page's, and one for colour does not fit a grey page.
                iccprofile=picture.profile if channels == picture.pixels.shape[2] else None,
                compression="zlib",
                predictor=frame.dtype.kind == "u",
                metadata=None,
                software=False,
                **options,
            )
            options.pop("description", None)


def _deflate(top: int, values: Pixels) -> bytes:
    """A strip; integers as their differences from the left, which is TIFF's predictor."""
    rows = interleaved(values)
    if rows.dtype.kind == "u":
        rows, plain = rows.copy(), rows
        rows[:, 1:] -= plain[:, :-1]
    return isal_zlib.compress(rows.data, 2)
