import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage, signal

from cnn_cli.filtering import strips
from cnn_cli.filtering.algorithms import select
from cnn_cli.filtering.convolution import Convolution
from cnn_cli.filtering.kernels.parsing import Kernel, parse_kernel
from cnn_cli.filtering.strips import Engine, Frame

BORDERS = ["zero", "edge", "reflect", "symmetric", "wrap", "mean", 7.0, -2.5]


def padded_by_numpy(plane, span, stride, padding, border):
    sides = []
    for length, reach, step in zip(plane.shape, span, stride, strict=True):
        total = max((-(-length // step) - 1) * step + reach - length, 0)
        named = {
            "same": (total // 2, total - total // 2),
            "full": (reach - 1,) * 2,
            "valid": (0, 0),
        }
        sides.append(named.get(padding, (padding, padding)))
    constants = {"zero": 0, "mean": plane.mean()}
    if border in constants or isinstance(border, float):
        return np.pad(plane, sides, constant_values=constants.get(border, border))
    return np.pad(plane, sides, border)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("strip_values", [1, 300, 10**6])
def test_seeded_cases_agree_with_scipy(monkeypatch, strict_cupy, device, strip_values):
    monkeypatch.setattr(
        strips, "GPU_STRIP_VALUES" if device == "gpu" else "STRIP_VALUES", strip_values
    )
    monkeypatch.setattr(select, "LEAST_WORK", 0)
    engine = Engine(strict_cupy) if device == "gpu" else Engine(np, threads=2)
    rng = np.random.default_rng(strip_values)
    for case in range(64):
        size, stride, dilation = (tuple(rng.integers(1, top, 2).tolist()) for top in (6, 4, 3))
        span = [(taps - 1) * gap + 1 for taps, gap in zip(size, dilation, strict=True)]
        padding = ["same", "valid", "full", 5][rng.integers(4)]
        border, flip, layer = BORDERS[case % 8], rng.random() < 0.5, rng.random() < 0.3
        least = span if padding == "valid" else (1, 1)
        values = rng.integers(0, 256, (*rng.integers(least, 15), 3), np.uint8)
        weights = rng.normal(0, 4, (2, 3, *size) if layer else size)
        weights = weights.round() / rng.choice([1, 7]) if rng.random() < 0.6 else weights
        kernel = replace(Kernel.of("k", weights), stride=stride, dilation=dilation, padding=padding)

        frame = Frame(values, real=np.float32, largest=255)
        result = Convolution(kernel, border, flip).apply(frame, engine)

        spread = np.zeros((*weights.shape[:-2], *span))
        spread[..., :: dilation[0], :: dilation[1]] = weights
        planes = [
            padded_by_numpy(values[..., c] * 1.0, span, stride, padding, border) for c in range(3)
        ]
        scipy_filter = signal.convolve2d if flip else signal.correlate2d
        if layer:
            maps = [sum(map(scipy_filter, planes, each, ["valid"] * 3)) for each in spread]
        else:
            maps = [scipy_filter(plane, spread, "valid") for plane in planes]
        expected = np.dstack(maps)[:: stride[0], :: stride[1]]
        assert result.values.shape == expected.shape
        np.testing.assert_allclose(np.asarray(result.values), expected, rtol=1e-5, atol=0.02)
    assert bool(strict_cupy.calls["matmul"]) == (device == "gpu")


@pytest.mark.parametrize(
    ("spec", "reference"),
    [
        ("gaussian:1.5", lambda x: ndimage.gaussian_filter(x, 1.5, mode="nearest")),
        ("box:4", lambda x: ndimage.uniform_filter(x, 4, mode="nearest", origin=-1)),
        ("sobel-x", lambda x: ndimage.sobel(x, 1, mode="nearest")),
        ("sobel-y", lambda x: ndimage.sobel(x, 0, mode="nearest")),
        ("sobel", lambda x: ndimage.generic_gradient_magnitude(x, ndimage.sobel, mode="nearest")),
        (
            "prewitt",
            lambda x: ndimage.generic_gradient_magnitude(x, ndimage.prewitt, mode="nearest"),
        ),
        ("laplacian", lambda x: ndimage.laplace(x, mode="nearest")),
        ("edge", lambda x: 9 * (x - ndimage.uniform_filter(x, 3, mode="nearest"))),
        ("log:2", lambda x: ndimage.gaussian_laplace(x, 2, mode="nearest")),
        ("unsharp:2", lambda x: 2 * x - ndimage.gaussian_filter(x, 2, mode="nearest")),
        ("motion:5:90", lambda x: ndimage.uniform_filter1d(x, 5, 0, mode="nearest")),
        (
            "dog:1:2",
            lambda x: np.subtract(*(ndimage.gaussian_filter(x, s, mode="nearest") for s in (1, 2))),
        ),
    ],
)
def test_named_kernels_are_scipys_filters(spec, reference):
    values = np.random.default_rng(1).normal(size=(23, 31))
    frame = Frame(values[..., None], is_picture=True)
    result = Convolution(parse_kernel(spec)).apply(frame, Engine())
    # SciPy leaves the truncated Laplacian of Gaussian a little off zero on a flat picture.
    tolerance = 5e-4 if spec.startswith("log") else 1e-12
    np.testing.assert_allclose(np.asarray(result.values)[..., 0], reference(values), atol=tolerance)


def test_integer_sums_too_large_for_16_bits_do_not_wrap():
    frame = Frame(np.full((1, 2, 1), 255, np.uint8), real=np.float32, largest=255)
    for weight in (64, 65):
        result = Convolution(parse_kernel(f"{weight} {weight}")).apply(frame, Engine())
        assert np.asarray(result.values).item() == 510 * weight


@pytest.mark.parametrize("side", [125, 301])
def test_a_large_kernel_takes_memory_in_proportion_to_the_picture(side):
    rng = np.random.default_rng(2)
    values, weights = rng.random((200, 200, 1)), rng.normal(size=(side, side))
    tracemalloc.start()
    result = Convolution(Kernel.of("k", weights)).apply(Frame(values, is_picture=True), Engine())
    filtered = np.asarray(result.values)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100 * values.nbytes
    expected = signal.correlate(np.pad(values[..., 0], side // 2, "edge"), weights, "valid")
    np.testing.assert_allclose(filtered[..., 0], expected, atol=1e-8)
