"""What a model or an export of format 1 leaves out, worked out from what it holds."""

import base64
from collections.abc import Sequence
from typing import Any

from cnn_cli.io.units import Values

_BRIGHT = 20
"""Version 1.0 took training values that mostly stayed under this for measurements."""
_DEVIATIONS = 8
"""How far from the mean it let values lie before it looked for another scale."""


def later_keys(
    scale: float, mean: Sequence[float], std: Sequence[float], seen: str
) -> dict[str, Any]:
    """The `values` and `seen_count` under which the model reads what version 1.0 read."""
    if scale > 1 and scale * (max(mean) + 2 * max(std)) > _BRIGHT:
        values = Values(kind="8-bit" if scale == 255 else "whole")
    else:
        spread = _DEVIATIONS * max(std)
        values = Values(0, "real", min(min(mean) - spread, 0), 0, max((max(mean) + spread) / 2, 1))
    return {"values": values._asdict(), "seen_count": len(base64.b64decode(seen)) // 4}
