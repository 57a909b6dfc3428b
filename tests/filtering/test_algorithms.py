import numpy as np
import pytest
from scipy import signal

from cnn_cli.backends.devices import to_host
from cnn_cli.filtering.algorithms import Fourier, Products, Separable, Taps, cheapest
from cnn_cli.filtering.named import named_weights
from cnn_cli.geometry import Window


@pytest.fixture(params=["numpy", "cupy"])
def xp(request):
    return np if request.param == "numpy" else request.getfixturevalue("strict_cupy")


def every_algorithm(weights, window):
    taps = Taps(weights, window)
    layer = Products(weights[None, None], window)
    return taps, Separable.of(weights, window), Fourier(weights, window, taps), layer


def test_every_algorithm_agrees_with_scipy(xp):
    rng = np.random.default_rng(0)
    for _ in range(40):
        size, stride, dilation = (tuple(rng.integers(1, top, 2).tolist()) for top in (7, 4, 4))
        weights = np.outer(rng.normal(size=size[0]), rng.normal(size=size[1]))
        window = Window.over((1, 1), size, stride, 0, dilation)
        block = rng.normal(size=[axis.reach(int(rng.integers(1, 8))) for axis in window])
        spread = np.zeros(window.span)
        spread[:: dilation[0], :: dilation[1]] = weights
        expected = signal.correlate2d(block, spread, "valid")[:: stride[0], :: stride[1]]
        for algorithm in every_algorithm(weights, window):
            result = to_host(algorithm(xp, xp.asarray(block[..., None])))
            np.testing.assert_allclose(result[..., 0], expected, atol=1e-10)


@pytest.mark.parametrize("odd", [np.nan, np.inf, -3e38])
def test_an_odd_value_reaches_only_its_own_windows(xp, odd):
    block = np.ones((9, 9, 1))
    block[4, 4] = odd
    for algorithm in every_algorithm(np.ones((3, 3)), Window.over((9, 9), 3)):
        touched = ~np.isclose(to_host(algorithm(xp, xp.asarray(block)))[..., 0], 9)
        assert touched[2:5, 2:5].all()
        assert touched.sum() == 9


@pytest.mark.parametrize(
    ("weights", "outputs", "algorithm"),
    [
        (named_weights("edge", []), 10**7, Taps),
        (named_weights("gaussian", [5]), 10**7, Separable),
        (named_weights("gabor", [8, 45]), 10**7, Fourier),
        (named_weights("gabor", [8, 45]), 100, Taps),
    ],
)
def test_the_kernel_picks_the_algorithm(weights, outputs, algorithm):
    window = Window.over((99, 99), weights.shape)
    assert type(cheapest(weights, window, outputs)) is algorithm
