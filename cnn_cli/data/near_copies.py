"""Groups of pictures that are copies of one another, found in near linear time.

Each round sorts the pictures by a new hash of their outlines and cuts them into blocks. Every
picture is paired with the nearest in its block outside its group, and `Likeness` tests the pair.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cnn_cli.data.datasets import Split
from cnn_cli.data.reframing import reframed_pairs
from cnn_cli.data.similarity import Likeness, outlines_of
from cnn_cli.data.thumbnails import Pixels

_BITS, _BLOCK, _BATCH = 22, 32, 64
_ROWS = 64 * _BLOCK
"""How many pictures are worked on at a time, so that they fit in the processor's cache."""
_MOST_ROUNDS = 40


class Copies(NamedTuple):
    """An entry for each picture of the splits, in their order."""

    groups: np.ndarray
    """The index of the first picture of its group."""
    is_rich: np.ndarray
    """Whether its group shares rich detail. Plain pictures may be all but identical by chance."""


def exact_copies(splits: Sequence[Split]) -> Copies:
    digests = np.concatenate([split.digests for split in splits])
    _, firsts, inverse = np.unique(digests, return_index=True, return_inverse=True)
    return Copies(firsts[inverse], np.zeros(len(digests), bool))


def near_copies(splits: Sequence[Split]) -> Copies:
    """Exact copies, and those that were resized, filtered, toned, turned, cropped or moved."""
    groups, is_rich = exact_copies(splits)
    pixels = Pixels(splits)
    if pixels.are_tiny:
        return Copies(groups, is_rich)
    outlines = outlines_of(pixels, np.flatnonzero(groups == np.arange(len(groups))))
    if len(pictures := np.flatnonzero(outlines.any(axis=(1, 2)))) < 2:
        return Copies(groups, is_rich)
    likeness, points = Likeness(pixels, pictures), _points(outlines, pictures)
    # Larger pictures get a longer search, since training on them takes longer too.
    rounds = max(min(pixels.values // 300, 10), min(20_000 // len(pictures), 16), 2)
    patience = len(pictures) * pixels.values // 400_000
    rng, tried = np.random.default_rng(0), set[tuple[int, int]]()
    for number in range(_MOST_ROUNDS):
        pairs = pictures[
            _candidate_pairs(points, groups[pictures], rng, by_contrast=number % 2 == 0)
        ]
        found, rich = _confirmed(pairs, likeness, outlines, tried, patience)
        is_rich[found[rich, 0]] = True
        groups = _joined(groups, found)
        # Where there are many copies, the search goes on until it finds few more.
        if number + 1 >= rounds and len(found) <= len(pictures) // 1000:
            break
    if likeness.are_photos:
        found = reframed_pairs(pixels, likeness, pictures, groups)
        is_rich[found[:, 0]] = True
        groups = _joined(groups, found)
    return Copies(groups, np.isin(groups, groups[is_rich]))


def _points(outlines: np.ndarray, pictures: np.ndarray) -> np.ndarray:
    """A centred integer vector for each picture, unchanged by turning or mirroring it."""
    side = outlines.shape[1]
    points = np.empty((len(pictures), side * side), np.int8)
    is_upper = np.tri(side, dtype=bool).T
    for start in range(0, len(pictures), _ROWS):
        sizes = abs(outlines[pictures[start : start + _ROWS]])
        turned = sizes.swapaxes(1, 2).copy()
        folded = np.where(is_upper, np.maximum(sizes, turned), np.minimum(sizes, turned))
        vectors = folded.reshape(len(sizes), -1).astype(np.float32)
        lengths = np.sqrt(np.einsum("ni,ni->n", vectors, vectors))
        points[start : start + _ROWS] = np.rint(vectors * (127 / lengths)[:, None])
    return points - (points.sum(axis=0) // len(points)).astype(np.int8)


def _candidate_pairs(
    points: np.ndarray, groups: np.ndarray, rng: np.random.Generator, by_contrast: bool
) -> np.ndarray:
    """Pairs of indices, the nearest first, or those that stand out most from their block.

    The first order misses copies among many look-alikes, and the second misses long bursts.
    """
    count, size = len(points), min(_BLOCK, len(points))
    # The last block is filled from the first.
    whole = np.arange(count + -count % size) % count
    chunks = [slice(start, start + _ROWS) for start in range(0, len(whole), _ROWS)]

    def blocks(indices: np.ndarray) -> np.ndarray:
        """Products this small do not wake BLAS's threads."""
        return points.take(indices, axis=0).astype(np.float32).reshape(-1, size, points.shape[1])

    # A locality-sensitive hash: the side of each random plane, then the distance from the first.
    planes = rng.integers(-8, 9, (points.shape[1], _BITS)).astype(np.float32)
    powers, keys = (1 << np.arange(_BITS)).astype(np.float32), np.empty_like(whole)
    for chunk in chunks:
        heights = blocks(whole[chunk]) @ planes
        buckets = ((heights > 0) @ powers).astype(np.int64)
        keys[chunk] = ((buckets << 14) + heights[..., 0].astype(np.int64)).ravel()
    order = _ranking(keys[:count])[whole]

    nearest, scores = np.empty_like(order), np.empty(len(order), np.float32)
    for chunk in chunks:
        members, vectors = order[chunk].reshape(-1, size), blocks(order[chunk])
        # Half of each squared distance, less the part that is the same along a row.
        halves = np.einsum("bni,bni->bn", vectors, vectors) / 2
        distances = vectors @ np.negative(vectors.swapaxes(1, 2), order="C")
        distances += halves[:, None]
        usual = np.einsum("bnm->bn", distances) / size + halves
        own = groups[members].astype(np.int32)
        distances[own[:, None] == own[:, :, None]] = np.inf
        best = distances.argmin(axis=2)
        least = np.take_along_axis(distances, best[..., None], 2)[..., 0] + halves
        nearest[chunk] = np.take_along_axis(members, best, 1).ravel()
        scores[chunk] = (least / (usual + 1) if by_contrast else least).ravel()
    # The bits of positive floats sort as the floats do.
    picks = _ranking(scores.view(np.int32))[: np.isfinite(scores).sum()]
    one, other = order[picks], nearest[picks]
    return np.stack([np.minimum(one, other), np.maximum(one, other)], axis=1)


def _ranking(keys: np.ndarray) -> np.ndarray:
    """A stable argsort, several times as quick as NumPy's."""
    return np.sort(keys.astype(np.int64) * len(keys) + np.arange(len(keys))) % len(keys)


def _confirmed(
    pairs: np.ndarray,
    likeness: Likeness,
    outlines: np.ndarray,
    tried: set[tuple[int, int]],
    patience: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs that are copies, and which are rich. It stops once `patience` in a row are not."""
    found, rich, misses = [pairs[:0]], [np.zeros(0, bool)], 0
    for start in range(0, len(pairs), _BATCH):
        if not (new := set(map(tuple, pairs[start : start + _BATCH].tolist())) - tried):
            continue
        tried |= new
        batch = np.array(sorted(new))
        is_copy, is_rich = likeness.compare(batch, outlines)
        found.append(batch[is_copy])
        rich.append(is_rich[is_copy])
        misses = 0 if is_copy.any() else misses + len(batch)
        if misses > max(patience, _BATCH):
            break
    return np.concatenate(found), np.concatenate(rich)


def _joined(groups: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The groups after those of each pair have become one."""
    while ((ends := groups[pairs])[:, 0] != ends[:, 1]).any():
        np.minimum.at(groups, ends.max(axis=1), ends.min(axis=1))
        while ((further := groups[groups]) != groups).any():
            groups = further
    return groups
