"""Filtering an array from Python, beside SciPy: python -m benchmarks.api"""

from functools import partial
from statistics import median
from timeit import repeat

import numpy as np
from scipy import ndimage

import cnn_cli as cnn

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    dense = rng.random((5, 5))
    for side in (32, 512, 4000):
        array = rng.random((side, side), np.float32)
        for name, kernel, peer in (
            ("5x5", dense, partial(ndimage.correlate, array, dense)),
            ("gaussian:3", "gaussian:3", partial(ndimage.gaussian_filter, array, 3)),
        ):
            ours = partial(cnn.convolve, array, kernel, padding="same", border="symmetric")
            np.testing.assert_allclose(ours(), peer(), atol=1e-4)
            mine, theirs = (median(repeat(it, number=1, repeat=7)) for it in (ours, peer))
            print(f"{side:5} {name:11} {1000 * mine:6.2f} ms {theirs / mine:5.2f}x")
