"""The tuned GPU filters: on a card, and under Triton's interpreter."""

import numpy as np
import pytest

from cnn_cli.backends import code_cache
from cnn_cli.backends.cuda.compiler import binaries
from cnn_cli.backends.cuda.launcher import Launcher
from cnn_cli.backends.devices import to_host
from cnn_cli.filtering.algorithms import select
from cnn_cli.filtering.algorithms.gpu import TunedBands, TunedSeparable, TunedTaps
from cnn_cli.filtering.convolution import Convolution
from cnn_cli.filtering.gpu_engine import examine
from cnn_cli.filtering.kernels.parsing import parse_kernel
from cnn_cli.filtering.strips import Engine, Frame
from cnn_cli.geometry import Window
from tests.filtering.test_algorithms import by_scipy, seeded_cases


@pytest.fixture(params=["interpreter", "card"])
def engine(request):
    if request.param == "card":
        cupy = request.getfixturevalue("cupy")
        return Engine(cupy, start=Launcher(cupy, print))
    request.getfixturevalue("interpreter")
    from tests.backends.interpreter import interpret

    return Engine(np, start=interpret)


def test_each_kernel_agrees_with_scipy(engine):
    for _, weights, window, block in seeded_cases(8):
        expected, on_device = by_scipy(block, weights, window), engine.xp.asarray(block, np.float32)
        algorithms = [kind(weights, window, engine.start) for kind in (TunedTaps, TunedBands)]
        if len(factors := select.factorise(weights)) == 1:
            algorithms.append(TunedSeparable(*factors[0], window, engine.start))
        for algorithm in algorithms:
            result = to_host(algorithm(engine.xp, on_device))
            np.testing.assert_allclose(result, expected, atol=1e-5 * abs(expected).max())


def test_the_doctors_check_passes_them_and_fails_a_wrong_one(engine):
    def half_of_the_tiles(launch):
        launch.arguments["y"].fill(0)
        engine.start(launch._replace(grid=(launch.grid[0] // 2,)))

    assert [it.ok for it in examine(engine.xp, engine.start)] == [True, True]
    assert [it.ok for it in examine(engine.xp, half_of_the_tiles)] == [False, False]


@pytest.mark.parametrize(
    ("spec", "nan", "kernels"),
    [
        ("sobel", False, ["taps", "taps"]),
        ("gaussian:2", True, ["taps", "taps"]),
        ("gabor:4:30", False, ["bands"]),
        ("dog:1:1.3", True, ["taps"]),
    ],
)
def test_a_frame_takes_the_kernel_that_suits_and_a_nan_stays_put(
    engine, spec, nan, kernels, monkeypatch
):
    def watched(launch):
        used.append(launch.kernel.removeprefix("correlate_"))
        engine.start(launch)

    values, used = np.random.default_rng(0).random((23, 30, 3), np.float32), []
    values[3, 4, 1] = np.nan if nan else 0
    frame, stage = Frame(values, is_picture=True, real=np.float32), Convolution(parse_kernel(spec))
    expected = np.asarray(stage.apply(frame, Engine()).values)
    monkeypatch.setattr(select, "LEAST_WORK", 1)
    actual = np.asarray(stage.apply(frame, engine._replace(start=watched)).values)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert used == kernels


@pytest.mark.parametrize("capability", [80, 90])
def test_each_compiles_once_for_pictures_of_any_size(capability, tmp_path, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr(code_cache, "folder", lambda: tmp_path)
    launches = []
    for kind, size in (TunedTaps, 3), (TunedBands, 63):
        window = Window.over((1, 1), (size, size), 1, 0, 1)
        for shape in (70, 80, 3), (101, 65, 3):
            kind(np.ones((size, size)), window, launches.append)(np, np.zeros(shape, np.float32))
    compiled = binaries((it.variant for it in launches), capability, print)
    assert [it.parameters[-3:] for it in compiled.values()] == [["x_width", "height", "width"]] * 2
    assert max(it.shared for it in compiled.values()) <= 99 * 1024
