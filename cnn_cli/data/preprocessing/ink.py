"""Telling one written character from the paper, shadows and specks around it."""

import numpy as np

from cnn_cli.data.preprocessing.planes import bounds, grow, opening, regions, slope, smooth
from cnn_cli.errors import CnnError

_LEAST_CONTRAST = 0.03
_STROKE_RADII = (0.008, 0.016, 0.03, 0.055, 0.1, 0.2)
"""Half the widest stroke to look for, as fractions of the picture's longer side."""


class NoDigitError(CnnError):
    def __init__(self) -> None:
        super().__init__("no digit is visible", "Use a picture of one digit on a plain surface.")


def find_ink(pixels: np.ndarray) -> np.ndarray:
    """HxWxC pixels in 0-1 as HxW ink: 1 in the character's strokes and 0 everywhere else."""
    if min(pixels.shape[:2]) < 3:
        raise NoDigitError
    marks = marks_on_plain_ground(pixels)
    if marks is not None:
        floor, faintest = 0.01, 0.05
    else:
        marks, floor = _marks_on_paper(_clearest_channel(pixels))
        faintest = 0.2

    # A speck can be darker than the pen, so look widely, then again at the pen's own strength.
    character = _character(marks, max(floor, 0.25 * marks.max()))
    strength = np.percentile(marks[character], 90)
    character = _character(marks, max(floor, 0.35 * strength))
    strength = np.percentile(marks[character], 75)
    with_soft_edges = smooth(character.astype(np.float32)) > 0
    return np.clip((marks / strength - faintest) / (1 - faintest), 0, 1) * with_soft_edges


def stroke_width(ink: np.ndarray) -> float:
    """A stroke's area is its width times half the length of its outline."""
    return float(2 * ink.sum() / slope(np.pad(ink, 1)).sum())


def marks_on_plain_ground(pixels: np.ndarray) -> np.ndarray | None:
    """How far each pixel is from the background, if that is one flat colour as in a drawing."""
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    ground = np.median(border, axis=0)
    marks = np.maximum.reduce([np.abs(pixels[..., c] - level) for c, level in enumerate(ground)])
    peak = marks.max()
    flat = (np.abs(border - ground).max(axis=1) <= 0.01 * peak).mean() > 0.55
    # Half-tones beyond the strokes' soft edges are a shadow on paper that is otherwise even.
    faint, strong = np.count_nonzero(marks > 0.04 * peak), np.count_nonzero(marks > 0.4 * peak)
    return marks if flat and faint <= 3 * strong else None


def _clearest_channel(pixels: np.ndarray) -> np.ndarray:
    """Grey has the least noise, but a yellow pen shows only in the blue channel."""
    channels = [np.ascontiguousarray(pixels[..., c]) for c in range(pixels.shape[2])]
    grey = smooth(sum(channels[1:], channels[0]) / len(channels))
    if len(channels) == 1:
        return grey

    def sharpness(plane: np.ndarray) -> float:
        return float(np.square(np.square(slope(plane))).sum() ** 0.25)

    clearest = max(map(smooth, channels), key=sharpness)
    return clearest if sharpness(clearest) > 1.5 * sharpness(grey) else grey


def _marks_on_paper(plane: np.ndarray) -> tuple[np.ndarray, float]:
    """The contrast of each pixel with the paper under it, and the most that noise can explain.

    The paper is what remains when strokes up to some width are rubbed out. Rubbing out the right
    kind, dark or light, leaves the fewest edges; the narrowest width that does so spares shadows.
    """
    slopes = slope(plane)
    grain = 3 * np.median(slopes)

    def edges(paper: np.ndarray) -> float:
        return float(np.square(np.maximum(slope(paper) - grain, 0)).sum())

    radii = sorted({max(round(share * max(plane.shape)), 1) for share in _STROKE_RADII})
    trials = {sign: [edges(opening(sign * plane, radius)) for radius in radii] for sign in (-1, 1)}
    # Summing over the widths favours strokes above wide shapes, such as a sheet's corners.
    sign, left = min(trials.items(), key=lambda trial: sum(trial[1]))
    enough = min(left) + 0.1 * max(edges(plane) - min(left), 0)
    widest = next(step for step, rest in enumerate(left) if rest <= enough)
    found = _contrast(plane, sign, radii[widest])
    if _reaches_border(*found):
        # A band of shadow looks like a wide stroke. Narrow strokes of their own give it away.
        gains = [edges(plane) - rest for rest in left]
        for step in range(widest - 1):
            if gains[step] > max(0.05 * max(gains), 0.8 * gains[step + 1]):
                narrow = _contrast(plane, sign, radii[step])
                return found if _reaches_border(*narrow) else narrow
    return found


def _contrast(plane: np.ndarray, sign: int, radius: int) -> tuple[np.ndarray, float]:
    # Strokes are wider where they meet.
    paper = sign * opening(sign * plane, radius * 3 // 2 + 1)
    marks = sign * (plane - paper)
    if sign < 0:
        # A shadow dims ink and paper alike.
        marks = marks / np.maximum(paper, max(0.4 * paper.max(), _LEAST_CONTRAST))
    # The low percentiles are paper even where ink fills half of the picture.
    low, lowish, middle = np.percentile(marks, (10, 30, 50)).tolist()
    noise = min(1.5 * float(np.median(np.abs(marks - middle))), 2.5 * (lowish - low))
    marks = marks - min(middle, lowish + noise)
    floor = max(_LEAST_CONTRAST, 5 * noise)
    return _without_ruling(_without_ruling(marks, floor).T, floor).T, floor


def _without_ruling(marks: np.ndarray, floor: float) -> np.ndarray:
    """`marks` less the nearly level lines that cross the whole picture, if there are several."""
    height, width = marks.shape
    rows, along = np.arange(height)[:, None], np.linspace(-0.5, 0.5, width)
    sampled = np.linspace(0, width - 1, 24).astype(int)

    def profile(rise: int) -> np.ndarray:
        drop = np.rint(rise * along[sampled]).astype(int)
        return np.sort(marks[np.clip(rows + drop, 0, height - 1), sampled])[:, len(sampled) // 5]

    rises = range(-(width // 10), width // 10 + 1)
    rise = max(rises, key=lambda rise: np.square(np.maximum(profile(rise), 0)).sum())
    lines = np.maximum(profile(rise), 0)
    ruled = lines > max(floor / 2, lines.max() / 3)
    count = np.count_nonzero(np.diff(ruled, prepend=False) & ruled)
    # The bars of a closely cropped 5 cross the picture too, but they are thick.
    if count < 2 or ruled.sum() / count > 4 + 0.015 * max(marks.shape):
        return marks
    lines = 1.3 * grow(lines[:, None].repeat(3, axis=1), 1)[:, 1]
    return marks - lines[np.clip(rows - np.rint(rise * along).astype(int), 0, height - 1)]


def _reaches_border(marks: np.ndarray, floor: float) -> bool:
    """Whether the character does, or there is none."""
    if marks.max() <= floor:
        return True
    box = bounds(_character(marks, max(floor, 0.25 * marks.max())))
    margins = [min(span.start, end - span.stop) for span, end in zip(box, marks.shape, strict=True)]
    return bool(min(margins) < 0.02 * max(marks.shape))


def _character(marks: np.ndarray, threshold: float) -> np.ndarray:
    """The mask of the heaviest mark above `threshold` and the strokes that belong with it."""
    mask = marks > threshold
    if not mask.any():
        raise NoDigitError
    owners, boxes = regions(mask)
    sides = (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
    weights = np.bincount(owners[mask], marks[mask])
    # What runs off the picture is more often a frame, a ruled line or the table than the digit.
    runs_off = (boxes[:, :2] == 0).any(axis=1) | (boxes[:, 2:] == marks.shape).any(axis=1)
    inside = np.count_nonzero(~runs_off & (sides > 0.1 * max(marks.shape)))
    scores = weights * sides * np.where(runs_off, 0.002 if inside else 0.2, 1)
    main = int(scores.argmax())

    chosen = np.arange(len(boxes)) == main
    while True:
        start, stop = boxes[chosen, :2].min(axis=0), boxes[chosen, 2:].max(axis=0)
        side = (stop - start).max()
        gaps = np.maximum(start - boxes[:, 2:], boxes[:, :2] - stop).max(axis=1) / side
        stroke = (sides > 0.2 * side) & (weights > 0.05 * weights[main]) & (gaps < 0.35)
        crumb = (gaps < 0.03) & (weights > 0.02 * weights[main])
        joining = (stroke | crumb) & ~chosen & (~runs_off | (sides < 1.5 * side))
        if not joining.any():
            return mask & chosen[owners]
        chosen |= joining
