"""Orientation, resolution and colours from an EXIF block, without the cost of importing Pillow."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from cnn_cli.io.images.boundaries import StreamBuffer, TiffReader
from cnn_cli.io.images.codecs.profiles import ADOBE_RGB, profile_of_chromaticities
from cnn_cli.io.images.picture import Picture, upright

LABEL = b"Exif\0\0"
ORIENTATION = 274

_INDEX, _ACROSS, _DOWN, _UNIT, _WHITE, _PRIMARIES = 1, 282, 283, 296, 318, 319
_CAMERA_TAGS, _SPACE, _INTEROPERABILITY_TAGS, _GAMMA = 34665, 40961, 40965, 42240
_TEXT, _SHORT, _LONG, _RATIO, _DIRECTORY = 2, 3, 4, 5, 13
_RATIO_COUNTS = {_ACROSS: 1, _DOWN: 1, _GAMMA: 1, _WHITE: 2, _PRIMARIES: 6}
_INTEGER_TAGS = {ORIENTATION, _UNIT, _SPACE, _CAMERA_TAGS, _INTEROPERABILITY_TAGS}
_UNITS_PER_INCH = {2: 1, 3: 2.54}
_SRGB, _ADOBE = 1, 2


def with_exif(picture: Picture, block: bytes | None) -> Picture:
    """The picture as the block describes it, and upright."""
    tags = read_tags(block) if block else {}
    return upright(described(picture, tags), tags.get(ORIENTATION, 1))


def described(picture: Picture, tags: dict[int, Any]) -> Picture:
    """The picture with the tags' resolution and colour profile, unless it has its own."""
    if not tags:
        return picture
    unit = _UNITS_PER_INCH.get(tags.get(_UNIT, 2), 0)
    down, across = (tags.get(axis, [0])[0] * unit for axis in (_DOWN, _ACROSS))
    dpi = picture.dpi or ((down, across) if down and across else None)
    is_colour = picture.pixels.shape[2] - picture.has_alpha == 3
    profile = picture.profile or (_profile(tags) if is_colour else None)
    return replace(picture, dpi=dpi, profile=profile)


def _profile(tags: dict[int, Any]) -> bytes | None:
    """A camera that is set to Adobe RGB embeds no profile, and says so only in these tags."""
    if tags.get(_SPACE) == _SRGB:
        return None
    if tags.get(_SPACE) == _ADOBE or tags.get(_INDEX) == b"R03":
        return profile_of_chromaticities(*ADOBE_RGB)
    # Cameras older than the ColorSpace tag give the white point of the scene, not of the picture.
    is_early = _CAMERA_TAGS in tags and _SPACE not in tags
    if is_early or _PRIMARIES not in tags or _WHITE not in tags:
        return None
    (gamma,) = tags.get(_GAMMA, [None])
    return profile_of_chromaticities((*tags[_PRIMARIES], *tags[_WHITE]), gamma)


def read_tags(block: Any) -> dict[int, Any]:
    """From an EXIF block, or a TIFF file, which is laid out alike.

    Damage here does not harm the pixels, so whatever comes before it is used.
    """
    block = block[len(LABEL) :] if block[: len(LABEL)] == LABEL else block
    tags: dict[int, Any] = {}
    with suppress(EOFError, KeyError):
        tiff = TiffReader(StreamBuffer(block))
        _read_directory(tiff, tiff.first, tags)
        for link in _CAMERA_TAGS, _INTEROPERABILITY_TAGS:
            _read_directory(tiff, tags[link], tags)
    return tags


def _read_directory(tiff: TiffReader, directory: int, tags: dict[int, Any]) -> None:
    for tag, (kind, start, _, width) in tiff.entries(directory):
        if tag in _RATIO_COUNTS and kind == _RATIO:
            parts = tiff.numbers(start, 2 * _RATIO_COUNTS[tag], 4)
            ratios = zip(parts[::2], parts[1::2], strict=True)
            tags.setdefault(tag, [below and above / below for above, below in ratios])
        elif tag in _INTEGER_TAGS and kind in (_SHORT, _LONG, _DIRECTORY):
            tags.setdefault(tag, tiff.number(start, width))
        elif (tag, kind) == (_INDEX, _TEXT):
            tags[tag] = tiff.buffer.read(start, 3)
