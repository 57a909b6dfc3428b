"""Runs each op's own reference, on NumPy or CuPy: what the tuned back ends are tested against."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cnn_cli.backends import plan as columns
from cnn_cli.backends.devices import Array
from cnn_cli.backends.plan import ADAM_EPS, Plan, TrainBuffers
from cnn_cli.graph.graph import Graph, Node
from cnn_cli.graph.ops.base import Backward, Context
from cnn_cli.graph.passes.gradients import BackwardPass, differentiate
from cnn_cli.graph.passes.lifetimes import lifetimes
from cnn_cli.graph.tensors import Tensor

Tape = dict[Node, Backward]


def forward(
    graph: Graph,
    context: Context,
    weights: dict[str, Array],
    images: Array,
    tape: Tape | None = None,
    watch: Callable[[Tensor, Array], None] = lambda *_: None,
) -> Array:
    """An expanded graph's output for NxHxWxC images. `tape` is filled for `backward`."""
    values, lives = {graph.input: images}, lifetimes(graph)
    for time, node in enumerate(graph.nodes):
        arrays = [values[x] for x in node.inputs] + [weights[it.name] for it in node.parameters]
        output, back = node.op.reference(context._replace(node_number=node.number), *arrays)
        if tape is not None:
            tape[node] = back
        watch(node.output, output)
        values = {it: values[it] for it in values if lives[it].last > time} | {node.output: output}
    return values[graph.output]


def backward(
    graph: Graph, order: BackwardPass, tape: Tape, dy: Array
) -> tuple[Array, dict[str, Array]]:
    """From the output's gradient: the input's, if `order` has it, and each trained parameter's."""
    values, of_weights = {order.gradients[graph.output]: dy}, dict[str, Array]()
    for step in order.steps:
        results = tape.pop(step.node)(values[step.dy])
        values |= {dx: result for dx, result in zip(step.dxs, results, strict=False) if dx}
        trained = (it.name for it in step.node.parameters if it.trained)
        of_weights.update(zip(trained, results[len(step.dxs) :], strict=True))
        for node in step.sums:
            values[node.output] = values[node.inputs[0]] + values[node.inputs[1]]
    d_input = order.gradients.get(graph.input)
    return d_input and values[d_input], of_weights


class ReferenceBackend:
    def __init__(self, xp: Any = np, dtype: Any = np.float32) -> None:
        self.xp = xp
        self.dtype = dtype
        self.description = "NumPy" if xp is np else "the GPU, through CuPy"

    def hold(self, images: np.ndarray) -> Array:
        return self.xp.asarray(images)

    def compile(self, plan: Plan) -> "ReferenceProgram":
        return ReferenceProgram(self.xp, plan)


class ReferenceProgram:
    def __init__(self, xp: Any, plan: Plan) -> None:
        self.xp = xp
        self.plan = plan
        self.dtype = plan.store.values.dtype
        self.step = 0
        view, parameters = plan.store.view, plan.network.parameters
        self._weights = {it.name: view(it).reshape(it.shape) for it in parameters}
        self._graph = plan.network.expanded()
        self._order = differentiate(self._graph)

    def run(self, steps: int) -> None:
        first = int(self.plan.cursor[0])
        # A diverging loss is reported by the training loop, not as a stream of warnings.
        with np.errstate(all="ignore"):
            for self.step in range(first, first + steps):
                self._take_step()
        self.plan.cursor[...] = first + steps

    def _take_step(self) -> None:
        plan, training, network = self.plan, self.plan.training, self._graph
        samples = slice(self.step * plan.batch, (self.step + 1) * plan.batch)
        images, tape = self._load(samples), Tape()
        if not training:
            output = forward(network, Context(self.xp), self._weights, images)
            plan.logits[samples] = output.reshape(plan.batch, -1)
            return
        momentum = training.schedule[self.step, columns.NORM_MOMENTUM]
        context = Context(self.xp, True, momentum, training.keys[self.step])
        output = forward(network, context, self._weights, images, tape)
        targets = training.targets[plan.feed.order[samples]]
        losses, hits, dy = training.loss.reference(self.xp, output, targets)
        training.losses[samples], training.hits[samples] = losses, hits
        _, gradients = backward(network, self._order, tape, dy)
        for parameter in (it for it in network.parameters if it.trained):
            plan.store.view(parameter, training.gradients)[...] = gradients[parameter.name].ravel()
        if training.combine:
            training.combine(training.gradients)
        self._update(training)

    def _load(self, samples: slice) -> Array:
        xp, feed = self.xp, self.plan.feed
        images = feed.images[feed.order[samples]].astype(self.dtype)
        if feed.warps is not None:
            count, height, width, _ = images.shape
            a, b, c, d, e, f = (feed.warps[samples, index, None, None] for index in range(6))
            ys = xp.arange(height, dtype=self.dtype)[:, None]
            xs = xp.arange(width, dtype=self.dtype)
            rows = self._neighbours(a * ys + b * xs + c, height)
            across = self._neighbours(d * ys + e * xs + f, width)
            each = xp.arange(count)[:, None, None]
            images = sum(
                images[each, row, column] * (down * right)[..., None]
                for row, down in rows
                for column, right in across
            )
        return images * feed.gain + feed.offset

    def _neighbours(self, place: Array, length: int) -> list[tuple[Array, Array]]:
        """The pixels on either side of `place`, with their weights."""
        place = self.xp.clip(place, 0, length - 1)
        low = self.xp.floor(place)
        index = low.astype(np.int32)
        return [(index, 1 - (place - low)), (self.xp.minimum(index + 1, length - 1), place - low)]

    def _update(self, training: TrainBuffers) -> None:
        store, settings = self.plan.store, training.schedule[self.step]
        rate, momentum = settings[columns.RATE], settings[columns.MOMENTUM]
        values, decayed = store.values[: store.trained], slice(store.decayed)
        first, second = training.first_moments, training.second_moments
        gradients = training.gradients.copy()
        if training.optimizer == "sgd":
            gradients[decayed] += training.weight_decay * values[decayed]
            first[...] = momentum * first + gradients
            values -= rate * (gradients + momentum * first)
            return
        first += (1 - momentum) * (gradients - first)
        second += (1 - training.second_decay) * (gradients * gradients - second)
        spread = self.xp.sqrt(second * settings[columns.SECOND_DEBIAS]) + ADAM_EPS
        values[decayed] *= 1 - rate * training.weight_decay
        values -= rate * settings[columns.FIRST_DEBIAS] * first / spread
