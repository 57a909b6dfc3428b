"""What a TIFF page's samples mean, and turning them into grey or RGB."""

from typing import Any

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from cnn_cli.io.images.codecs.profiles import srgb_of_lab
from cnn_cli.io.images.codecs.tiff.plain import ratios
from cnn_cli.io.images.codecs.tiff.samples import at_full_scale
from cnn_cli.io.images.codecs.via_vips import from_inks
from cnn_cli.io.images.picture import LUMA, white

FAX = (COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4)
COLOUR_COUNTS: dict[int, int] = {
    **dict.fromkeys((PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.PALETTE), 1),
    **dict.fromkeys((PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB), 3),
    PHOTOMETRIC.SEPARATED: 4,
}


def model_of(page: Any, is_microscopy: bool) -> int:
    """The page's PhotometricInterpretation, corrected where that is missing or cannot be right."""
    model, samples = page.tags.valueof("PhotometricInterpretation"), page.samplesperpixel
    if model is None:
        model = PHOTOMETRIC.MINISWHITE if page.compression in FAX else PHOTOMETRIC.RGB
    if samples < COLOUR_COUNTS.get(model, 0):
        return PHOTOMETRIC.MINISBLACK
    # A microscope's values are measurements, and its colour table only displays them.
    if model == PHOTOMETRIC.PALETTE and (page.colormap is None or is_microscopy):
        return PHOTOMETRIC.MINISBLACK
    return model


def extras_of(page: Any, model: int) -> tuple[int, ...]:
    """The kind of each sample after the colours; 0 is a measurement like any other channel."""
    count, stated = page.samplesperpixel - COLOUR_COUNTS[model], tuple(page.extrasamples)
    # OpenCV writes RGBA without saying so.
    if (model, count, stated) == (PHOTOMETRIC.RGB, 1, ()):
        return (EXTRASAMPLE.UNASSALPHA,)
    return ((0,) * count + stated)[len(stated) :]


def coloured(samples: np.ndarray, page: Any, model: int, extras: tuple[int, ...]) -> np.ndarray:
    """Stored samples as grey or RGB, not premultiplied, and then any others."""
    scaled, count = at_full_scale(samples, page.bitspersample), COLOUR_COUNTS[model]
    colours, others, top = scaled[..., :count], scaled[..., count:], white(scaled.dtype)
    if extras[-1:] == (EXTRASAMPLE.ASSOCALPHA,):
        alpha = others[..., -1:] / np.float32(top)
        straight = np.divide(colours, alpha, np.zeros(colours.shape), where=alpha > 0)
        colours = _as(scaled.dtype, straight)
    if model == PHOTOMETRIC.MINISWHITE:
        colours = top - colours if scaled.dtype.kind == "f" else ~colours
    elif model == PHOTOMETRIC.PALETTE:
        # Some programs fill only the low byte.
        table = page.colormap.T * (top / (65535 if page.colormap.max() > 255 else 255))
        colours = _as(scaled.dtype, table)[samples[..., 0]]
    elif model == PHOTOMETRIC.SEPARATED:
        colours = from_inks(colours, page.iccprofile)
    elif model == PHOTOMETRIC.YCBCR:
        colours = _as(scaled.dtype, _rgb_of_ycbcr(colours, page) * top)
    elif model == PHOTOMETRIC.CIELAB:
        signed = colours[..., 1:].view(f"i{colours.itemsize}") / 256 ** (colours.itemsize - 1)
        shown = srgb_of_lab(colours[..., :1] * (100 / top), signed, ratios(page, "WhitePoint"))
        colours = _as(scaled.dtype, shown * top)
    return np.concatenate([colours, others], axis=2) if extras else colours


def _as(dtype: np.dtype, values: np.ndarray) -> np.ndarray:
    return (np.rint(values).clip(0, white(dtype)) if dtype.kind == "u" else values).astype(dtype)


def _rgb_of_ycbcr(codes: np.ndarray, page: Any) -> np.ndarray:
    """In 0-1, by section 21 of TIFF 6.0."""
    top, weights = white(codes.dtype), ratios(page, "YCbCrCoefficients")
    of_red, of_green, of_blue = LUMA if weights is None else weights
    if (levels := ratios(page, "ReferenceBlackWhite")) is None:
        levels = np.array([0, top, (top + 1) / 2, top, (top + 1) / 2, top])
    spans = np.array([top, top // 2, top // 2]) / top / (levels[1::2] - levels[::2])
    luma, blueness, redness = np.moveaxis((codes - levels[::2]) * spans, 2, 0)
    red, blue = luma + redness * (2 - 2 * of_red), luma + blueness * (2 - 2 * of_blue)
    return np.dstack([red, (luma - of_red * red - of_blue * blue) / of_green, blue])
