"""A plan as passes of kernel calls."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from cnn_cli.backends.cpu import channels, transformer, winograd
from cnn_cli.backends.cpu.calls import (
    FIRST_IMAGE,
    Barrier,
    Call,
    EachImage,
    EachThread,
    Pass,
    Passes,
    Slot,
    call,
    each_image,
)
from cnn_cli.backends.cpu.convolution import ConvAlgorithm
from cnn_cli.backends.cpu.depthwise import Depthwise
from cnn_cli.backends.cpu.direct import Direct
from cnn_cli.backends.cpu.layout import LINE, pitch_of, share
from cnn_cli.backends.cpu.pointwise import Pointwise
from cnn_cli.backends.cpu.pooling import mix_pixels
from cnn_cli.backends.cpu.products import Matrix, copy_rows, plain
from cnn_cli.backends.lowering import Operands, dispatch, lower_graph
from cnn_cli.backends.plan import Plan, TrainBuffers
from cnn_cli.graph.graph import Graph, Node
from cnn_cli.graph.ops.attention import DotProductAttention, SummariseTokens, Tokens
from cnn_cli.graph.ops.branches import Add, Concat, Multiply
from cnn_cli.graph.ops.dropout import Dropout, salt
from cnn_cli.graph.ops.linear import Conv, ConvTranspose, Dense, Flatten
from cnn_cli.graph.ops.losses import CrossEntropy
from cnn_cli.graph.ops.normalization import LayerNorm, Scale
from cnn_cli.graph.ops.pooling import AvgPool
from cnn_cli.graph.ops.resampling import Select, Upsample
from cnn_cli.graph.passes.fusion import NormActivatePool, fuse, is_normed
from cnn_cli.graph.tensors import Tensor


class Lowering:
    """`setup` follows any change to the weights from outside; `step` and `update` take a step."""

    def __init__(self, plan: Plan, threads: int) -> None:
        self.plan, self.threads, is_training = plan, threads, plan.training is not None
        self._graph = fuse(plan.network, is_training)
        self._convolutions: list[ConvAlgorithm] = []
        self._pointwise: list[Pointwise] = []
        self._overwritten = {} if is_training else _overwritten(self._graph)
        self._slot = cache(self._new_slot)
        self._stored = stored = transformer.StoredLayers(plan, threads)
        rules: dict[type, Callable[[Node, Operands], Passes]] = {
            Conv: self._convolve,
            Dense: self._convolve,
            NormActivatePool: self._norm_activate_pool,
            ConvTranspose: self._convolve_transposed,
            Scale: self._scale,
            LayerNorm: stored.layer_norm,
            Tokens: stored.tokens,
            DotProductAttention: transformer.attention,
            **dict.fromkeys((AvgPool, Upsample, SummariseTokens), mix_pixels),
            Dropout: self._dropout,
            Flatten: channels.flatten,
            Select: channels.select,
            Add: _add,
            Multiply: _multiply,
            Concat: channels.concat,
        }
        forward, backward, dy = lower_graph(self._graph, is_training, self._slot, rules)
        forward.insert(0, EachImage(self._load))

        def for_all(items: list[Any], method: str) -> EachThread:
            return EachThread(
                lambda thread: [c for it in items for c in getattr(it, method)(thread)]
            )

        prepare: list[Pass] = [
            for_all(self._convolutions, "pack"),
            Barrier(),
            for_all(self._convolutions, "transform"),
            for_all([*self._pointwise, stored], "prepare"),
        ]
        advance = EachThread(lambda thread: [call("advance", cursor=plan.cursor)] * (thread == 0))
        self.setup: list[Pass] = [] if plan.training else prepare
        self.step: list[Pass] = [Barrier(), *forward, EachImage(self._record), Barrier(), advance]
        self.update: list[Pass] = []
        if training := plan.training:
            loss = dispatch({CrossEntropy: self._cross_entropy}, training.loss)
            self.step = [
                *prepare,
                Barrier(),
                *forward,
                *[Barrier()] * any(it.overwrites_weights for it in self._convolutions),
                EachImage(lambda images: loss(training, dy, images)),
                *backward,
                for_all(self._convolutions, "finish"),
                Barrier(),
                for_all([*self._convolutions, stored], "collect"),
            ]
            update = EachThread(lambda thread: self._update(training, thread))
            self.update = [Barrier(), update, Barrier(), advance]

    def _algorithm(self, node: Node[Conv | Dense]) -> type[ConvAlgorithm]:
        if 1 < node.op.groups == node.input.shape.channels == node.output.shape.channels:
            return Depthwise
        images = self.plan.batch if self.plan.training else 1024
        return winograd.Winograd if winograd.pays(node, images) else Direct

    def _new_slot(self, tensor: Tensor) -> Slot:
        if tensor in self._overwritten:
            return self._slot(self._overwritten[tensor])
        shape, reader = (
            tensor.shape,
            tensor is self._graph.input and self._graph.sole_reader(tensor),
        )
        # A product reads its left side one value at a time, so pixels need no spare lanes there.
        compact = (
            reader and isinstance(reader.op, Conv | Dense) and self._algorithm(reader) is Direct
        )
        return Slot(shape.pixels * (shape.channels if compact else pitch_of(shape.channels)))

    def _convolve(self, node: Node, operands: Operands) -> Passes:
        normed = is_normed(self._graph, node)
        convolution = self._algorithm(node)(node, self.plan, self.threads, operands, normed)
        self._convolutions.append(convolution)
        backward: list[Pass] = [EachImage(convolution.backward, convolution.fewest)]
        # Where a layer keeps its input anyway, keeping its output too would double the memory.
        for source in self._pointwise:
            if source.y is convolution.x and source.kept is not source.y:
                convolution.x_again = Slot(source.y.floats)
                backward.insert(
                    0, source.again(convolution.x_again)._replace(fewest=convolution.fewest)
                )
        return [EachImage(convolution.forward, convolution.fewest)], backward

    def _scale(self, node: Node, operands: Operands) -> Passes:
        """A gain for each channel is a depthwise convolution of one tap."""
        count = node.input.shape.channels
        return self._convolve(replace(node, op=Conv(count, 1, groups=count, bias=False)), operands)

    def _convolve_transposed(self, node: Node, operands: Operands) -> Passes:
        """The convolution from y back to x, with its forward and backward passes exchanged."""
        (x,), y, (dx,), dy = operands
        window, shape = node.window, node.output.shape
        padding = tuple(max(side, 0) for side in window.padding)
        op = Conv(node.input.shape.channels, window.size, window.stride, padding, bias=False)
        mirror = Node(node.name, op, (node.output,), node.input, node.parameters[:1])
        # A gradient that is not needed is never touched, so a slot of its size stands in for it.
        exchanged = Operands((dy or y,), dx or x, (y,), x)
        self._convolutions.append(conv := Direct(mirror, self.plan, self.threads, exchanged, False))
        ((bias, d_bias),) = self._stored.arrays(node.parameters[1:])

        def rows(memory: Any, images: int) -> Matrix:
            """A row for each pixel. The bias is the same row every time."""
            step = pitch_of(shape.channels) if isinstance(memory, Slot) else 0
            return plain(memory, images * shape.pixels, shape.channels, step)

        def forward(n: int) -> list[Call]:
            return [*conv.input_gradient(n), copy_rows(rows(bias, n), rows(y, n), accumulate=True)]

        def backward(n: int) -> list[Call]:
            calls = [copy_rows(rows(dy, n), rows(d_bias, n), accumulate=True)]
            return calls + conv.weight_gradient(n) + (conv.forward(n) if dx else [])

        return [EachImage(forward, conv.fewest)], [EachImage(backward, conv.fewest)]

    def _norm_activate_pool(self, node: Node, operands: Operands) -> Passes:
        self._pointwise.append(pointwise := Pointwise(node, self.plan, self.threads, operands))
        return pointwise.forward(), pointwise.backward()

    def _batch(self, images: int) -> dict[str, Any]:
        plan = self.plan
        return {
            "cursor": plan.cursor,
            "batch": plan.batch,
            "first_image": FIRST_IMAGE,
            "images": images,
        }

    def _load(self, images: int) -> list[Call]:
        feed, shape, y = self.plan.feed, self._graph.input.shape, self._slot(self._graph.input)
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
        x, shape = self._slot(self._graph.output), self._graph.output.shape
        layout = {"x": x, "classes": shape.channels, "pitch": x.floats // shape.pixels}
        return layout | self._batch(images)

    def _record(self, images: int) -> list[Call]:
        logits, pixels = self.plan.logits, self._graph.output.shape.pixels
        return [call("record_logits", logits=logits, pixels=pixels, **self._logits(images))]

    def _cross_entropy(self, training: TrainBuffers, dy: Slot | None, images: int) -> list[Call]:
        assert isinstance(training.loss, CrossEntropy)
        loss = call(
            "cross_entropy",
            dx=dy,
            labels=training.targets,
            order=self.plan.feed.order,
            losses=training.losses,
            hits=training.hits,
            smoothing=float(training.loss.smoothing),
            **self._logits(images),
        )
        return [loss]

    def _dropout(self, node: Node[Dropout], operands: Operands) -> Passes:
        assert self.plan.training
        (x,), y, (dx,), dy = operands
        settings = {
            "keys": self.plan.training.keys,
            "cursor": self.plan.cursor,
            "salt": salt(node.number),
            "threshold": node.op.threshold,
            "scale": 1 / (1 - node.op.p),
            "first_image": FIRST_IMAGE,
            "pixels": node.input.shape.pixels,
            "channels": node.input.shape.channels,
            "pitch": pitch_of(node.input.shape.channels),
        }
        return each_image(
            lambda images: [call("drop", x=x, y=y, images=images, **settings)],
            lambda images: [call("drop", x=dy, y=dx, images=images, **settings)],
        )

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


def _overwritten(graph: Graph) -> dict[Tensor, Tensor]:
    """The outputs of elementwise ops, each with an input that nothing reads afterwards."""
    return {
        node.output: node.input
        for node in graph.nodes
        if isinstance(node.op, Add | Multiply)
        or (isinstance(node.op, NormActivatePool) and not node.op.pool)
        if graph.readers[node.input][-1] is node
    }


def _add(node: Node, operands: Operands) -> Passes:
    (left, right), y, *_ = operands
    shape = node.output.shape
    arguments = {"left": left, "right": right, "target": y, "pitch": pitch_of(shape.channels)}
    return [EachImage(lambda n: [call("add", pixels=n * shape.pixels, **arguments)])], []


def _multiply(node: Node, operands: Operands) -> Passes:
    (x, gate), y, (dx, d_gate), dy = operands
    shape, gates = node.input.shape, node.inputs[1].shape.pixels
    layout = {"pixels": shape.pixels // gates, "pitch": pitch_of(shape.channels)}

    def run(kernel: str, **arrays: Slot) -> list[Pass]:
        return [EachImage(lambda n: [call(kernel, gates=n * gates, **layout, **arrays)])]

    backward = run("multiply", x=dy, gate=gate, y=dx) if dx else []
    backward += run("gate_gradient", x=x, dy=dy, d_gate=d_gate) if d_gate else []
    return run("multiply", x=x, gate=gate, y=y), backward
