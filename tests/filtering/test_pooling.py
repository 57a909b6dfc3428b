import numpy as np
import pytest

from cnn_cli.filtering import pooling, strips
from cnn_cli.filtering.algorithms import median
from cnn_cli.filtering.pooling import Pooling
from cnn_cli.filtering.strips import Engine, Frame

REDUCERS = {"max": np.max, "min": np.min, "avg": np.mean, "median": np.median}


def random_cases(seed):
    rng = np.random.default_rng(seed)
    for _ in range(50):
        size, stride = (tuple(rng.integers(1, 8, 2).tolist()) for _ in range(2))
        padding = tuple(int(rng.integers(side // 2 + 1)) for side in size)
        values = rng.normal(-5, 2, (*rng.integers(size, 14), 2))
        yield rng, values, size, stride, padding, bool(rng.integers(2))


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("mode", REDUCERS)
def test_each_window_is_numpys_answer_for_its_real_pixels(monkeypatch, strict_cupy, mode, device):
    monkeypatch.setattr(strips, "STRIP_VALUES", 60)
    monkeypatch.setattr(pooling, "_TALL", 4)
    monkeypatch.setattr(median, "_SORTED_AT_ONCE", 200)
    engine = Engine(strict_cupy) if device == "gpu" else Engine(np, threads=2)
    for rng, values, size, stride, padding, ceil in random_cases(0):
        values.flat[rng.integers(values.size)] = rng.choice([np.nan, np.inf, -np.inf])
        result = Pooling(mode, size, stride, padding, ceil).apply(Frame(values), engine).values
        result = np.asarray(result)
        expected = np.empty_like(result)
        for y, x in np.ndindex(result.shape[:2]):
            top, left = y * stride[0] - padding[0], x * stride[1] - padding[1]
            window = values[max(top, 0) : top + size[0], max(left, 0) : left + size[1]]
            expected[y, x] = REDUCERS[mode](window, axis=(0, 1))
        np.testing.assert_allclose(result, expected, rtol=1e-12)
    assert bool(strict_cupy.calls["get"]) == (device == "gpu")


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("size", [(1, 1), (1, 2), (4, 7), (7, 7), (8, 8), (9, 9), (9, 10)])
def test_the_median_of_whole_numbers_on_either_side_of_the_swaps_limit(size, dtype):
    values = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=(40, 50, 2), dtype=dtype)
    result = Pooling("median", size, (1, 1)).apply(Frame(values), Engine()).values
    windows = np.lib.stride_tricks.sliding_window_view(values, size, axis=(0, 1))
    np.testing.assert_array_equal(np.asarray(result), np.median(windows, axis=(3, 4)))


def test_sizes_and_values_are_pytorchs():
    torch = pytest.importorskip("torch")
    functions = torch.nn.functional
    for _, values, size, stride, padding, ceil in random_cases(1):
        tensor = torch.from_numpy(values).permute(2, 0, 1)
        references = {
            "max": functions.max_pool2d(tensor, size, stride, padding, ceil_mode=ceil),
            "avg": functions.avg_pool2d(tensor, size, stride, padding, ceil, False),
        }
        for mode, expected in references.items():
            result = Pooling(mode, size, stride, padding, ceil).apply(Frame(values), Engine())
            np.testing.assert_allclose(
                np.asarray(result.values), expected.permute(1, 2, 0), strict=True
            )


@pytest.mark.parametrize("mode", REDUCERS)
@pytest.mark.parametrize(("size", "stride"), [((70, 37), (1, 2)), ((40, 45), (30, 45))])
def test_large_windows(mode, size, stride):
    values = np.random.default_rng(2).integers(0, 60000, (75, 95, 2), np.uint16)
    result = Pooling(mode, size, stride).apply(Frame(values, real=np.float32), Engine()).values
    windows = np.lib.stride_tricks.sliding_window_view(values, size, (0, 1))
    expected = REDUCERS[mode](windows[:: stride[0], :: stride[1]], axis=(3, 4))
    np.testing.assert_allclose(np.asarray(result), expected, rtol=1e-6)


@pytest.mark.parametrize("mode", REDUCERS)
def test_hidden_pixels_do_not_count(monkeypatch, mode):
    monkeypatch.setattr(pooling, "_TALL", 4)
    for rng, values, size, stride, padding, ceil in random_cases(3):
        values[..., 1] = rng.random(values.shape[:2]) < 0.6
        stage = Pooling(mode, size, stride, padding, ceil)
        result = np.asarray(stage.apply(Frame(values, has_alpha=True), Engine()).values)
        for y, x in np.ndindex(result.shape[:2]):
            top, left = y * stride[0] - padding[0], x * stride[1] - padding[1]
            window = values[max(top, 0) : top + size[0], max(left, 0) : left + size[1]]
            shown, alpha = window[window[..., 1] > 0][:, 0], window[..., 1]
            colour = REDUCERS[mode](shown) if shown.size else 0
            opacity = REDUCERS["max" if mode == "min" else mode](alpha)
            assert result[y, x] == pytest.approx([colour, opacity])


def test_a_large_average_loses_nothing_to_rounding():
    frame = Frame(np.full((700, 900, 1), 65521, np.uint16), real=np.float32)
    assert np.asarray(Pooling("avg", None).apply(frame, Engine()).values).item() == 65521
