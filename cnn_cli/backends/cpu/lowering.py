"""A plan as passes of kernel calls."""

from typing import Any

import numpy as np

from cnn_cli.backends import dropout
from cnn_cli.backends.cpu import winograd
from cnn_cli.backends.cpu.calls import (
    FIRST_IMAGE,
    Barrier,
    Call,
    EachImage,
    EachThread,
    Pass,
    Slot,
    call,
)
from cnn_cli.backends.cpu.convolution import ConvAlgorithm, Operands
from cnn_cli.backends.cpu.direct import Depthwise, Direct
from cnn_cli.backends.cpu.layout import LINE, grid, pitch_of, share
from cnn_cli.backends.cpu.pointwise import Activation, PoolCalls
from cnn_cli.backends.cpu.products import Matrix, shuffle
from cnn_cli.backends.fusion import fuse, share_buffers
from cnn_cli.backends.plan import Plan, TrainBuffers
from cnn_cli.backends.reference import average_shares
from cnn_cli.nn import ops
from cnn_cli.nn.ops import Tensor


class Lowering:
    """`setup` follows any change to the weights from outside; `step` and `update` take a step."""

    def __init__(self, plan: Plan, threads: int) -> None:
        self.plan, self.threads = plan, threads
        self._ops = fuse(plan.network.ops, training=plan.training is not None)
        self._convolutions: list[ConvAlgorithm] = []
        self._activations: list[Activation] = []
        self._values, self._gradients = share_buffers(plan, self._ops, self._slot)
        forward: list[Pass] = [EachImage(self._load)]
        backward: list[Pass] = []
        for op in self._ops:
            ahead, back = self._lower(op)
            forward += ahead
            backward[:0] = back if op.y in self._gradients else []

        def for_all(items: list[Any], method: str) -> EachThread:
            return EachThread(
                lambda thread: [c for it in items for c in getattr(it, method)(thread)]
            )

        prepare: list[Pass] = [
            for_all(self._convolutions, "pack"),
            Barrier(),
            for_all(self._convolutions, "transform"),
            for_all(self._activations, "prepare"),
        ]
        advance = EachThread(lambda thread: [call("advance", cursor=plan.cursor)] * (thread == 0))
        self.setup: list[Pass] = [] if plan.training else prepare
        self.step: list[Pass] = [Barrier(), *forward, EachImage(self._record), Barrier(), advance]
        self.update: list[Pass] = []
        if training := plan.training:
            self.step = [
                *prepare,
                Barrier(),
                *forward,
                *[Barrier()] * any(it.overwrites_weights for it in self._convolutions),
                EachImage(lambda images: self._loss(training, images)),
                *backward,
                for_all(self._convolutions, "finish"),
                Barrier(),
                for_all(self._convolutions, "collect"),
            ]
            update = EachThread(lambda thread: self._update(training, thread))
            self.update = [Barrier(), update, Barrier(), advance]

    def _algorithm(self, op: ops.Convolve) -> type[ConvAlgorithm]:
        if 1 < op.groups == op.x.shape.channels == op.y.shape.channels:
            return Depthwise
        images = self.plan.batch if self.plan.training else 1024
        return winograd.Winograd if winograd.pays(op, images) else Direct

    def _slot(self, tensor: Tensor, _is_gradient: bool) -> Slot:
        first, (height, width, channels) = self._ops[0], tensor.shape
        # A product reads its left side one value at a time, so pixels need no spare lanes there.
        compact = (
            isinstance(first, ops.Convolve)
            and tensor is first.x
            and self._algorithm(first) is Direct
        )
        return Slot(height * width * (channels if compact else pitch_of(channels)))

    def _lower(self, op: ops.Op) -> tuple[list[Pass], list[Pass]]:
        """The op's forward and backward passes."""
        values, gradients = self._values, self._gradients
        operands = Operands(values[op.x], values[op.y], gradients.get(op.x), gradients.get(op.y))
        x, y, dx, dy = operands
        match op:
            case ops.Convolve():
                return self._convolve(op, operands)
            case ops.Activate():
                self._activations.append(
                    activation := Activation(op, self.plan, self.threads, operands)
                )
                return activation.forward(), activation.backward() if dy else []
            case ops.Pool():
                pooling = PoolCalls(op.window, op.x.shape, op.y.shape, average_shares(op))
                return _passes(
                    lambda n: pooling.average(x, y, n), dx and (lambda n: pooling.back(dy, dx, n))
                )
            case ops.Drop() if self.plan.training:
                return _passes(
                    lambda n: self._drop(op, x, y, n), dx and (lambda n: self._drop(op, dy, dx, n))
                )
            case ops.Flatten():
                return _passes(
                    lambda n: _flatten(op, x, y, n, back=False),
                    dx and (lambda n: _flatten(op, dx, dy, n, back=True)),
                )
            case ops.Add():
                return _passes(lambda n: _add(x, values[op.other], y, n), None)
            case ops.Fork():
                return _passes(None, dx and (lambda n: _add(dy, gradients[op.other], dx, n)))
        return [], []

    def _convolve(self, op: ops.Convolve, operands: Operands) -> tuple[list[Pass], list[Pass]]:
        convolution = self._algorithm(op)(op, self.plan, self.threads, operands)
        self._convolutions.append(convolution)
        backward: list[Pass] = [EachImage(convolution.backward, convolution.fewest)]
        # A norm keeps its input anyway, so keeping its output too would double the memory.
        for source in self._activations:
            if source.y is operands.x and source.op.norm:
                convolution.x_again = Slot(source.y.floats)
                backward.insert(
                    0, source.again(convolution.x_again)._replace(fewest=convolution.fewest)
                )
        return [EachImage(convolution.forward, convolution.fewest)], backward

    def _batch(self, images: int) -> dict[str, Any]:
        plan = self.plan
        return {
            "cursor": plan.cursor,
            "batch": plan.batch,
            "first_image": FIRST_IMAGE,
            "images": images,
        }

    def _load(self, images: int) -> list[Call]:
        feed, shape, y = (
            self.plan.feed,
            self.plan.network.input.shape,
            self._values[self.plan.network.input],
        )
        load = call(
            f"load_{feed.images.dtype}",
            source=feed.images,
            order=feed.order,
            warps=feed.warps,
            warped=feed.warps is not None,
            gain=feed.gain,
            offset=feed.offset,
            y=y,
            pitch=y.floats // shape.pixels,
            **shape._asdict(),
            **self._batch(images),
        )
        return [call("zero", target=y, floats=images * y.floats)] * (y.floats > shape.size) + [load]

    def _logits(self, images: int) -> dict[str, Any]:
        x, shape = self._values[self.plan.network.output], self.plan.network.output.shape
        layout = {"x": x, "classes": shape.channels, "pitch": x.floats // shape.pixels}
        return layout | self._batch(images)

    def _record(self, images: int) -> list[Call]:
        logits, pixels = self.plan.logits, self.plan.network.output.shape.pixels
        return [call("record_logits", logits=logits, pixels=pixels, **self._logits(images))]

    def _loss(self, training: TrainBuffers, images: int) -> list[Call]:
        loss = call(
            "cross_entropy",
            dx=self._gradients[self.plan.network.output],
            labels=training.labels,
            order=self.plan.feed.order,
            losses=training.losses,
            hits=training.hits,
            smoothing=float(training.smoothing),
            **self._logits(images),
        )
        return [loss]

    def _drop(self, op: ops.Drop, source: Any, target: Any, images: int) -> list[Call]:
        assert self.plan.training
        drop = call(
            "drop",
            x=source,
            y=target,
            keys=self.plan.training.keys,
            cursor=self.plan.cursor,
            salt=dropout.salt(op),
            threshold=dropout.threshold(op),
            scale=1 / (1 - op.rate),
            first_image=FIRST_IMAGE,
            images=images,
            pixels=op.x.shape.pixels,
            channels=op.x.shape.channels,
            pitch=pitch_of(op.x.shape.channels),
        )
        return [drop]

    def _update(self, training: TrainBuffers, thread: int) -> list[Call]:
        store, calls = self.plan.store, []
        for start, stop, decay in (
            (0, store.decayed, training.weight_decay),
            (store.decayed, store.trained, 0),
        ):
            lines = share((stop - start) // LINE, self.threads, thread)
            update = call(
                "update",
                values=store.values,
                gradients=training.gradients,
                first_moments=training.first_moments,
                second_moments=training.second_moments,
                start=start + lines.start * LINE,
                stop=start + lines.stop * LINE,
                adam=training.optimizer == "adamw",
                weight_decay=float(decay),
                second_decay=training.second_decay,
                schedule=training.schedule,
                cursor=self.plan.cursor,
            )
            calls.append(update)
        return calls


def _passes(forward: Any, backward: Any) -> tuple[list[Pass], list[Pass]]:
    return [EachImage(forward)] if forward else [], [EachImage(backward)] if backward else []


def _add(left: Any, right: Any, target: Any, images: int) -> list[Call]:
    return [call("add", left=left, right=right, target=target, floats=images * target.floats)]


def _flatten(op: ops.Flatten, on_map: Any, on_vector: Any, images: int, back: bool) -> list[Call]:
    pixels, channels = op.x.shape.pixels, op.x.shape.channels
    places = grid((channels, 1), (pixels, pitch_of(channels)))
    spread = Matrix(on_map, grid((images, on_map.floats)), places)
    flat = Matrix(on_vector, grid((images, on_vector.floats)), np.arange(len(places)))
    source, target = (flat, spread) if back else (spread, flat)
    clear = call("zero", target=target.memory, floats=images * target.memory.floats)
    return [clear, shuffle(source, target)]
