"""How well predictions agree with known labels: overall, by class, and picture by picture."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

TOP = 5
_MISTAKES_KEPT = 24
_VERDICT = np.dtype(
    [("truth", "i4"), ("guess", "i4"), ("rank", "i4"), ("of_truth", "f8"), ("of_guess", "f8")]
)


class Score(NamedTuple):
    """How many pictures a model gets right, and how sure that count is."""

    loss: float
    right: int
    total: int

    @property
    def accuracy(self) -> float:
        return self.right / self.total

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for the accuracy."""
        z = 1.959964
        middle = (self.right + z * z / 2) / (self.total + z * z)
        reach = z * math.sqrt(self.right * (1 - self.accuracy) + z * z / 4) / (self.total + z * z)
        return max(middle - reach, 0), min(middle + reach, 1)

    @property
    def certainty(self) -> str:
        """The count and the interval, which go wherever the accuracy is shown."""
        low, high = self.interval
        return f"{self.right:,} of {self.total:,}; 95% interval {low:.1%}-{high:.1%}"

    def __str__(self) -> str:
        return f"{self.accuracy:.2%} ({self.certainty})"


class Pictures(NamedTuple):
    """Where the pictures that were scored are: in files, or else in these rows of an array."""

    files: Sequence[str] | np.ndarray | None
    images: Any = None
    rows: Any = None


class ClassScore(NamedTuple):
    """A share is None if there are no pictures to take it of."""

    label: str
    pictures: int
    precision: float | None
    recall: float | None
    f1: float | None


class Confusion(NamedTuple):
    label: str
    predicted: str
    pictures: int


class Mistake(NamedTuple):
    label: str
    predicted: str
    probability: float
    """Of the wrong label."""
    file: str | None
    row: int | None
    pixels: np.ndarray | None
    """With `row`, for a picture that is part of an array and has no file."""


@dataclass(frozen=True)
class Evaluation:
    title: str
    labels: tuple[str, ...]
    verdicts: np.ndarray
    """From `compare`, one for each picture."""
    source: Pictures
    trained_on: int = 0
    """How many of them the model trained on."""
    unreadable: int = 0
    """How many more were left out."""

    @property
    def caveat(self) -> str:
        if not self.trained_on:
            return ""
        return (
            f"the model trained on {self.trained_on:,} of these {len(self.verdicts):,} pictures, "
            "so it may do worse on new ones."
        )

    @cached_property
    def score(self) -> Score:
        chances = np.maximum(self.verdicts["of_truth"], np.finfo(float).tiny)
        right = int(np.sum(self.verdicts["rank"] == 0))
        return Score(float(-np.log(chances).mean()), right, len(chances))

    @property
    def top5(self) -> float:
        return float(np.mean(self.verdicts["rank"] < TOP))

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have pictures."""
        return float(np.mean([it.recall for it in self.classes if it.recall is not None]))

    @cached_property
    def classes(self) -> list[ClassScore]:
        """One for each label, in order."""
        truth, guess = self.verdicts["truth"], self.verdicts["guess"]
        counts = (
            np.bincount(which, minlength=len(self.labels)).tolist()
            for which in (truth, guess, truth[truth == guess])
        )
        return [
            ClassScore(
                label,
                pictures,
                _share(right, guesses),
                _share(right, pictures),
                _share(2 * right, pictures + guesses),
            )
            for label, pictures, guesses, right in zip(self.labels, *counts, strict=True)
        ]

    @cached_property
    def present(self) -> list[int]:
        """The classes that have a picture or were predicted for one."""
        return np.union1d(self.verdicts["truth"], self.verdicts["guess"]).tolist()

    @property
    def weakest_first(self) -> list[ClassScore]:
        """The classes that have pictures, by F1."""
        return sorted((it for it in self.classes if it.pictures), key=lambda it: it.f1 or 0)

    def confusion(self, chosen: Sequence[int]) -> np.ndarray:
        """Counts among the `chosen` classes: a row for each true one, a column for each guess."""
        place = np.full(len(self.labels), len(chosen))
        place[chosen] = range(len(chosen))
        counts = np.zeros((len(chosen) + 1,) * 2, np.int32)
        np.add.at(counts, (place[self.verdicts["truth"]], place[self.verdicts["guess"]]), 1)
        return counts[:-1, :-1]

    def commonest_confusions(self, most: int) -> list[Confusion]:
        wrong = self.verdicts[self.verdicts["rank"] > 0]
        pairs = Counter(wrong[["truth", "guess"]].tolist()).most_common(most)
        return [Confusion(self.labels[a], self.labels[b], count) for (a, b), count in pairs]

    @cached_property
    def mistakes(self) -> list[Mistake]:
        """The worst few: those whose right label was given the least probability."""
        wrong = np.flatnonzero(self.verdicts["rank"])
        worst = wrong[np.argsort(self.verdicts["of_truth"][wrong], kind="stable")]
        return [self._mistake(index) for index in worst[:_MISTAKES_KEPT]]

    def _mistake(self, index: int) -> Mistake:
        truth, guess, _, _, probability = self.verdicts[index].item()
        said = self.labels[truth], self.labels[guess], probability
        files, images, rows = self.source
        if files is not None:
            return Mistake(*said, files[index], None, None)
        return Mistake(*said, None, int(rows[index]), images[rows[index]])


def compare(truth: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """All that an evaluation needs of each row, so that the rows themselves need not be kept."""
    verdicts = np.empty(len(truth), _VERDICT)
    of_truth = np.take_along_axis(probabilities, truth[:, None], axis=1)
    # A tie goes to the earlier label, as in `predict`.
    earlier = np.arange(probabilities.shape[1]) < truth[:, None]
    ahead = np.where(earlier, probabilities >= of_truth, probabilities > of_truth)
    verdicts["truth"], verdicts["of_truth"] = truth, of_truth[:, 0]
    verdicts["guess"], verdicts["of_guess"] = probabilities.argmax(1), probabilities.max(1)
    verdicts["rank"] = ahead.sum(axis=1)
    return verdicts


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
