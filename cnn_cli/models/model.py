"""A trained model: its network, weights, task and preprocessing."""

from dataclasses import dataclass, replace

import numpy as np

from cnn_cli.errors import CnnError, UsageError
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.tensors import Tensor
from cnn_cli.io.units import PixelRange, TrainingValues, Units
from cnn_cli.tasks.task import Task

FRAMINGS = ("resize", "crop", "digit")
MAX_VALUES = 8_000_000_000
"""In all the maps of one picture. Training allows no more for a whole batch."""

SIGNATURE_BYTES = 16
_FINGERPRINT = "<u4"
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Preprocessing:
    mean: tuple[float, ...]
    std: tuple[float, ...]
    """One of each a channel, for pixels in 0-1."""
    scale: float
    """From black to white, in the training data's values."""
    framing: str
    """How a picture is fitted to the input: one of FRAMINGS."""
    values: TrainingValues = TrainingValues()  # noqa: RUF009
    stated: PixelRange | None = None
    """What --pixel-range says of this run's inputs. It is not stored."""

    @property
    def units(self) -> Units:
        return Units(self.scale, self.values, self.stated)

    def reading(self, stated: PixelRange) -> "Preprocessing":
        """For inputs in that range. It may be the one that the training data was in, unsaid."""
        if not self.units.are_described_by(stated):
            if self.values.kind == "signed":
                raise UsageError(
                    f"the model trained on signed values, which --pixel-range {stated} cannot hold",
                    "Give the range of its training data, or prepare the values as those were.",
                )
            return replace(self, stated=stated)
        units, gain = self.units.restated(stated), self.scale / stated.scale
        offset = (self.values.black - stated.black) / stated.scale
        mean = tuple(it * gain + offset for it in self.mean)
        std = tuple(it * gain for it in self.std)
        return replace(self, mean=mean, std=std, scale=units.scale, values=units.values)

    @classmethod
    def unchanged(cls, channels: int) -> "Preprocessing":
        return cls((0.0,) * channels, (1.0,) * channels, 1.0, "resize")


@dataclass(frozen=True)
class Model:
    network: Graph
    weights: dict[str, np.ndarray]
    """Float32, with the names and shapes of the network's parameters."""
    task: Task
    preprocessing: Preprocessing
    trained_on: str
    seen: bytes = b""
    """The fingerprints of the pictures that it trained on, and of their files."""
    seen_count: int = 0
    """How many pictures those are."""
    signatures: bytes = b""
    """By which it knows near copies of those pictures."""

    @property
    def labels(self) -> tuple[str, ...]:
        return self.task.labels

    @property
    def seen_digests(self) -> np.ndarray:
        return np.frombuffer(self.seen, _FINGERPRINT)

    def stages(self, cut: Tensor) -> list["Model"]:
        """The layers that lead to `cut`, if any, and then the rest, which take their output."""
        if cut is self.network.input:
            return [self]
        front, back = self.network.split(cut)
        steps = Preprocessing.unchanged(back.input.shape.channels)
        return [replace(self, network=front), replace(self, network=back, preprocessing=steps)]

    def has_seen(self, digests: np.ndarray) -> np.ndarray:
        """For a digest of each picture, or a row of digests of which any will do."""
        known = np.isin(digests.astype(_FINGERPRINT), self.seen_digests)
        return np.asarray(known.any(axis=tuple(range(1, known.ndim))))

    def remembering(self, digests: np.ndarray) -> "Model":
        return replace(self, seen=fingerprints(np.append(digests, self.seen_digests)))


def fingerprints(digests: np.ndarray) -> bytes:
    """Half of each digest: 100,000 of them match one new picture in 40,000 by chance."""
    return np.unique(digests.astype(_FINGERPRINT)).tobytes()


def check_model(model: Model) -> None:
    """Raise unless the parts of a model belong together."""
    network, steps = model.network, model.preprocessing
    shapes = {name: array.shape for name, array in model.weights.items()}
    if shapes != {parameter.name: parameter.shape for parameter in network.parameters}:
        raise ValueError("its weights do not fit its architecture")
    if network.output.shape.size != model.task.output_shape(network.input.shape).size:
        raise ValueError("it does not have one output for each label")
    if not (
        len(steps.mean) == len(steps.std) == network.input.shape.channels
        and all(abs(mean) < _LARGEST for mean in steps.mean)
        and all(1 / _LARGEST < divisor < _LARGEST for divisor in (*steps.std, steps.scale))
        and steps.framing in FRAMINGS
        and steps.values.are_possible
    ):
        raise ValueError("its preprocessing is impossible")
    if len(model.seen) % np.dtype(_FINGERPRINT).itemsize or model.seen_count < 0:
        raise ValueError("its fingerprints are cut short")
    if len(model.signatures) % SIGNATURE_BYTES:
        raise ValueError("its signatures are cut short")
    if max(network.input.shape.size, network.activations) > MAX_VALUES:
        raise CnnError(f"its layers make more than {MAX_VALUES:,} values of one picture")
