"""Importing pyvips, with a clear error if it was installed wrongly.

Where pkg-config finds a libvips, pip builds pyvips against it, over pyvips-binary's module of the
same name. That library may be too old, or out of the loader's reach. Both are an ImportError,
which ends the run; other errors would be blamed on each picture in turn.
"""

_OLDEST = 8, 16
_CURE = (
    "pip may have built pyvips for another libvips on this machine. To get cnn's own back, run: "
    "pip install --force-reinstall --no-deps pyvips-binary"
)

try:
    import pyvips
except Exception as error:  # pyvips raises OSError, or a plain Exception.
    raise ImportError(f"libvips, which reads pictures, does not load. {_CURE}") from error

VERSION = ".".join(str(pyvips.version(part)) for part in range(3))
if (pyvips.version(0), pyvips.version(1)) < _OLDEST:
    raise ImportError(f"libvips {VERSION}, which reads pictures, is too old. {_CURE}")

__all__ = ["VERSION", "pyvips"]
