"""TIFF: tifffile reads the tags and writes; libvips decodes, since it has every compression."""

import io
import logging
from dataclasses import replace
from typing import Any

import numpy as np
import tifffile
from isal import isal_zlib

from cnn_cli.errors import CnnError
from cnn_cli.formats.codecs import via_vips
from cnn_cli.formats.picture import Calibration, Encoding, Picture, check_size, white

# Damage is raised as an error; tifffile's log would be a second, unasked-for report of it.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def read(data: bytes, max_pixels: int) -> Picture:
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        pages: list[Any] = list(file.pages)
        _check_whole(file, data)
        check_size(sum(page.imagelength * page.imagewidth for page in pages), 1, 1, max_pixels)
        first = pages[0]
        if "PhotometricInterpretation" not in first.tags or first.photometric.name == "CIELAB":
            from cnn_cli.formats.codecs import via_pillow

            if first.bitspersample == 16:
                raise CnnError("it has 16 bits, but is not grey, RGB or CMYK", "Save it as RGB.")
            return replace(via_pillow.read(data, max_pixels, "TIFF"), delays=())
        # A reduced page is a thumbnail of another.
        wanted = [page for page in pages if page is first or not page.is_reduced]
        decoded = [_read_page(data, max_pixels, page) for page in wanted]
        if file.is_imagej and (file.imagej_metadata or {}).get("images", 1) > len(pages):
            raise CnnError("it is an ImageJ stack without an index of its pages", "Split it up.")
        calibration = None
        if file.is_imagej:
            calibration = Calibration(first.description, first.resolution[::-1])
    has_alpha = any(page.has_alpha for page in decoded)
    frames = [_opaque(p.pixels) if has_alpha and not p.has_alpha else p.pixels for p in decoded]
    return replace(decoded[0], frames=frames, has_alpha=has_alpha, calibration=calibration)


def _check_whole(file: Any, data: bytes) -> None:
    """Neither library always objects to a link to a page or strip that has been cut off."""
    link = file.pages.next_page_offset if file.pages else 0
    strips = (zip(page.dataoffsets, page.databytecounts, strict=False) for page in file.pages)
    end = max((start + length for page in strips for start, length in page), default=0)
    if not 0 < end <= len(data) or any(data[link : link + file.tiff.offsetsize]):
        raise ValueError("its end is missing")


def _read_page(data: bytes, max_pixels: int, page: Any) -> Picture:
    if page.bitspersample == 64:
        # libvips stops at 32 bits.
        planes = page.asarray(squeeze=False)[:, 0]
        picture = Picture([np.concatenate(planes, axis=2)], page.samplesperpixel in (2, 4))
    else:
        picture = via_vips.read(data, max_pixels, "tiffload", page=page.index)
    if page.compression in (tifffile.COMPRESSION.ADOBE_DEFLATE, tifffile.COMPRESSION.DEFLATE):
        # libtiff stops once it has its pixels, short of the checksum that would show damage.
        for start, length in zip(page.dataoffsets, page.databytecounts, strict=True):
            if length:
                isal_zlib.decompress(data[start : start + length])
    pixels = picture.pixels
    if pixels.shape[2] > 4:
        raise CnnError(f"it has {pixels.shape[2]} channels", "Save it as an HxWxC .npy array.")
    if pixels.dtype not in (np.uint8, np.uint16):
        pixels = pixels.astype(np.result_type(pixels.dtype, np.float32), copy=False)
    # An extra sample of kind 0 is a measurement like any other channel.
    has_alpha = picture.has_alpha and bool(page.extrasamples and page.extrasamples[-1])
    return replace(picture, frames=[pixels], has_alpha=has_alpha)


def _opaque(pixels: np.ndarray) -> np.ndarray:
    return np.dstack([pixels, np.full(pixels.shape[:2], white(pixels.dtype), pixels.dtype)])


def write(picture: Picture, encoding: Encoding) -> bytes:
    options: dict[str, Any] = {}
    if picture.calibration:
        description, resolution = picture.calibration
        options = {"description": description, "resolution": resolution[::-1], "resolutionunit": 1}
    elif picture.dpi:
        options = {"resolution": picture.dpi[::-1], "resolutionunit": "inch"}
    stream = io.BytesIO()
    with tifffile.TiffWriter(stream) as file:
        for frame in picture.frames:
            channels = frame.shape[2]
            colours = 3 if channels - picture.has_alpha >= 3 else 1
            extras = [0] * (channels - colours - picture.has_alpha) + [2] * picture.has_alpha
            file.write(
                frame if channels > 1 else frame[..., 0],
                photometric="rgb" if colours == 3 else "minisblack",
                planarconfig="contig" if channels > 1 else None,
                extrasamples=extras or None,
                iccprofile=picture.profile,
                compression="zlib",
                compressionargs={"level": 1},
                predictor=frame.dtype.kind == "u",
                maxworkers=encoding.threads,
                metadata=None,
                software=False,
                **options,
            )
            options.pop("description", None)
    return stream.getvalue()
