import numpy as np
import pytest
from scipy import ndimage

from cnn_cli.data.preprocessing.planes import grow, opening, regions, smooth


@pytest.mark.parametrize("seed", range(12))
def test_against_scipy(seed):
    rng = np.random.default_rng(seed)
    plane = rng.random(rng.integers(1, 24, 2), np.float32)
    radius = int(rng.integers(1, 7))

    margin = 2 * radius
    opened = ndimage.grey_opening(np.pad(plane, margin, "edge"), margin + 1)
    np.testing.assert_array_equal(opening(plane, radius), opened[margin:-margin, margin:-margin])

    binomial = np.outer([1, 2, 1], [1, 2, 1]) / 16
    np.testing.assert_allclose(smooth(plane), ndimage.convolve(plane, binomial), rtol=1e-5)

    octagon = np.ones((5, 5), bool)
    octagon[::4, ::4] = False
    for steps, extreme in (2, ndimage.maximum_filter), (-2, ndimage.minimum_filter):
        expected = extreme(plane, footprint=octagon, mode="constant")
        np.testing.assert_array_equal(grow(plane, steps), expected)

    mask = plane >= min(rng.uniform(0.4, 0.9), plane.max())
    labelled, count = ndimage.label(mask, np.ones((3, 3)))
    index, boxes = regions(mask)
    assert len(boxes) == count
    assert (index[~mask] == -1).all()
    for label, (rows, columns) in enumerate(ndimage.find_objects(labelled), 1):
        (ours,) = set(index[labelled == label])
        assert boxes[ours].tolist() == [rows.start, columns.start, rows.stop, columns.stop]
