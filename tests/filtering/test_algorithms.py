import numpy as np
import pytest
from scipy import signal

from cnn_cli.backends.devices import to_host
from cnn_cli.filtering.algorithms import fft
from cnn_cli.filtering.algorithms.correlation import (
    Bands,
    Products,
    RowProducts,
    RunningSums,
    Separable,
    Taps,
)
from cnn_cli.filtering.algorithms.fft import ColumnSpectra, Fourier
from cnn_cli.filtering.algorithms.select import Guarded, cheapest, factorise
from cnn_cli.filtering.kernels.named import named_weights
from cnn_cli.geometry import Window


@pytest.fixture(params=["numpy", "cupy"])
def xp(request):
    return np if request.param == "numpy" else request.getfixturevalue("strict_cupy")


def every_algorithm(weights, window):
    """Those that can apply these weights."""
    taps, factors = Taps(weights, window), factorise(weights)
    yield taps
    yield Guarded(Fourier(weights, window, precise=False), taps)
    yield Guarded(ColumnSpectra(weights, window), taps)
    yield Guarded(RowProducts(weights, window), taps)
    yield Guarded(Bands(factors, window), taps)
    if len(factors) == 1:
        yield Separable(*factors[0], window)
    if np.ptp(weights) == 0:
        yield RunningSums(weights[0, 0], window)


def seeded_cases(count):
    rng = np.random.default_rng(0)
    for case in range(count):
        size, stride, dilation = (tuple(rng.integers(1, top, 2).tolist()) for top in (14, 4, 3))
        rank = case % 4
        weights = rng.normal(size=(size[0], rank)) @ rng.normal(size=(rank, size[1]))
        window = Window.over((1, 1), size, stride, 0, dilation)
        extent = [axis.reach(int(rng.integers(1, 40))) for axis in window]
        block = rng.normal(size=(*extent, rng.integers(1, 4)))
        yield rng, weights if rank else np.full(size, 0.3), window, block


def by_scipy(block, weights, window):
    spread = np.zeros(window.span)
    spread[:: window.rows.dilation, :: window.columns.dilation] = weights
    maps = signal.correlate(block, spread[..., None], "valid", "fft")
    return maps[:: window.rows.stride, :: window.columns.stride]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 1e-4)])
def test_every_algorithm_agrees_with_scipy(xp, dtype, tolerance):
    for _, weights, window, block in seeded_cases(40):
        expected = by_scipy(block, weights, window)
        on_device = xp.asarray(block.astype(dtype))
        layer = Products(np.eye(block.shape[2])[..., None, None] * weights, window)
        for algorithm in (*every_algorithm(weights, window), layer):
            result = to_host(algorithm(xp, on_device))
            assert (result.shape, result.dtype) == (expected.shape, dtype)
            np.testing.assert_allclose(result, expected, atol=tolerance)


@pytest.mark.parametrize("odd", [np.nan, np.inf, -3e38])
def test_an_odd_value_reaches_only_its_own_windows(xp, odd):
    for rng, weights, window, block in seeded_cases(16):
        clean, marker = by_scipy(block, weights, window), np.zeros_like(block)
        place = rng.integers(block.size)
        block.flat[place], marker.flat[place] = odd, 1
        reached = by_scipy(marker, np.ones_like(weights), window) > 0.5
        for algorithm in every_algorithm(weights, window):
            result = to_host(algorithm(xp, xp.asarray(block)))
            np.testing.assert_array_equal(~np.isclose(result, clean), reached)


@pytest.mark.parametrize(
    ("name", "arguments", "rank"),
    [("gaussian", [5], 1), ("log", [3], 2), ("unsharp", [4], 2), ("gabor", [8, 30], 3)],
)
def test_named_kernels_have_few_factors(name, arguments, rank):
    weights = named_weights(name, arguments)
    factors = factorise(weights)
    assert len(factors) == rank
    np.testing.assert_allclose(sum(np.outer(*each) for each in factors), weights, atol=1e-14)


@pytest.mark.parametrize(
    ("weights", "outputs", "algorithm"),
    [
        (named_weights("edge", []), 10**7, Taps),
        (named_weights("gaussian", [5]), 10**7, Bands),
        (named_weights("dog", [2, 3]), 10**7, Bands),
        (named_weights("box", [513]), 10**7, RunningSums),
        (np.random.default_rng(0).normal(size=(31, 31)), 10**7, ColumnSpectra),
        (np.random.default_rng(0).normal(size=(301, 301)), 10**7, Fourier),
        (named_weights("gabor", [8, 45]), 100, Taps),
    ],
)
def test_the_kernel_picks_the_algorithm(weights, outputs, algorithm):
    window = Window.over((999, 999), weights.shape)
    assert type(cheapest(weights, window, outputs, 255, precise=False)) is algorithm


def test_spectra_of_a_wide_strip_are_taken_in_pieces(monkeypatch):
    monkeypatch.setattr(fft, "_CACHED_VALUES", 1)
    rng = np.random.default_rng(0)
    for stride in (1, 3):
        weights, window = rng.normal(size=(5, 20)), Window.over((99, 99), (5, 20), stride)
        block = rng.normal(size=(window.rows.reach(4), window.columns.reach(700), 2))
        result = ColumnSpectra(weights, window)(np, block)
        np.testing.assert_allclose(result, by_scipy(block, weights, window), atol=1e-10)


def test_a_long_stride_takes_no_pass_for_each_of_many_weights():
    weights = np.random.default_rng(0).normal(size=(301, 301))
    window = Window.over((999, 999), weights.shape, 100)
    assert type(cheapest(weights, window, 4000, 255, precise=False)) is RowProducts
