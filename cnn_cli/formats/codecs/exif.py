"""The orientation and resolution in an EXIF block, read here to spare loading an image library."""

import struct
from contextlib import suppress
from typing import NamedTuple

_ORIENTATION, _ACROSS, _DOWN, _UNIT = 274, 282, 283, 296
_SHORT, _LONG, _RATIO = 3, 4, 5
_UNITS_PER_INCH = {2: 1, 3: 2.54}


class Exif(NamedTuple):
    orientation: int
    dpi: tuple[float, float] | None


def read_exif(block: bytes) -> Exif:
    """Damage here does not harm the pixels, so whatever comes before it is used."""
    order, tags = "<" if block.startswith(b"II") else ">", {}
    with suppress(struct.error):
        (start,) = struct.unpack_from(f"{order}I", block, 4)
        (count,) = struct.unpack_from(f"{order}H", block, start)
        for place in range(start + 2, start + 2 + 12 * count, 12):
            tag, kind, value = struct.unpack_from(f"{order}HH4xI", block, place)
            if kind in (_SHORT, _LONG):
                tags[tag] = value >> 16 if (kind, order) == (_SHORT, ">") else value & 0xFFFF
            elif kind == _RATIO and tag in (_ACROSS, _DOWN):
                above, below = struct.unpack_from(f"{order}II", block, value)
                tags[tag] = below and above / below
    unit = _UNITS_PER_INCH.get(tags.get(_UNIT, 2), 0)
    dpi = tags.get(_DOWN, 0) * unit, tags.get(_ACROSS, 0) * unit
    return Exif(tags.get(_ORIENTATION, 1), dpi if all(dpi) else None)
