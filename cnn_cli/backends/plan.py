"""What a back end is asked to run, and what it gives back.

Everything that changes from one step to the next lives in an array indexed by `Plan.cursor`, so a
back end can run any number of steps without returning to Python.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from cnn_cli.backends.devices import Array
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.ops.losses import Loss
from cnn_cli.graph.tensors import Parameter

RATE, MOMENTUM, FIRST_DEBIAS, SECOND_DEBIAS, NORM_MOMENTUM = range(5)
"""The columns of `TrainBuffers.schedule`."""
SCHEDULE_COLUMNS = 5

ADAM_EPS = 1e-8


@dataclass(frozen=True)
class Store:
    """Every parameter, in one flat array: weights, then biases and gains, then statistics."""

    values: Array
    offsets: dict[str, int]
    decayed: int
    """How many values weight decay applies to."""
    trained: int

    def view(self, parameter: Parameter, flat: Array = None) -> Array:
        """The part of `flat` (the values, unless given) that belongs to `parameter`."""
        start = self.offsets[parameter.name]
        return (self.values if flat is None else flat)[start : start + parameter.size]


@dataclass(frozen=True)
class Feed:
    """Where batches come from. Step `s` takes samples `s * batch` onwards."""

    images: Array
    """NxHxWxC, uint8 or floating point."""
    gain: Array
    offset: Array
    """The network sees `pixel * gain + offset`, for each channel."""
    order: Array
    """int32: each sample's image."""
    warps: Array = None
    """Samples x 6: (a, b, c, d, e, f) reads pixel (y, x) from (ay + bx + c, dy + ex + f),
    bilinearly and with the edges repeated."""


@dataclass(frozen=True)
class TrainBuffers:
    """What a training step needs beyond a forward pass."""

    loss: Loss
    targets: Array
    """One for each image, in the form that the loss takes."""
    schedule: Array
    keys: Array
    """uint32: each step's random key."""
    losses: Array
    hits: Array
    """Written for each sample: its loss, and 1 if it was classified rightly."""
    gradients: Array
    first_moments: Array
    second_moments: Array
    optimizer: Literal["sgd", "adamw"]
    """SGD has Nesterov momentum."""
    weight_decay: float
    second_decay: float
    combine: Callable[[Array], None] | None = None
    """Turns this worker's flat gradients, in any layout, into the whole team's."""


@dataclass(frozen=True)
class Plan:
    """One step: load a batch, run the ops, then either learn from it or record its logits."""

    network: Graph
    batch: int
    store: Store
    feed: Feed
    cursor: Array
    """One int32: the number of the next step. Each step adds 1."""
    training: TrainBuffers | None = None
    logits: Array = None
    """A row for each sample: the network's output, channels last if it is a map."""
    frozen: bool = False
    """The store never changes, so a back end need only read it once."""


class Program(Protocol):
    def run(self, steps: int) -> None:
        """Take `steps` steps. Their results are there by the time they are read."""


class Backend(Protocol):
    xp: Any
    """NumPy or CuPy: where the plan's arrays live."""
    dtype: Any
    """The type of the plan's floating-point arrays."""
    description: str

    def hold(self, images: Any) -> Array:
        """A NumPy array of images, put where a feed can read it."""

    def compile(self, plan: Plan) -> Program: ...
