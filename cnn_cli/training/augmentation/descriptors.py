"""Cheap features of pictures, and how well a linear classifier tells classes apart by them.

Thumbnails are CxHxWxN, so that NumPy's inner loops run along the many pictures.
"""

import numpy as np

_SIDE, _MOST_CHANNELS, _CELLS = 32, 3, 4
_REACHES = 1, 3
"""The distances, in steps of two pixels, at which edges are paired."""
_TINY = 1e-3
"""Added to a deviation of about 1, so that dividing by it cannot magnify rounding errors."""
_COPY_SHARE = 0.1
"""Of the median squared distance within a class."""
_PRIOR_PICTURES = 8
"""How many pictures' worth of the typical variance steadies that of two small classes."""


def thumbnails(images: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """About 32 pixels a side: sums over blocks of pixels, and over every third channel."""
    height, width, channels = images.shape[1:]
    tall, wide = max(round(height / _SIDE), 1), max(round(width / _SIDE), 1)
    if tall == wide == 1 and channels <= _MOST_CHANNELS:
        return images[rows].transpose(3, 1, 2, 0).astype(np.float32, order="C")
    groups = np.eye(min(channels, _MOST_CHANNELS), dtype=np.float32)
    groups = np.tile(groups[np.arange(channels) % _MOST_CHANNELS], (wide, 1))

    def shrink(image: np.ndarray) -> np.ndarray:
        image = image[: height // tall * tall, : width // wide * wide]
        strips = image.reshape(height // tall, tall, -1).sum(axis=1, dtype=np.float32)
        blocks = strips.reshape(height // tall, width // wide, -1) @ groups
        return blocks.transpose(2, 0, 1)

    return np.stack([shrink(images[row]) for row in rows], axis=-1)


def warp(pictures: np.ndarray, warps: np.ndarray) -> np.ndarray:
    """Thumbnails under `draw_warps`' maps, by the nearest pixel."""
    channels, height, width, count = pictures.shape
    rows, columns = np.indices((height, width, 1), np.float32, sparse=True)[:2]
    row, column = (
        (by_row * rows + (offset + 0.5) + by_column * columns).clip(0, length - 1).astype(np.int32)
        for (by_row, by_column, offset), length in zip(
            warps.T.reshape(2, 3, count).copy(), (height, width), strict=True
        )
    )
    places = (row * width + column) * count + np.arange(count, dtype=np.int32)
    return pictures.reshape(channels, -1).take(places, axis=1)


def describe(pictures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two rows of features for each thumbnail: what it shows, and where.

    The first correlates colours and edges with those nearby, anywhere in the picture.
    The second sums them over a coarse grid.
    """
    maps = _colours_and_edges(pictures)
    kinds, height, width, count = maps.shape
    means = maps.mean(axis=(1, 2))
    maps -= means[:, None, None]
    maps /= np.sqrt(np.square(maps).mean(axis=(0, 1, 2))) + _TINY
    area = height * width
    flat = maps.reshape(-1, count).T.copy().reshape(count, kinds, area)
    steps = [0] + [reach * it for reach in _REACHES for it in (1, width - 1, width, width + 1)]
    pairs = [flat[..., : area - it] @ flat[..., it:].mT / area for it in steps if it < area]
    what = np.hstack([means.T, *(it.reshape(count, -1) for it in pairs)])
    down, across = (np.eye(_CELLS)[np.arange(it) * _CELLS // it] for it in (height, width))
    cells = np.kron(down, across).astype(np.float32) * (_CELLS**2 / area)
    return what, (flat.reshape(-1, area) @ cells).reshape(count, -1)


def _colours_and_edges(pictures: np.ndarray) -> np.ndarray:
    """At every other pixel: the blurred channels, then the edges of each of four slopes."""

    def blur_and_slope(it: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sobel's two filters down the picture, which comes back transposed."""
        before, here, after = it[:, :-2:2], it[:, 1:-1:2], it[:, 2::2]
        return (before + after + 2 * here).swapaxes(1, 2), (after - before).swapaxes(1, 2)

    if min(pictures.shape[1:3]) < 3:
        pictures = np.pad(pictures, ((0, 0), (1, 1), (1, 1), (0, 0)), "edge")
    blurred, slope = blur_and_slope(pictures)
    (colours, dx), dy = blur_and_slope(blurred), blur_and_slope(slope)[0]
    # Products of gradients are alike for dark on light and light on dark.
    xx, yy, xy = (dx * dx).sum(axis=0), (dy * dy).sum(axis=0), (dx * dy).sum(axis=0)
    strength = np.sqrt(xx + yy) + _TINY
    upright, slanted = (xx - yy) / strength, 2 * xy / strength
    edges = np.maximum([upright, -upright, slanted, -slanted], 0)
    return np.concatenate([colours, edges])


def without_copies(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A mask that drops each picture far closer to an earlier one than is usual in its class.

    A classifier would recognise it by that copy. The first two of a class always stay.
    """
    x, kept = _standardised(features), np.ones(len(labels), bool)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        products = x[members] @ x[members].T
        squares = products.diagonal() + products.diagonal()[:, None] - 2 * products
        are_close = squares < _COPY_SHARE * np.median(squares)
        kept[members[2:]] = ~np.tril(are_close, -1).any(axis=1)[2:]
    return kept


def separations(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each two classes, how many standard deviations apart a ridge classifier puts them.

    A picture is left out of its class's mean when it is scored, so classes that do not differ
    get about 0. Every class needs two pictures.
    """
    x = _standardised(features)
    (count, length), sizes = x.shape, np.bincount(labels)
    ridge = count * np.eye(min(count, length), dtype=np.float32)
    # These are equal; each inverts the smaller matrix.
    if count < length:
        whitened = np.linalg.inv(x @ x.T + ridge) @ x
    else:
        whitened = x @ np.linalg.inv(x.T @ x + ridge)
    averaging = (np.eye(len(sizes))[labels] / sizes).T.astype(np.float32)
    scores, each = whitened @ (averaging @ x).T, np.arange(count)
    own = (scores[each, labels] * sizes[labels] - np.vecdot(whitened, x)) / (sizes[labels] - 1)
    scores[each, labels] = own
    margins = own[:, None] - scores
    means = averaging @ margins
    squares = sizes[:, None] * (averaging @ np.square(margins - means[labels]))
    squares, freedom = squares + squares.T, sizes + sizes[:, None] - 2
    typical = squares.sum() / (freedom.sum() - freedom.trace())
    variances = (squares + _PRIOR_PICTURES * typical) / (freedom + _PRIOR_PICTURES)
    return (means + means.T) / (np.sqrt(variances) + _TINY**2)


def _standardised(features: np.ndarray) -> np.ndarray:
    return (features - features.mean(axis=0)) / (features.std(axis=0) + _TINY)
