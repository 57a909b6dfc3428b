"""What a training run tells whoever is watching."""

import math
from pathlib import Path
from typing import NamedTuple

from cnn_cli.formats.datasets import Dataset
from cnn_cli.nn.network import Network
from cnn_cli.training.recipes import Recipe


class Score(NamedTuple):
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


class Notice(NamedTuple):
    text: str


class Started(NamedTuple):
    dataset: Dataset
    network: Network
    recipe: Recipe
    device: str


class Stepped(NamedTuple):
    epoch: int
    progress: float
    """Through the whole run, from 0 to 1."""
    losses: list[float]
    """One for each step since the last such event."""


class EpochEnded(NamedTuple):
    epoch: int
    train: Score
    validation: Score | None
    seconds: float
    images_per_second: float


class Finished(NamedTuple):
    path: Path
    earlier: Path | None
    """Where the model that was at `path` is now."""
    epoch: int
    """Whose weights were saved."""
    validation: Score | None
    test: Score | None
    seconds: float


Event = Notice | Started | Stepped | EpochEnded | Finished
