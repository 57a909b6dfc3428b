"""What a training run reports as it goes."""

from pathlib import Path
from typing import NamedTuple

from cnn_cli.data.datasets import Dataset
from cnn_cli.graph.graph import Graph
from cnn_cli.models.model import Model
from cnn_cli.progress import Progress
from cnn_cli.tasks.metrics import Evaluation, Score
from cnn_cli.training.recipes import Recipe


class Started(NamedTuple):
    dataset: Dataset
    network: Graph
    trained: Graph
    """The layers of `network` that are not frozen."""
    start: str | None
    """The model that it starts from."""
    recipe: Recipe | None
    """None if only a new head is fitted."""
    epochs: int | None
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
    gradient_norms: dict[str, float]
    """For each layer that is being trained, in order, in the epoch's last step."""


class Finished(NamedTuple):
    path: Path
    epoch: int
    """The epoch whose weights were saved."""
    validation: Score | None
    test: Score | None
    balanced_accuracy: float | None
    """If the classes differ in size: on the test split, or else on validation."""
    seconds: float
    model: Model
    evaluation: Evaluation | None
    """On the test split; or else on validation, if `TrainSettings.assess` is set."""
    history: list[EpochEnded]


Event = str | Progress | Started | Stepped | EpochEnded | Finished
