"""12 megapixels on the card, beside cupyx.scipy: python -m benchmarks.gpu.filtering"""

from statistics import geometric_mean

import cupy
import numpy as np
from cupyx.profiler import benchmark
from cupyx.scipy import ndimage, signal

from cnn_cli.filtering.algorithms.select import tuned_for_gpu
from cnn_cli.filtering.gpu_engine import gpu_engine
from cnn_cli.geometry import Window

SIZES = (3, 5, 9, 11, 15, 31, 63)
EXTENT = (3000, 4000)


def milliseconds(work) -> float:
    return 1000 * float(np.median(benchmark(work, n_repeat=15, n_warmup=3).gpu_times))


def compare(size: int, start) -> float:
    """Dense random weights, on a grey float32 picture that has its padding."""
    rng = np.random.default_rng(size)
    weights = rng.normal(size=(size, size))
    padded = cupy.asarray(rng.random([side + size - 1 for side in EXTENT], np.float32))
    window = Window.over(padded.shape, weights.shape, 1, 0, 1)
    ours = tuned_for_gpu(weights, window, padded.size, 1, start)
    block, on_card = padded[..., None], cupy.asarray(weights, np.float32)
    flipped, inner = on_card[::-1, ::-1].copy(), slice(size // 2, -(size // 2))
    rivals = {
        "cnn": lambda: ours(cupy, block)[..., 0],
        "correlate": lambda: ndimage.correlate(padded, on_card, mode="constant")[inner, inner],
        "fftconvolve": lambda: signal.fftconvolve(padded, flipped, "valid"),
    }
    for work in rivals.values():
        assert abs(work() - rivals["cnn"]()).max() < 1e-4 * abs(weights).sum()
    times = {name: milliseconds(work) for name, work in rivals.items()}
    ratio = min(times["correlate"], times["fftconvolve"]) / times["cnn"]
    cells = (f"{name} {it:6.2f} ms" for name, it in times.items())
    print(f"{size:2}x{size:<2}", *cells, f"{ratio:.2f}x", sep=" | ", flush=True)
    return ratio


def main() -> None:
    start = gpu_engine(1, print).start
    assert start, "the tuned filters cannot be used on this card"
    print(f"filtering: geometric mean {geometric_mean(compare(it, start) for it in SIZES):.2f}x")


if __name__ == "__main__":
    main()
