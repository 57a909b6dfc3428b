"""Decoding the pages of a TIFF, each with whichever library supports it."""

from contextlib import suppress
from itertools import groupby
from typing import Any

import numpy as np
from isal import isal_zlib
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, RESUNIT, SAMPLEFORMAT

from cnn_cli.io.files.contents import FileOrBytes, opened
from cnn_cli.io.images.codecs import via_vips
from cnn_cli.io.images.codecs.tiff import plain
from cnn_cli.io.images.codecs.tiff.colours import COLOUR_COUNTS, FAX, coloured, extras_of, model_of
from cnn_cli.io.images.codecs.tiff.samples import BYTEWISE, DEFLATE, read_samples, vips_decompresses
from cnn_cli.io.images.picture import Picture, upright, with_channels
from cnn_cli.io.images.rows import Pixels, mapped, whole

_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
_COMPRESSIONS = (*BYTEWISE, *FAX, *_JPEG, COMPRESSION.WEBP)
# Deflate can grow a thousandfold, so it is checked in small pieces.
_CHECKED_BYTES = 1 << 16


def decode_pages(pages: list[Any], file: FileOrBytes, max_pixels: int) -> list[Picture]:
    """Consecutive pages of one layout are decoded together, since libvips is slow to start."""
    first = pages[0].parent.pages.first
    is_microscopy = first.is_imagej or first.is_ome or first.is_lsm
    pictures = []
    for _, like in groupby(pages, _layout):
        run = list(like)
        page, model = run[0], model_of(run[0], is_microscopy)
        _check_supported(page, model)
        extras = extras_of(page, model)
        if page.compression == COMPRESSION.OJPEG:
            frames = [_through_pillow(each, file) for each in run]
        elif page.compression in BYTEWISE and not _suits_vips(page, model, extras):
            frames = [_unpacked(each, model, extras, max_pixels) for each in run]
        else:
            lone_file = file if len(pages) == 1 else None
            frames = _through_vips(run, model, max_pixels, lone_file)
        pictures += [_described(*each, model, extras) for each in zip(frames, run, strict=True)]
    return pictures


def _layout(page: Any) -> tuple[object, ...]:
    palette = page.colormap.tobytes() if page.colormap is not None else b""
    return page.hash, palette, page.iccprofile


def _check_supported(page: Any, model: int) -> None:
    bits, is_unsigned = page.bitspersample, page.sampleformat == SAMPLEFORMAT.UINT
    sizes = {SAMPLEFORMAT.INT: (8, 16, 32, 64), SAMPLEFORMAT.IEEEFP: (16, 32, 64)}
    if page.compression not in _COMPRESSIONS:
        reason = f"compression {getattr(page.compression, 'name', page.compression)}"
    elif model not in COLOUR_COUNTS:
        reason = f"colours as {getattr(model, 'name', model)}"
    elif bits not in ((*range(1, 33), 64) if is_unsigned else sizes.get(page.sampleformat, ())):
        reason = f"{getattr(page.sampleformat, 'name', 'unknown')} samples of {bits} bits"
    elif page.compression in _JPEG and bits != 8:
        reason = f"JPEG compression at {bits} bits"
    elif _is_subsampled(page, model) and _in_planes(page):
        reason = "subsampled YCbCr in separate planes"
    elif page.compression not in BYTEWISE and not _planes_suit_vips(page, model):
        reason = f"separate planes with {page.compression.name} compression"
    elif plain.predictor(page) > 3 or page.imagedepth > 1:
        reason = "3-D tiles" if page.imagedepth > 1 else f"predictor {int(page.predictor)}"
    elif _is_subsampled(page, model) and not vips_decompresses(page):
        reason = f"subsampled YCbCr with this kind of {page.compression.name} compression"
    else:
        return
    raise NotImplementedError(reason)


def _in_planes(page: Any) -> bool:
    return page.samplesperpixel > 1 and page.planarconfig == PLANARCONFIG.SEPARATE


def _is_subsampled(page: Any, model: int) -> bool:
    return model == PHOTOMETRIC.YCBCR and page.tags.valueof("YCbCrSubSampling") != (1, 1)


def _planes_suit_vips(page: Any, model: int) -> bool:
    """libvips refuses separate planes that are tiled, and scrambles those of a grey page."""
    is_colour = model in (PHOTOMETRIC.RGB, PHOTOMETRIC.SEPARATED)
    return not _in_planes(page) or (is_colour and not page.is_tiled)


def _suits_vips(page: Any, model: int, extras: tuple[int, ...]) -> bool:
    if model in (PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB):
        return _is_subsampled(page, model)
    sizes: tuple[int, ...] = (1, 2, 4, 8, 16, 32) if page.samplesperpixel == 1 else (8, 16, 32)
    if EXTRASAMPLE.ASSOCALPHA in extras:
        sizes = (8, 16) if page.sampleformat == SAMPLEFORMAT.UINT else ()
    return (
        page.bitspersample in sizes
        and _planes_suit_vips(page, model)
        and page.tilewidth % 16 == page.tilelength % 16 == 0
        and vips_decompresses(page)
    )


def _through_vips(
    run: list[Any], model: int, max_pixels: int, file: FileOrBytes | None
) -> list[Pixels]:
    """Given its `file`, a lone page is read in strips, unless its tags call for a plain copy."""
    page, extras, pixels = run[0], extras_of(run[0], model), None
    is_upright = plain.orientation(page) == 1
    if file and is_upright and page is page.parent.pages.first and model == page.photometric:
        with suppress(ValueError):
            trial = via_vips.read(file, max_pixels, "tiffload").pixels
            # A warning about a tag fails the first row.
            pixels = trial if len(trial[:1]) else None
    if pixels is None:
        meaning: plain.Tags = {"PhotometricInterpretation": model}
        meaning |= {"ExtraSamples": extras} if extras else {}
        copies = ((plain.decoding_tags(p) | meaning, plain.segments(p)) for p in run)
        copy = plain.plain_file(copies, page.parent.byteorder)
        pixels = via_vips.read(copy, max_pixels, "tiffload", page.iccprofile, n=len(run)).pixels
    if model == PHOTOMETRIC.YCBCR and pixels.shape[2] > 3 + len(extras):
        # libtiff adds an opaque alpha as it converts.
        pixels = mapped(pixels, lambda rows: rows[..., :3], channels=3)
    return np.split(whole(pixels), len(run)) if len(run) > 1 else [pixels]


def _unpacked(page: Any, model: int, extras: tuple[int, ...], max_pixels: int) -> Pixels:
    samples = read_samples(page, max_pixels)
    channels = coloured(samples[:1, :1], page, model, extras).shape[2]
    return whole(mapped(samples, lambda rows: coloured(rows, page, model, extras), None, channels))


def _through_pillow(page: Any, file: FileOrBytes) -> np.ndarray:
    """Old-style JPEG, whose tags point all over the file."""
    from PIL.TiffImagePlugin import TiffImageFile

    try:
        with opened(file) as stream, TiffImageFile(stream) as image:
            image.seek(page.index)
            return with_channels(np.asarray(image.convert("L" if image.mode == "L" else "RGB")))
    except OSError as error:
        raise NotImplementedError("this form of old-style JPEG compression") from error


def _described(pixels: Pixels, page: Any, model: int, extras: tuple[int, ...]) -> Picture:
    if page.compression in DEFLATE:
        _check_deflate(page)
    if pixels.dtype not in (np.uint8, np.uint16):
        real = np.result_type(pixels.dtype, np.float32)
        pixels = mapped(pixels, lambda rows: rows.astype(real, copy=False), real)
    dpi = 0, 0
    if page.resolutionunit in (RESUNIT.INCH, RESUNIT.CENTIMETER) and "XResolution" in page.tags:
        dpi = page.get_resolution(RESUNIT.INCH)[::-1]
    is_converted = model in (PHOTOMETRIC.SEPARATED, PHOTOMETRIC.CIELAB)
    profile = page.iccprofile if isinstance(page.iccprofile, bytes) and not is_converted else None
    picture = Picture([pixels], bool(extras and extras[-1]), profile, dpi if all(dpi) else None)
    # Pillow has already applied the orientation to what it read.
    is_turned = page.compression == COMPRESSION.OJPEG
    return picture if is_turned else upright(picture, plain.orientation(page))


def _check_deflate(page: Any) -> None:
    """libtiff stops once it has its pixels, short of the checksum that would show damage."""
    stream = page.parent.filehandle
    for start, length in plain.extents(page):
        stream.seek(start)
        inflater = isal_zlib.decompressobj()
        for done in range(0, length, _CHECKED_BYTES):
            inflater.decompress(stream.read(min(length - done, _CHECKED_BYTES)))
        if length and not inflater.eof:
            raise ValueError("a strip's end is missing")
