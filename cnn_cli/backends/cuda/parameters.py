"""A plan's parameters in the layout that the kernels use, and the way in and out of it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cnn_cli.backends.cuda.launch import Launch, elementwise, pitch_of, with_pitch
from cnn_cli.backends.cuda.products import conv_ends
from cnn_cli.backends.devices import Array
from cnn_cli.backends.plan import Plan
from cnn_cli.graph.graph import Graph, Node
from cnn_cli.graph.tensors import Parameter, Tensor


class Packed:
    """Flat arrays in which `places` gives each value's index in the plan's store; -1 is padding.

    Weights come first, then biases, gains and tables, then statistics. Within each of those, a
    node's parameters lie side by side.
    """

    def __init__(
        self, plan: Plan, graph: Graph, pitch: Callable[[Tensor], int], xp: Any, dtype: Any
    ) -> None:
        self._plan, self._spans = plan, dict[str, slice]()
        groups: tuple[list[tuple[Parameter, np.ndarray]], ...] = [], [], []
        for node in graph.nodes:
            for it in node.parameters:
                if it.role == "weight":
                    groups[0].append((it, _weight_places(node, it, pitch(conv_ends(node)[0]))))
                else:
                    groups[1 if it.trained else 2].append((it, _row_places(it)))
        parts, ends, size = [], [], 0
        for group in groups:
            for parameter, places in group:
                self._spans[parameter.name] = slice(size, size := size + places.size)
                parts.append(np.where(places < 0, -1, places + plan.store.offsets[parameter.name]))
            ends.append(size)
        self._decayed, self._trained, _ = ends
        self.places = xp.asarray(np.concatenate(parts, dtype=np.int32))
        self.values = xp.zeros(size, np.float32)
        self.rounded = xp.zeros(max(self._decayed, 1), dtype)
        if plan.training:
            # A statistic has no gradient, so its place there holds the sums that it is made from.
            self.gradients = xp.zeros(size, np.float32)
            self.trained_gradients = self.gradients[: self._trained]
            self.moments = [xp.zeros(self._trained, np.float32) for _ in range(2)]

    def view(self, flat: Array, first: Parameter, last: Parameter | None = None) -> Array:
        return flat[self._spans[first.name].start : self._spans[(last or first).name].stop]

    def bring_in(self) -> list[Launch]:
        values, training = self._plan.store.values, self._plan.training
        pairs = [(values, self.values), (values, self.rounded)]
        if training:
            pairs += zip(
                (training.first_moments, training.second_moments), self.moments, strict=True
            )
        return [
            elementwise("gather", len(y), x=x, places=self.places, y=y, X_ROW=0, Y_ROW=len(y))
            for x, y in pairs
        ]

    def take_out(self) -> list[Launch]:
        if not (training := self._plan.training):
            return []
        pairs = [
            (self.values, self._plan.store.values),
            (self.trained_gradients, training.gradients),
            *zip(self.moments, (training.first_moments, training.second_moments), strict=True),
        ]
        return [elementwise("scatter", len(x), x=x, places=self.places, y=y) for x, y in pairs]

    def update(self) -> Launch:
        training = self._plan.training
        assert training
        return elementwise(
            "update",
            self._trained,
            values=self.values,
            rounded=self.rounded,
            gradients=self.gradients,
            first_moments=self.moments[0],
            second_moments=self.moments[1],
            places=self.places,
            schedule=training.schedule,
            cursor=self._plan.cursor,
            ADAM=training.optimizer == "adamw",
            WEIGHT_DECAY=float(training.weight_decay),
            SECOND_DECAY=training.second_decay,
            DECAYED=self._decayed,
        )._replace(joins=True)


def _weight_places(node: Node, weight: Parameter, pitch: int) -> np.ndarray:
    """Taps x channels x filters. Groups become blocks on the diagonal of one dense matrix."""
    filters, groups = weight.shape[0], getattr(node.op, "groups", 1)
    stored = np.arange(weight.size, dtype=np.int32).reshape(
        groups, filters // groups, -1, node.window.taps
    )
    _, wide, deep, taps = stored.shape
    places = np.full((taps, pitch, pitch_of(filters)), -1, np.int32)
    for group, block in enumerate(stored):
        places[:, group * deep : (group + 1) * deep, group * wide : (group + 1) * wide] = block.T
    return places.ravel()


def _row_places(parameter: Parameter) -> np.ndarray:
    """A vector, or each row of a table, is laid out as a pixel is."""
    return with_pitch(np.arange(parameter.size).reshape(-1, parameter.shape[-1]))
