"""The kernels that have names. Angles are in degrees, anticlockwise from the right."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cnn_cli.errors import UsageError

LONGEST_SIDE = 2049


class NamedKernel(NamedTuple):
    summary: str
    weights: Callable[..., ArrayLike] | ArrayLike
    """HxW; or two of those, for the magnitude of their results; or a function that gives either."""
    parameters: tuple[tuple[str, float], ...] = ()
    """The function's arguments, with their defaults."""
    signed: bool = False
    """Whether the sign of its result matters, so that zero is drawn as mid-grey."""


def check_side(side: float) -> None:
    if side > LONGEST_SIDE:
        raise UsageError(f"it would be {side:,.12g} weights across; the limit is {LONGEST_SIDE:,}")


def _grid(radius: float) -> tuple[np.ndarray, np.ndarray]:
    """How far right of the centre, and how far above it, each weight is."""
    check_side(np.rint(2 * radius))
    steps = np.arange(-int(radius + 0.5), int(radius + 0.5) + 1, dtype=np.float64)
    check_side(len(steps))
    return steps[None, :], -steps[:, None]


def _turned(radius: float, angle: float) -> tuple[np.ndarray, np.ndarray]:
    """How far along a line at `angle`, and how far across it, each weight is."""
    x, y = _grid(radius)
    cosine, sine = np.cos(np.radians(angle)).round(15), np.sin(np.radians(angle)).round(15)
    return x * cosine + y * sine, y * cosine - x * sine


def _box(size: float) -> np.ndarray:
    check_side(size)
    if size != int(size):
        raise UsageError("SIZE must be a whole number")
    return np.full((int(size), int(size)), 1 / size**2)


def _gaussian(sigma: float) -> np.ndarray:
    x, y = _grid(4 * sigma)
    bell = np.exp(-((x / sigma) ** 2 + (y / sigma) ** 2) / 2)
    return bell / bell.sum()


def _unsharp(sigma: float, amount: float) -> np.ndarray:
    weights = -amount * _gaussian(sigma)
    weights[len(weights) // 2, len(weights) // 2] += 1 + amount
    return weights


def _zero_sum(wave: np.ndarray, bell: np.ndarray) -> np.ndarray:
    """`wave` under `bell`, lowered so that a flat picture gives exactly nothing."""
    return bell * (wave - (bell * wave).sum() / bell.sum())


def _laplacian_of_gaussian(sigma: float) -> np.ndarray:
    x, y = _grid(4 * sigma)
    return _zero_sum((x**2 + y**2) / sigma**4, _gaussian(sigma))


def _difference_of_gaussians(first: float, second: float) -> np.ndarray:
    if first == second:
        raise UsageError("the two sigmas must differ")
    bells = _gaussian(first), _gaussian(second)
    side = max(map(len, bells))
    return np.subtract(*(np.pad(bell, (side - len(bell)) // 2) for bell in bells))


def _motion(length: float, angle: float) -> np.ndarray:
    along, across = _turned(length / 2, angle)
    line = np.clip(1 - abs(across), 0, 1) * np.clip((length + 1) / 2 - abs(along), 0, 1)
    line = line[np.ix_(line.any(axis=1), line.any(axis=0))]
    return line / line.sum()


def _gabor(wavelength: float, angle: float) -> np.ndarray:
    sigma = 0.56 * wavelength  # A bandwidth of one octave.
    along, across = _turned(3 * sigma, angle)
    bell = np.exp(-(along**2 + across**2) / (2 * sigma**2))
    return _zero_sum(np.cos(2 * np.pi * along / wavelength), bell / bell.sum())


def _gradient(smoothing: list[int]) -> np.ndarray:
    rightwards = np.outer(smoothing, [-1, 0, 1])
    return np.stack([rightwards, rightwards.T])


_SOBEL = _gradient([1, 2, 1])
_SIGMA = ("SIGMA", 1.0)
_ANGLE = ("ANGLE", 0.0)

NAMED = {
    "identity": NamedKernel("changes nothing", [[1]]),
    "edge": NamedKernel("outlines, in every direction", [[-1, -1, -1], [-1, 8, -1], [-1, -1, -1]]),
    "sobel": NamedKernel("the gradient's magnitude", _SOBEL),
    "sobel-x": NamedKernel("the change from left to right", _SOBEL[0], signed=True),
    "sobel-y": NamedKernel("the change from top to bottom", _SOBEL[1], signed=True),
    "prewitt": NamedKernel("the gradient's magnitude, rows weighed alike", _gradient([1, 1, 1])),
    "scharr": NamedKernel("the gradient's magnitude, truest on diagonals", _gradient([3, 10, 3])),
    "laplacian": NamedKernel("the second derivative", [[0, 1, 0], [1, -4, 1], [0, 1, 0]]),
    "sharpen": NamedKernel("crisper detail", [[0, -1, 0], [-1, 5, -1], [0, -1, 0]]),
    "unsharp": NamedKernel("adds back what a blur would remove", _unsharp, (_SIGMA, ("AMOUNT", 1))),
    "emboss": NamedKernel("a relief", [[-2, -1, 0], [-1, 0, 1], [0, 1, 2]], signed=True),
    "blur": NamedKernel("a slight blur", np.outer([1, 2, 1], [1, 2, 1]) / 16),
    "box": NamedKernel("the mean of a square", _box, (("SIZE", 3),)),
    "gaussian": NamedKernel("a smooth blur that reaches 4 SIGMA", _gaussian, (_SIGMA,)),
    "log": NamedKernel("Laplacian of Gaussian: blobs", _laplacian_of_gaussian, (_SIGMA,), True),
    "dog": NamedKernel(
        "the first Gaussian less the second",
        _difference_of_gaussians,
        (_SIGMA, ("SIGMA", 2)),
        True,
    ),
    "motion": NamedKernel("a blur along a line", _motion, (("LENGTH", 9), _ANGLE)),
    "gabor": NamedKernel("stripes of one spacing", _gabor, (("WAVELENGTH", 8), _ANGLE), True),
}


def usage(name: str) -> str:
    """A name with its parameters: gaussian:SIGMA."""
    return ":".join([name, *(parameter for parameter, _ in NAMED[name].parameters)])


def named_weights(name: str, arguments: list[float]) -> np.ndarray:
    entry = NAMED[name]
    if len(arguments) > len(entry.parameters):
        raise UsageError("too many parameters", f"Write {usage(name)}.")
    for (parameter, _), value in zip(entry.parameters, arguments, strict=False):
        if not np.isfinite(value) or (value < 0.01 and parameter != "ANGLE"):
            wanted = "a number" if parameter == "ANGLE" else "a number from 0.01 up"
            raise UsageError(f"{parameter} must be {wanted}")
    defaults = [default for _, default in entry.parameters[len(arguments) :]]
    weights = entry.weights(*arguments, *defaults) if callable(entry.weights) else entry.weights
    return np.asarray(weights, np.float64)
