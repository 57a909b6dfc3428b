"""What a task declares. Only tasks know what a network's outputs and the data's targets mean."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, NoReturn

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.graph.ops.base import OnnxWriter
from cnn_cli.graph.ops.losses import CrossEntropy, Loss, log_softmax
from cnn_cli.graph.tensors import Shape
from cnn_cli.tasks import metrics
from cnn_cli.tasks.metrics import Evaluation, Pictures


@dataclass(frozen=True)
class Task(ABC):
    """A model stores its fields. Targets are an array with an entry for each picture."""

    labels: tuple[str, ...]
    """A name for each channel of the output."""

    kind: ClassVar[str]
    output_name: ClassVar[str]
    """What `predictions` gives, as an export calls it."""

    def output_shape(self, input: Shape) -> Shape:
        return Shape(1, 1, len(self.labels))

    def check_can_answer(self) -> None:
        """Raise if a model of this task can neither predict nor be scored."""
        return

    @abstractmethod
    def strata(self, targets: np.ndarray) -> np.ndarray:
        """A whole number for each picture, by which an epoch is balanced."""

    @abstractmethod
    def loss(self, smoothing: float) -> Loss: ...

    @abstractmethod
    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        """The output function, on a row of the network's outputs for each picture."""

    @abstractmethod
    def to_onnx(self, writer: OnnxWriter) -> str:
        """The output function, as ONNX nodes."""

    @abstractmethod
    def compare(self, targets: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """A small record for each picture, so that the predictions need not all be kept."""

    @abstractmethod
    def evaluation(self, title: str, records: np.ndarray, pictures: Pictures) -> Evaluation:
        """The metrics, from the records of `compare`."""


class Classification(Task):
    """A target is the int32 number of one of the labels."""

    kind, output_name = "classify", "probabilities"

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def loss(self, smoothing: float) -> Loss:
        return CrossEntropy(smoothing)

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return np.exp(log_softmax(np, outputs.astype(np.float64)))

    def to_onnx(self, writer: OnnxWriter) -> str:
        return writer.node("Softmax", writer.input(flat=True), axis=1)

    def compare(self, targets: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return metrics.compare(targets, predictions)

    def evaluation(self, title: str, records: np.ndarray, pictures: Pictures) -> Evaluation:
        return Evaluation(title, self.labels, records, pictures)


class Features(Task):
    """A network without a head. It serves as a start for others, and has no targets."""

    kind = output_name = "features"

    def check_can_answer(self, *_: object) -> NoReturn:
        raise CnnError(
            "this model gives features, and has no classes",
            "Train a head on it first: cnn train DATA --from MODEL.",
        )

    strata = loss = compare = evaluation = check_can_answer  # type: ignore[assignment]

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def to_onnx(self, writer: OnnxWriter) -> str:
        return writer.node("Identity", writer.input(flat=True))


def task_record(task: Task) -> dict[str, Any]:
    """Its kind and settings. The labels are stored beside it, where other programs look."""
    return {"kind": task.kind} | {key: it for key, it in asdict(task).items() if key != "labels"}


def task_from(record: dict[str, Any], labels: Any) -> Task:
    if not isinstance(labels, list) or not all(isinstance(label, str) for label in labels):
        raise ValueError("its labels are not a list of names")
    kinds: dict[str, Any] = {task.kind: task for task in Task.__subclasses__()}
    if record["kind"] not in kinds:
        raise CnnError("its task is one that this cnn lacks", "Upgrade cnn.")
    return kinds[record["kind"]](
        tuple(labels), **{k: it for k, it in record.items() if k != "kind"}
    )
