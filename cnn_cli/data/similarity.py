"""Whether two pictures show the same thing, whatever their tone, sharpness and orientation.

For sides of up to 1,000 pixels, every matrix product here adds whole numbers that its type holds
exactly, so no result depends on the order in which a machine's BLAS adds them.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cnn_cli.data.datasets import Split

_WAVES = 6
"""An outline is a picture's lowest 6x6 cosine waves."""
_SIDE, _REACH, _TILE = 32, 2, 4
"""Detail is compared in a 32x32 thumbnail, shifted by up to 2 cells, and in tiles of 4x4."""
_INNER = _SIDE - 2 * _REACH
_CHUNK_VALUES = 150_000
_LUMA = np.array([3.0, 6.0, 1.0])

_SIMILAR_OUTLINES = 0.7
_RICHNESS, _TOLERANCE = (0, 2, 4, 7, 12, 22), (0.001, 0.004, 0.015, 0.06, 0.25, 0.35)
"""How far the correlation of two pictures' detail may fall short of 1, by its richness."""
_RICH = 7
"""Pictures that share less texture than this are plain."""
_SAME_TINT = 0.998
_SAMPLE = 32


class Likeness:
    """Some of the splits' pictures, numbered through all the splits."""

    def __init__(self, splits: Sequence[Split], pictures: np.ndarray) -> None:
        self._splits = splits
        self._labels = np.concatenate([split.targets for split in splits])
        count, (height, width, channels) = len(self._labels), splits[0].images.shape[1:]
        # Unequal weights keep planes that add up to 1, such as a board's, from cancelling.
        self._mix = _LUMA if channels == 3 else 1.0 + np.arange(channels) % 7
        self._tents = _tents(height), _tents(width)
        # Filled in when first compared. Memory that is never written costs nothing.
        self._details = np.zeros((count, _INNER, _INNER), np.int8)
        self._tints = np.zeros((count, channels), np.int8)
        self._has_detail = np.zeros(count, bool)

        self.outlines = np.zeros((count, _WAVES, _WAVES), np.int8)
        down, across = _cosines(height), _cosines(width)
        flat = np.outer(down.sum(1), across.sum(1)).astype(float)
        # Low waves are the strongest in most pictures, and would drown the others.
        gains = np.sqrt(np.add.outer(*[np.arange(_WAVES)] * 2))
        for at, planes in self._projected(pictures, down, across):
            waves = self._grey(planes)
            # Rounded cosines do not sum to zero, so some of the mean leaks into each wave.
            waves -= waves[:, :1, :1] / flat[0, 0] * flat
            self.outlines[at] = _levels(waves * gains, 127)
        self.pictures = np.flatnonzero(self.outlines.any(axis=(1, 2)))
        """Those that are not blank, which alone can be compared."""

        # A picture smaller than the thumbnail has less to show.
        size = min(height / _SIDE, 1) * min(width / _SIDE, 1)
        sample = self._detail(np.random.default_rng(0).permutation(self.pictures)[:_SAMPLE])
        self._weight = size * _variety(sample)

    def compare(self, one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which pairs are near copies, and which of those share rich detail.

        Plain pictures, such as digits and shapes, often agree by chance. So they must agree all but
        exactly, in place, colour and label too. A turned picture under another label is never a
        copy, since the turn may be what the label tells.
        """
        is_copy, is_rich = np.zeros((2, len(one)), bool)
        turns, scores = _best_turn(self.outlines[one], self.outlines[other])
        same_label = self._labels[one] == self._labels[other]
        at = np.flatnonzero((scores > _SIMILAR_OUTLINES) & (same_label | (turns == 0)))
        one, other = one[at], other[at]
        first = self._detail(one)
        second, is_shifted = _aligned(first, _turned(self._detail(other), turns[at]))
        richness = _richness(first, second) * self._weight
        agree = 1 - _correlation(first, second) < np.interp(richness, _RICHNESS, _TOLERANCE)
        tints = self._tints[np.stack([one, other])].astype(np.float32)
        is_grey = (tints == tints[..., :1]).all(axis=2).any(axis=0)
        same_tint = is_grey | (_correlation(*tints[:, :, None]) > _SAME_TINT)
        is_exact = same_tint & ~is_shifted & same_label[at]
        is_rich[at] = agree & (richness > _RICH)
        is_copy[at] = is_rich[at] | (agree & is_exact)
        return is_copy, is_rich

    def _detail(self, pictures: np.ndarray) -> np.ndarray:
        """Edges and texture. The square root keeps strong ones from drowning faint ones."""
        new = np.unique(pictures[~self._has_detail[pictures]])
        for at, planes in self._projected(new, *self._tents):
            detail = _band_pass(self._grey(planes).astype(np.float32))
            self._details[at] = _levels(np.copysign(np.sqrt(abs(detail)), detail), 63)
            self._tints[at] = _levels(np.ptp(planes, axis=(1, 3))[:, None], 127)[:, 0]
        self._has_detail[new] = True
        return self._details[pictures].astype(np.float32)

    def _projected(
        self, pictures: np.ndarray, down: np.ndarray, across: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Chunks of pictures, and their weighted sums down and across, as NxDOWNxCxACROSS."""
        first = 0
        for split in self._splits:
            own = pictures[(pictures >= first) & (pictures < first + len(split))]
            height, width, channels = split.images.shape[1:]
            step = _CHUNK_VALUES // (height * width * channels) + 1
            for start in range(0, len(own), step):
                at = own[start : start + step]
                pixels = split.images[split.rows[at - first]].reshape(len(at), height, -1)
                if pixels.dtype != np.uint8:
                    pixels = _levels(pixels - pixels.min(axis=(1, 2), keepdims=True), 1023)
                rows = down @ pixels.astype(np.float32, copy=False)
                rows = rows.reshape(len(at), -1, width, channels).swapaxes(2, 3)
                rows = rows.astype(float, order="C").reshape(-1, width)
                sums = rows @ across.T.astype(float)
                yield at, sums.reshape(len(at), len(down), channels, -1)
            first += len(split)

    def _grey(self, planes: np.ndarray) -> np.ndarray:
        if len(self._mix) == 1:
            return planes[:, :, 0]
        return np.einsum("nycx,c->nyx", planes, self._mix)


def _cosines(length: int) -> np.ndarray:
    angles = np.outer(np.arange(_WAVES), np.arange(length) + 0.5) * np.pi / length
    return np.rint(16 * np.cos(angles)).astype(np.float32)


def _tents(length: int) -> np.ndarray:
    """The weights that resize a side to the thumbnail's. Every row has the same sum."""
    centres = (np.arange(_SIDE)[:, None] + 0.5) * length / _SIDE
    weights = (1 - abs(np.arange(length) + 0.5 - centres) / max(length / _SIDE, 1)).clip(0)
    running = weights.cumsum(axis=1)
    return np.diff(np.rint(running / running[:, -1:] * 4096), prepend=0).astype(np.float32)


def _band_pass(thumbnails: np.ndarray) -> np.ndarray:
    """What a second blur would remove after a first. Each takes a cell off every edge."""

    def blurred(it: np.ndarray) -> np.ndarray:
        it = it[:, :-2] + 2 * it[:, 1:-1] + it[:, 2:]
        return it[:, :, :-2] + 2 * it[:, :, 1:-1] + it[:, :, 2:]

    once = blurred(thumbnails)
    return 16 * once[:, 1:-1, 1:-1] - blurred(once)


def _levels(maps: np.ndarray, most: int) -> np.ndarray:
    """Each map scaled to whole numbers, of which the largest in size is `most`."""
    maps = maps.astype(np.float32)
    maps *= most / np.maximum(abs(maps).max(axis=(1, 2), keepdims=True), 1e-30)
    return np.rint(maps, out=maps)


def _dot(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.einsum("...ij,...ij->...", one, other).astype(float)


def _correlation(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return _dot(one, other) / np.sqrt(np.maximum(_dot(one, one) * _dot(other, other), 1))


def _best_turn(one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of the 8 turns and mirrorings fits `other`'s outline to `one`'s, and how well."""
    one, other = one.astype(np.float32), other.astype(np.float32)
    # Mirroring changes the sign of the odd waves.
    signs = np.array([[1] * _WAVES, [1, -1] * (_WAVES // 2)], np.float32)
    products = np.stack([one * other, one * other.swapaxes(1, 2)], axis=1)
    scores = (signs @ products @ signs.T).reshape(-1, 8)
    return scores.argmax(1), scores.max(1) / np.sqrt(_dot(one, one) * _dot(other, other))


def _turned(maps: np.ndarray, turns: np.ndarray) -> np.ndarray:
    maps[turns & 4 > 0] = maps[turns & 4 > 0].swapaxes(1, 2)
    maps[turns & 2 > 0] = maps[turns & 2 > 0, ::-1]
    maps[turns & 1 > 0] = maps[turns & 1 > 0, :, ::-1]
    return maps


def _shifts(maps: np.ndarray) -> np.ndarray:
    """Each map under every shift, as a view: NxYxXxHxW."""
    padded = np.pad(maps, [(0, 0), (_REACH, _REACH), (_REACH, _REACH)])
    return sliding_window_view(padded, (_INNER, _INNER), axis=(1, 2))


def _aligned(one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`other` shifted to where it fits `one` best, and whether that moved it."""
    shifts, span = _shifts(other), 2 * _REACH + 1
    best = np.einsum("nij,nyxij->nyx", one, shifts).reshape(-1, span * span).argmax(1)
    return shifts[np.arange(len(one)), best // span, best % span], best != span * span // 2


def _richness(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """How much texture two pictures share, in tiles: about 24 for a photo, and 3 for a digit.

    A blank or noisy ground does not agree. A smooth outline counts for little, since its slopes
    all point one way. So does a grid, which has a low effective rank as a matrix.
    """
    tiles = np.eye(_INNER // _TILE, dtype=np.float32).repeat(_TILE, axis=1)

    def tiled(products: np.ndarray) -> np.ndarray:
        return (tiles @ products @ tiles.T.copy()).astype(float)

    energy, both = tiled(one * one + other * other), one + other
    is_lit = energy > energy.mean(axis=(1, 2), keepdims=True) / 10
    agrees = is_lit & (4 * tiled(one * other) > energy)
    down, across = np.gradient(both, axis=(1, 2))
    yy, xx, xy = tiled(down * down), tiled(across * across), tiled(down * across)
    # The structure tensor gives 0 on a straight edge, and 1 where slopes point every way.
    spread = 4 * (xx * yy - xy * xy) / np.maximum(np.square(xx + yy), 1)
    gram = (both @ both.swapaxes(1, 2).copy()).astype(float)
    rank = np.square(np.trace(gram, axis1=1, axis2=2)) / np.maximum(_dot(gram, gram), 1)
    texture = np.rint(100 * spread * spread * agrees).sum(axis=(1, 2)) / 100
    return texture * np.interp(rank, (2, 5), (0.1, 1))


def _variety(sample: np.ndarray) -> float:
    """1 if unrelated pictures have nothing in common, and less the more they do.

    Those of one scene all correlate. Those of one kind of part often correlate fairly well, where
    copies do so very well and other photos not at all.
    """
    if len(sample) < _SAMPLE // 2:
        return 1
    flat = sample.reshape(len(sample), -1)
    products = _shifts(sample).reshape(len(sample), -1, _INNER * _INNER) @ flat.T
    lengths = np.sqrt(np.maximum(_dot(sample, sample), 1))
    pairs = (products.max(axis=1) / np.outer(lengths, lengths))[np.triu_indices(len(sample), 1)]
    fair = ((pairs > 0.5) & (pairs < 0.75)).mean()
    return min(
        np.interp(np.quantile(pairs, 0.25), (0.3, 0.9), (1, 0)),
        np.interp(fair, (0.08, 0.2), (1, 0.2)),
    )
