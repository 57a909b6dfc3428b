"""TIFF: tifffile reads the tags and writes, and libvips decodes what it can."""

import logging
import mmap
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import tifffile
from isal import isal_zlib

from cnn_cli.io.files.contents import FileOrBytes, opened
from cnn_cli.io.images.codecs import exif
from cnn_cli.io.images.codecs.tiff import ome
from cnn_cli.io.images.codecs.tiff.pages import decode_pages
from cnn_cli.io.images.codecs.tiff.plain import extents, orientation
from cnn_cli.io.images.picture import Calibration, Encoding, Picture, check_size, joined
from cnn_cli.io.images.rows import Pixels, each_strip, interleaved, step_of

# tifffile logs flaws that are harmless or are raised as errors. Other callers still get its log.
_is_reading = ContextVar("is_reading", default=False)
logging.getLogger("tifffile").addFilter(lambda record: not _is_reading.get())

_CAMERA_MODELS = (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
_CLASSIC_BYTES = 3_500_000_000
"""Pixels that fit under 32-bit offsets even if they do not compress."""


def read(file: FileOrBytes, max_pixels: int, first_only: bool) -> Picture:
    with _opened(file) as tiff:
        pages = list(islice(_pictures(tiff), 1 if first_only else None))
        # A thumbnail will do if it is all there is.
        pages = pages or [tiff.pages.first]
        check_size(sum(map(_pixel_count, pages)), 1, 1, max_pixels)
        if not first_only:
            _check_index(tiff)
        _check_extents(pages)
        decoded = decode_pages(pages, file, max_pixels)
        picture = replace(joined(decoded), page_dpis=tuple(page.dpi for page in decoded))
        first = pages[0]
        if tiff.is_imagej or tiff.is_ome:
            is_on_its_side = orientation(first) in range(5, 9)
            resolution = first.resolution if is_on_its_side else first.resolution[::-1]
            unit, description = int(first.resolutionunit), tiff.pages.first.description
            picture = replace(picture, calibration=Calibration(description, resolution, unit))
        is_described = "ExifTag" in first.tags or "WhitePoint" in first.tags
        if tiff.is_bigtiff or not is_described or first.photometric not in _CAMERA_MODELS:
            return picture
        if isinstance(file, bytes):
            return exif.described(picture, exif.read_tags(file))
        with mmap.mmap(tiff.filehandle.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return exif.described(picture, exif.read_tags(data))


@contextmanager
def _opened(file: FileOrBytes) -> Iterator[Any]:
    # For these kinds tifffile would go through every page at once, and leave out most tags.
    plainly: dict[str, Any] = {"is_lsm": False, "is_scanimage": False, "is_ndpi": False}
    token = _is_reading.set(True)
    try:
        with opened(file) as stream, tifffile.TiffFile(stream, name="a", **plainly) as tiff:
            if not tiff.pages:
                raise ValueError("its end is missing")
            yield tiff
    finally:
        _is_reading.reset(token)


def _pictures(tiff: Any) -> Iterator[Any]:
    """The pages, without thumbnails, the smaller levels of a pyramid, and masks."""
    first = tiff.pages.first
    # A slide scanner's later pages are all of those kinds, though it does not mark them.
    if first.is_svs or first.is_ndpi:
        yield first
        return
    for page in tiff.pages:
        # A thumbnail may come first, and hold its picture as a page of its own.
        for each in (page.pages or ()) if page is first and page.is_reduced else ():
            if not each.is_reduced:
                yield each
        if page.imagewidth and not (page.is_reduced or page.is_mask):
            yield page


def _pixel_count(page: Any) -> int:
    """A page may have thousands of channels, so every four count as a pixel."""
    return page.imagelength * page.imagewidth * max(-(-page.samplesperpixel // 4), 1)


def _check_index(tiff: Any) -> None:
    """tifffile stops quietly at a link to a page that has been cut off."""
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    if any(tiff.filehandle.read(tiff.tiff.offsetsize)):
        raise ValueError("its end is missing")
    if tiff.is_imagej and (tiff.imagej_metadata or {}).get("images", 1) > len(tiff.pages):
        raise NotImplementedError("an ImageJ stack without an index of its pages")


def _check_extents(pages: list[Any]) -> None:
    places, size = [extents(page) for page in pages], pages[0].parent.filehandle.size
    if not all(0 < max(map(sum, own), default=0) <= size for own in places):
        raise ValueError("its end is missing")
    if any((0, 0) in own for own in places):
        raise NotImplementedError("some of its strips or tiles are left out")
    # Strips are copied before they are decoded, so overlapping ones could fill the memory.
    copied = sum(length for own in places for _, length in own)
    if copied > size + 32 * sum(map(_pixel_count, pages)):
        raise ValueError("its strips overlap")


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
    with tifffile.TiffWriter(handle, bigtiff=is_big) as tiff:
        for frame, dpi in zip(picture.frames, dpis, strict=True):
            if not calibration:
                options = {"resolution": dpi[::-1], "resolutionunit": "inch"} if dpi else {}
            channels = frame.shape[2]
            colours = 3 if channels - picture.has_alpha in (3, 4) else 1
            extras = [0] * (channels - colours - picture.has_alpha) + [2] * picture.has_alpha
            tiff.write(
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
