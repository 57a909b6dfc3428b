"""What a run trains, and its state: its position, its history and its best weights so far."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cnn_cli.data.datasets import Dataset
from cnn_cli.graph.graph import Graph
from cnn_cli.models.model import Preprocessing
from cnn_cli.runtime.weights import Weights
from cnn_cli.tasks.metrics import Evaluation, Score
from cnn_cli.training.events import EpochEnded
from cnn_cli.training.recipes import Recipe


class TrainSpec(NamedTuple):
    """What is to be trained, on what, and how."""

    network: Graph
    weights: Weights
    dataset: Dataset
    preprocessing: Preprocessing
    recipe: Recipe
    seed: int


class Best(NamedTuple):
    epoch: int
    weights: Weights
    validation: Score | None
    balanced_accuracy: float | None
    """If the classes are being balanced."""

    @classmethod
    def of(cls, epoch: int, weights: Weights, scored: Evaluation | None, balanced: bool) -> "Best":
        accuracy = scored.balanced_accuracy if scored and balanced else None
        return cls(epoch, weights, scored.score if scored else None, accuracy)

    def beats(self, rival: "Best | None") -> bool:
        """Without validation, the later epoch always wins."""
        if not (rival and rival.validation and self.validation):
            return True
        mine = self.balanced_accuracy or 0, self.validation.right, -self.validation.loss
        return mine > (rival.balanced_accuracy or 0, rival.validation.right, -rival.validation.loss)


@dataclass
class Position:
    """Checkpoints store the fields under these names."""

    frozen_layers: int = 0
    """Where the frozen layers end, as an index into `Graph.cuts`."""
    epoch: int = 1
    step: int = 0
    """Steps taken in this epoch."""
    loss: float = 0
    right: int = 0
    """Summed over those steps."""
    steps_taken: int = 0
    """In all epochs."""
    progress: float = 0
    """Through the schedule, from 0 to 1."""
    seconds: float = 0
    """Spent since the run started, loading included."""


@dataclass
class State:
    position: Position = field(default_factory=Position)
    history: list[EpochEnded] = field(default_factory=list)
    best: Best | None = None
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    """The weights and the optimiser's moments, on their way to or from a checkpoint."""
    is_resumed: bool = False
    started: float = 0
    """When this process began its work, by `time.perf_counter`. Checkpoints do not store it."""
