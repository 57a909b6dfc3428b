"""An ICC profile for colours that a file describes only by the code numbers of ITU-T H.273.

HEIC and AVIF may use such numbers, and every format that is written can carry a profile.
"""

import struct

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
_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}
_SRGB, _PQ, _HLG = 13, 16, 18
_D50 = np.array([0.9642, 1, 0.8249])
_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)


def profile_for(primaries: int, transfer: int) -> bytes | None:
    """None where the numbers say sRGB or nothing. Viewers show video's curves as sRGB's."""
    primaries = primaries if primaries in _PRIMARIES else _BT709
    transfer = transfer if transfer in (*_GAMMAS, _PQ, _HLG) else _SRGB
    if (primaries, transfer) == (_BT709, _SRGB):
        return None
    x, y = np.transpose(_PRIMARIES[primaries])
    corners = np.array([x / y, y / y, (1 - x - y) / y])
    colours, white = corners[:, :3], corners[:, 3]
    cones = (_BRADFORD @ _D50) / (_BRADFORD @ white)
    adaptation = np.linalg.solve(_BRADFORD, cones[:, None] * _BRADFORD)
    red, green, blue = (adaptation @ (colours * np.linalg.solve(colours, white))).T
    light = np.rint(_light(np.linspace(0, 1, 1024), transfer) * 65535).astype(">u2")
    curve = _tag(b"curv", len(light).to_bytes(4) + light.tobytes())
    points = {b"wtpt": _D50, b"rXYZ": red, b"gXYZ": green, b"bXYZ": blue}
    return _profile(
        {
            b"desc": _text(f"H.273 primaries {primaries}, transfer {transfer}"),
            b"cprt": _text("No copyright"),
            b"chad": _tag(b"sf32", _fixed(adaptation)),
            b"cicp": _tag(b"cicp", bytes([primaries, transfer, 0, 1])),
            **{name: _tag(b"XYZ ", _fixed(point)) for name, point in points.items()},
            **dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), curve),
        }
    )


def _light(signal: np.ndarray, transfer: int) -> np.ndarray:
    """In 0-1. A viewer that shows HDR reads the cicp tag instead; for the rest, it is squeezed."""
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


def _text(text: str) -> bytes:
    encoded = text.encode("utf-16-be")
    return _tag(b"mluc", struct.pack(">II4sII", 1, 12, b"enUS", len(encoded), 28) + encoded)


def _profile(tags: dict[bytes, bytes]) -> bytes:
    """A display's RGB profile, of version 4.4."""
    table, end = b"", 132 + 12 * len(tags)
    for name, body in tags.items():
        table += struct.pack(">4sII", name, end, len(body))
        end += len(body)
    fields = end, 0x04400000, b"mntrRGB XYZ ", 2000, 1, 1, b"acsp", _fixed(_D50), len(tags)
    return struct.pack(">I4xI12s3H6x4s28x12s48xI", *fields) + table + b"".join(tags.values())
