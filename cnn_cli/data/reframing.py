"""Copies of photos that were cropped, padded, tilted or reduced to their edges.

Within a class, each photo is viewed through several frames, and is paired with those whose whole is
most like one of its views. The frame is then fitted by Lucas and Kanade's method, and tested.
"""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np

from cnn_cli.data.similarity import Likeness, detail
from cnn_cli.data.thumbnails import Pixels, levels, tents

_SIDE, _VIEW, _WAVES = 40, 32, 7
"""The sides of a thumbnail, of what a frame cuts from it, and of the waves that describe that."""
_BLOCK, _BATCH = 1024, 64
_FITTING_STEPS = 5


def _frame(
    height: float = 1, width: float = 1, degrees: float = 0, y: float = 0, x: float = 0
) -> np.ndarray:
    """The affine map from a view into its picture, which both span -1 to 1. It avoids the rim."""
    cos, sin = 0.9 * math.cos(math.radians(degrees)), 0.9 * math.sin(math.radians(degrees))
    return np.array([[cos * height, -sin * width, y], [sin * height, cos * width, x]])


# A square cut from a photo narrows one side, and so does a photo cut from its letterbox.
_FRAMES = np.array(
    [_frame()]
    + [_frame(*it) for part in (0.87, 0.76, 0.66, 0.57) for it in ((part, 1), (1, part))]
    + [_frame(part, part) for part in (0.9, 0.8, 0.7)]
    + [_frame(part, part, tilt) for part in (1, 0.87) for tilt in (-14, -7, 7, 14)]
    + [_frame(0.85, 0.85, 0, y, x) for y in (-0.12, 0, 0.12) for x in (-0.12, 0, 0.12) if x or y]
    + [_frame(y=y, x=x) for y in (-0.12, 0, 0.12) for x in (-0.12, 0, 0.12) if x or y]
)


def reframed_pairs(
    pixels: Pixels, likeness: Likeness, pictures: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Pairs of `pictures` that are copies, have the same label, and are not yet in one group."""
    found, is_found = [np.zeros((0, 2), int)], np.zeros(len(groups), bool)
    # Small pictures train so fast that, unless many are copies, only some are searched.
    affordable = max(len(pictures) * pixels.values // 40_000, 2 * _BLOCK)
    for block in _blocks(pixels, pictures):
        if (affordable := affordable - len(block)) + 4 * is_found.sum() < 0:
            break
        tones, edges = _thumbnails(pixels, block)
        own = groups[block]
        for maps, frames in (tones, len(_FRAMES)), (edges, 1):
            for one, other, frame, is_mirrored in _candidate_pairs(maps, frames, own):
                wholes = _viewed(maps[other], _FRAMES[np.zeros_like(frame)])
                wholes[is_mirrored] = wholes[is_mirrored, :, ::-1]
                views = _fitted(maps[one], _FRAMES[frame], wholes)
                is_copy = likeness.share_rich_detail(views, wholes)
                found.append(block[np.stack([one, other], axis=1)[is_copy]])
                is_found[found[-1]] = True
                if not is_copy.any():
                    break
    return np.concatenate(found)


def _blocks(pixels: Pixels, pictures: np.ndarray) -> Iterator[np.ndarray]:
    """Each class. A large one is cut by colour, which reframing keeps, so that time is linear."""
    pictures = pictures[np.argsort(pixels.labels[pictures], kind="stable")]
    ones = [np.ones((1, length), np.float32) for length in pixels.shape[:2]]
    for members in np.split(pictures, np.flatnonzero(np.diff(pixels.labels[pictures])) + 1):
        order = members
        if len(members) > _BLOCK:
            sums = np.concatenate([it[:, 0, :, 0] for _, it in pixels.projected(members, *ones)])
            order = members[np.lexsort((sums[:, 0], (sums[:, 0] + 1) / (sums[:, -1] + 1)))]
        yield from map(np.sort, np.array_split(order, -(-len(order) // _BLOCK)))


def _thumbnails(pixels: Pixels, pictures: np.ndarray) -> np.ndarray:
    """Of the pictures' tones, and of the strength of their edges, which an edge filter keeps."""
    height, width, channels = pixels.shape
    down, across = tents(height, _SIDE), tents(width, _SIDE).T.astype(float)
    parts = []
    for _, chunk in pixels.chunks(pictures):
        grey = chunk.reshape(-1, height, width, channels)[..., channels // 2].copy()
        edges = np.zeros_like(grey)
        edges[:, 1:-1] = abs(grey[:, 2:] - grey[:, :-2])
        edges[:, :, 1:-1] += abs(grey[:, :, 2:] - grey[:, :, :-2])
        maps = (down @ grey) @ across, np.sqrt((down @ edges) @ across)
        parts.append([levels(it - it.min(axis=(1, 2), keepdims=True), 255) for it in maps])
    return np.concatenate(parts, axis=1)


@cache
def _bases() -> np.ndarray:
    """The weights that give each frame's waves from a thumbnail: FRAMESxWAVESxCELLS."""
    cells = _grid(_SIDE)[:2]
    y, x = (np.linalg.inv(_FRAMES[..., :2]) @ (cells - _FRAMES[..., 2:])).swapaxes(0, 1)
    window = ((1 - y**4).clip(0) * (1 - x**4).clip(0))[:, None]
    counts = np.arange(_WAVES)
    down, across = (np.cos(counts[:, None] * (it[:, None] + 1) * np.pi / 2) for it in (y, x))
    waves = down[:, :, None] * across[:, None] * np.add.outer(counts, counts)[..., None]
    bases = waves.reshape(len(_FRAMES), _WAVES**2, -1) * window
    bases -= window * bases.sum(axis=2, keepdims=True) / window.sum(axis=2, keepdims=True)
    return levels(bases, 127)


def _candidate_pairs(
    maps: np.ndarray, frames: int, groups: np.ndarray
) -> Iterator[tuple[np.ndarray, ...]]:
    """Batches, the likeliest first: a picture, another, the frame, and whether it is mirrored."""
    count, flat = len(maps), maps.reshape(len(maps), -1)
    flat = flat - np.rint(flat.mean(axis=1, keepdims=True))
    views = (flat @ _bases()[:frames].reshape(-1, _SIDE**2).T).reshape(count, frames, -1)
    views = np.rint(views * 1000 / (np.linalg.norm(views, axis=2, keepdims=True) + 1))
    signs = np.tile((-1) ** np.arange(_WAVES), _WAVES).astype(np.float32)
    wholes = np.concatenate([views[:, 0], views[:, 0] * signs]).T.copy()
    scores = np.stack([(each @ wholes).max(axis=0) for each in views])
    scores[groups[:, None] == np.tile(groups, 2)] = 0
    # A picture's two best partners, and the two for which it is best, link larger groups too.
    is_best = np.zeros(scores.shape, bool)
    for axis in 0, 1:
        is_best |= scores >= np.partition(scores, -min(2, count), axis).take([-min(2, count)], axis)
    one, other = np.nonzero(is_best & (scores > 0.7 * 1000**2))
    order = np.argsort(-scores[one, other], kind="stable")
    for start in range(0, len(order), _BATCH):
        first, second = one[at := order[start : start + _BATCH]], other[at]
        frame = np.einsum("nfw,wn->nf", views[first], wholes[:, second]).argmax(axis=1)
        yield first, second % count, frame, second >= count


def _grid(side: int) -> np.ndarray:
    """The y, x and 1 of each cell's centre."""
    y, x = (np.indices((side, side), np.float32).reshape(2, -1) + 0.5) * 2 / side - 1
    return np.stack([y, x, np.ones_like(y)])


def _viewed(maps: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """What each frame cuts from its thumbnail, by bilinear interpolation."""
    # Rounded so, the product is exact, and the same on every machine.
    places = (np.rint(frames * 256) / 256).astype(np.float32) @ _grid(_VIEW)
    places = ((places + 1) * (_SIDE / 2) - 0.5).clip(0, _SIDE - 1.01)
    corners = np.floor(places)
    y, x = (places - corners).swapaxes(0, 1)
    at = (corners[:, 0] * _SIDE + corners[:, 1]).astype(int)
    at += np.arange(len(maps))[:, None] * _SIDE**2
    top, bottom = (maps.take(it) * (1 - x) + maps.take(it + 1) * x for it in (at, at + _SIDE))
    return (top + (bottom - top) * y).reshape(-1, _VIEW, _VIEW)


def _fitted(maps: np.ndarray, frames: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The views after each frame has been moved until its view is most like its target."""
    goal = detail(targets).astype(float)
    count, side, _ = goal.shape
    slopes = np.stack(np.gradient(goal, axis=(1, 2)), axis=1).reshape(count, 2, 1, -1)
    jacobian = (slopes * _grid(side) * side / 2).reshape(count, 6, -1)
    solver = np.linalg.solve(jacobian @ jacobian.swapaxes(1, 2) + np.eye(6), jacobian)
    for _ in range(_FITTING_STEPS):
        errors = (goal - detail(_viewed(maps, frames))).reshape(count, -1, 1)
        frames = frames + frames[..., :2] @ (solver @ errors).reshape(count, 2, 3)
    return _viewed(maps, frames)
