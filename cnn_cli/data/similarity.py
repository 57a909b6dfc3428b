"""Whether two pictures show the same thing, whatever their tone, sharpness and orientation."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cnn_cli.data.thumbnails import Pixels, levels, tents

_WAVES = 6
"""An outline is a picture's lowest 6x6 cosine waves."""
_SIDE, _REACH, _TILE = 32, 2, 4
"""Detail is compared in a 32x32 thumbnail, shifted by up to 2 cells, and in tiles of 4x4."""
_INNER = _SIDE - 2 * _REACH

_SIMILAR_OUTLINES = 0.7
_RICHNESS, _TOLERANCE = (0, 2, 4, 7, 12, 22), (0.001, 0.004, 0.015, 0.06, 0.25, 0.35)
"""How far the correlation of two pictures' detail may fall short of 1, by its richness."""
_RICH = 7
"""Pictures that share less texture than this are plain."""
_PHOTO = 10
"""Sets whose pictures usually have more texture than this are taken for photos."""
_SAME_TINT = 0.998
_SAMPLE = 32


class Likeness:
    """A judge of pairs of pictures. It measures their set by a sample of `pictures`."""

    def __init__(self, pixels: Pixels, pictures: np.ndarray) -> None:
        self._pixels = pixels
        count, (height, width, channels) = len(pixels.labels), pixels.shape
        self._tents = tents(height, _SIDE), tents(width, _SIDE)
        # Filled in when first compared. Memory that is never written costs nothing.
        self._details = np.zeros((count, _INNER, _INNER), np.int8)
        self._tints = np.zeros((count, channels), np.int8)
        self._has_detail = np.zeros(count, bool)
        # A picture smaller than the thumbnail has less to show.
        size = min(height / _SIDE, 1) * min(width / _SIDE, 1)
        sample = self._detail(np.random.default_rng(0).permutation(pictures)[:_SAMPLE])
        self._weight = size * _variety(sample)
        self.are_photos = bool(np.median(_richness(sample, sample)) * self._weight > _PHOTO)

    def compare(self, pairs: np.ndarray, outlines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which pairs are near copies, and which of those share rich detail.

        Plain pictures, such as digits and shapes, often agree by chance. So they must agree all but
        exactly, in place, colour and label too. A turned picture under another label is never a
        copy, since the turn may be what the label tells.
        """
        (one, other), labels = pairs.T, self._pixels.labels
        is_copy, is_rich = np.zeros((2, len(pairs)), bool)
        turns, scores = _best_turn(outlines[one], outlines[other])
        same_label = labels[one] == labels[other]
        at = np.flatnonzero((scores > _SIMILAR_OUTLINES) & (same_label | (turns == 0)))
        one, other = one[at], other[at]
        first = self._detail(one)
        second, is_shifted = _aligned(first, _turned(self._detail(other), turns[at]))
        agree, richness = self._agreement(first, second)
        tints = self._tints[np.stack([one, other])].astype(np.float32)
        is_grey = (tints == tints[..., :1]).all(axis=2).any(axis=0)
        same_tint = is_grey | (_correlation(*tints[:, :, None]) > _SAME_TINT)
        is_exact = same_tint & ~is_shifted & same_label[at]
        is_rich[at] = agree & (richness > _RICH)
        if len(left := np.flatnonzero(is_exact & ~agree)):
            # Detail makes much of faint noise on a blank ground, and of a slight blur.
            agree[left] = self._are_resaved(one[left], other[left], turns[at[left]])
        is_copy[at] = is_rich[at] | (agree & is_exact)
        return is_copy, is_rich

    def _are_resaved(self, one: np.ndarray, other: np.ndarray, turns: np.ndarray) -> np.ndarray:
        spectra, tints = (np.split(it, 2) for it in self._pixels.spectra(np.append(one, other)))
        gaps = spectra[0] - turned_waves(spectra[1], turns)
        squares = _dot(gaps, gaps) + np.square(tints[0] - tints[1]).sum(axis=1)
        return squares < self._pixels.resaving_error**2

    def share_rich_detail(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """For pairs of aligned 32x32 thumbnails."""
        agree, richness = self._agreement(detail(one), detail(other))
        return agree & (richness > _RICH)

    def _agreement(self, one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether aligned details agree as well as their richness demands, and that richness."""
        richness = _richness(one, other) * self._weight
        return 1 - _correlation(one, other) < np.interp(richness, _RICHNESS, _TOLERANCE), richness

    def _detail(self, pictures: np.ndarray) -> np.ndarray:
        new = np.unique(pictures[~self._has_detail[pictures]])
        for at, planes in self._pixels.projected(new, *self._tents):
            self._details[at] = detail(self._pixels.grey(planes))
            self._tints[at] = levels(np.ptp(planes, axis=(1, 3))[:, None], 127)[:, 0]
        self._has_detail[new] = True
        return self._details[pictures].astype(np.float32)


def outlines_of(pixels: Pixels, pictures: np.ndarray) -> np.ndarray:
    """One for each of all the pictures. It is zeros for those that are blank or not asked for."""
    outlines = np.zeros((len(pixels.labels), _WAVES, _WAVES), np.int8)
    for at, waves, _ in pixels.waves(pictures, _WAVES):
        outlines[at] = levels(waves, 127)
    return outlines


def detail(thumbnails: np.ndarray) -> np.ndarray:
    """Edges and texture. The square root keeps strong ones from drowning faint ones."""
    bands = _band_pass(thumbnails.astype(np.float32))
    return levels(np.copysign(np.sqrt(abs(bands)), bands), 63)


def _band_pass(thumbnails: np.ndarray) -> np.ndarray:
    """What a second blur would remove after a first. Each takes a cell off every edge."""

    def blurred(it: np.ndarray) -> np.ndarray:
        it = it[:, :-2] + 2 * it[:, 1:-1] + it[:, 2:]
        return it[:, :, :-2] + 2 * it[:, :, 1:-1] + it[:, :, 2:]

    once = blurred(thumbnails)
    return 16 * once[:, 1:-1, 1:-1] - blurred(once)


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


def turned_waves(waves: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """The waves of the turned pictures."""
    waves = np.where(turns[:, None, None] & 4, waves.swapaxes(1, 2), waves)
    waves[turns & 2 > 0, 1::2] *= -1
    waves[turns & 1 > 0, :, 1::2] *= -1
    return waves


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
