"""ICC profiles for colours that a file describes only by numbers.

Those may be the codes of ITU-T H.273, or chromaticities and a gamma. Most formats that are written
can carry a profile.
"""

import struct
from functools import lru_cache
from typing import Any

import numpy as np

_D65 = (0.3127, 0.3290)
_P3 = (0.680, 0.320), (0.265, 0.690), (0.150, 0.060)
_BT601 = (0.630, 0.340), (0.310, 0.595), (0.155, 0.070), _D65
_BT709 = 1
_PRIMARIES = {
    _BT709: ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060), _D65),
    5: ((0.640, 0.330), (0.290, 0.600), (0.150, 0.060), _D65),
    6: _BT601,
    7: _BT601,
    9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046), _D65),
    11: (*_P3, (0.314, 0.351)),
    12: (*_P3, _D65),
}
"""The chromaticities of red, green, blue and white."""
ADOBE_RGB = (0.640, 0.330, 0.210, 0.710, 0.150, 0.060, *_D65), 563 / 256
"""Its chromaticities and gamma."""
_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}
_SRGB, _PQ, _HLG = 13, 16, 18
_SIGNAL = np.linspace(0, 1, 1024)
"""The inputs at which a tone curve is tabulated."""
_D50 = np.array([0.9642, 1, 0.8249])
_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)


@lru_cache(maxsize=16)
def profile_for(
    primaries: int, transfer: int, is_grey: bool = False, is_narrow: bool = False
) -> bytes | None:
    """A profile from H.273's codes; None if they mean sRGB or are unspecified.

    Viewers show video's curves as sRGB's. A narrow range has black at 16 and white at 235.
    """
    primaries = primaries if primaries in _PRIMARIES and not is_grey else _BT709
    transfer = transfer if transfer in (*_GAMMAS, _PQ, _HLG) else _SRGB
    if (primaries, transfer, is_narrow) == (_BT709, _SRGB, False):
        return None
    signal = ((_SIGNAL * 255 - 16) / 219).clip(0, 1) if is_narrow else _SIGNAL
    codes = {b"cicp": _tag(b"cicp", bytes([primaries, transfer, 0, not is_narrow]))}
    name, points = f"H.273 primaries {primaries}, transfer {transfer}", _PRIMARIES[primaries]
    light = _light(signal, transfer)
    return _display(name, None, light) if is_grey else _display(name, points, light, codes)


@lru_cache(maxsize=16)
def profile_of_chromaticities(
    points: tuple[float, ...] | None, gamma: float | None, is_grey: bool = False
) -> bytes | None:
    """From x and y of red, green, blue and white. Either argument may be None for sRGB's.

    The result is None where they are near sRGB's, which many programs write by habit, or absurd.
    """
    srgb = np.array(_PRIMARIES[_BT709])
    corners = srgb if points is None or is_grey else np.reshape(points, (4, 2))
    gamma = gamma if gamma and 0.1 < gamma < 10 else None
    if abs(corners - srgb).max() < 0.002 and abs((gamma or 2.2) - 2.2) < 0.03:
        return None
    area = abs(np.linalg.det(corners[1:3] - corners[0]))
    if not (0 <= corners.min() <= corners.max() <= 1 and corners[3].min() > 0.1 and area > 0.01):
        return None
    name = "Compatible with Adobe RGB (1998)" if (points, gamma) == ADOBE_RGB else "Calibrated"
    light = _SIGNAL**gamma if gamma else _light(_SIGNAL, _SRGB)
    return _display(name, None if is_grey else corners, light)


def srgb_of_lab(lightness: np.ndarray, opponents: np.ndarray, white_point: Any) -> np.ndarray:
    """In 0-1, from CIE's L* as HxWx1, and a* and b* as HxWx2. White is x and y, or None for D50."""
    roots = (lightness + 16) / 116 + opponents @ [[1 / 500, 0, 0], [0, 0, -1 / 200]]
    relative = np.where(roots > 6 / 29, roots**3, (roots - 4 / 29) * 108 / 841)
    to_d50 = np.diag(_D50)
    if white_point is not None and white_point.min() > 0:
        x, y = white_point
        to_d50 = _colorants((*_PRIMARIES[_BT709][:3], (x, y)))[1] * [x / y, 1, (1 - x - y) / y]
    light = (relative @ np.linalg.solve(_colorants(_PRIMARIES[_BT709])[0], to_d50).T).clip(0, 1)
    return np.where(light <= 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)


def _colorants(points: Any) -> tuple[np.ndarray, np.ndarray]:
    """The matrix from linear RGB to XYZ under D50, and the part of it that adapts the white."""
    x, y = np.transpose(points)
    corners = np.array([x, y, 1 - x - y])
    colours, white = corners[:, :3], corners[:, 3] / y[3]
    cones = (_BRADFORD @ _D50) / (_BRADFORD @ white)
    adaptation = np.linalg.solve(_BRADFORD, cones[:, None] * _BRADFORD)
    return adaptation @ (colours * np.linalg.solve(colours, white)), adaptation


def _display(
    name: str, points: Any, light: np.ndarray, more: dict[bytes, bytes] | None = None
) -> bytes:
    """A display's profile, which is grey if there are no points."""
    levels = np.rint(light * 65535).astype(">u2")
    curve = _tag(b"curv", len(levels).to_bytes(4) + levels.tobytes())
    tags = {b"desc": _text(name), b"cprt": _text("No copyright"), b"wtpt": _xyz(_D50)}
    if points is None:
        return _profile(b"GRAY", tags | {b"kTRC": curve})
    matrix, adaptation = _colorants(points)
    tags |= {b"chad": _tag(b"sf32", _fixed(adaptation)), **(more or {})}
    tags |= dict(zip((b"rXYZ", b"gXYZ", b"bXYZ"), map(_xyz, matrix.T), strict=True))
    return _profile(b"RGB ", tags | dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), curve))


def _light(signal: np.ndarray, transfer: int) -> np.ndarray:
    """Linear light in 0-1. HDR is compressed into that range; HDR viewers use the cicp tag."""
    if transfer in _GAMMAS:
        return signal ** _GAMMAS[transfer]
    if transfer == _SRGB:
        return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    # Both are scaled so that paper white is 1: 203 nits, or 75% of HLG's signal.
    if transfer == _PQ:
        root = signal ** (1 / 78.84375)
        ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
        light = ratio ** (1 / 0.1593017578125) * 10000 / 203
    else:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = (np.where(signal <= 0.5, signal**2 / 3, bright) / 0.265) ** 1.2
    return np.where(light <= 0.5, light, 1 - 0.25 / np.maximum(light, 0.5))


def _fixed(values: np.ndarray) -> bytes:
    return np.rint(values * 65536).astype(">i4").tobytes()


def _tag(kind: bytes, body: bytes) -> bytes:
    return kind + bytes(4) + body + bytes(-len(body) % 4)


def _xyz(point: np.ndarray) -> bytes:
    return _tag(b"XYZ ", _fixed(point))


def _text(text: str) -> bytes:
    encoded = text.encode("utf-16-be")
    return _tag(b"mluc", struct.pack(">II4sII", 1, 12, b"enUS", len(encoded), 28) + encoded)


def _profile(space: bytes, tags: dict[bytes, bytes]) -> bytes:
    """An ICC file of version 4.4."""
    table, end = b"", 132 + 12 * len(tags)
    for name, body in tags.items():
        table += struct.pack(">4sII", name, end, len(body))
        end += len(body)
    kind = b"mntr" + space + b"XYZ "
    fields = end, 0x04400000, kind, 2000, 1, 1, b"acsp", _fixed(_D50), len(tags)
    return struct.pack(">I4xI12s3H6x4s28x12s48xI", *fields) + table + b"".join(tags.values())
