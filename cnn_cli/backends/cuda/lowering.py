"""A plan as kernel launches."""

from collections.abc import Callable
from functools import cache, partial
from types import NoneType
from typing import Any

import numpy as np

from cnn_cli.backends.cuda.launch import (
    Card,
    Launch,
    PixelTiles,
    Slide,
    by_pixel,
    count_of,
    elementwise,
    pitch_of,
    power_of_two,
    with_pitch,
)
from cnn_cli.backends.cuda.mixtures import mix, transposed
from cnn_cli.backends.cuda.parameters import Packed
from cnn_cli.backends.cuda.products import ConvLaunches, by_head
from cnn_cli.backends.devices import Array
from cnn_cli.backends.lowering import Operands, dispatch, lower_graph
from cnn_cli.backends.plan import Plan, TrainBuffers
from cnn_cli.errors import CnnError
from cnn_cli.graph.graph import Node
from cnn_cli.graph.ops.activations import ACTIVATIONS, Relu
from cnn_cli.graph.ops.attention import DotProductAttention, SummariseTokens, Tokens
from cnn_cli.graph.ops.base import OPS, Context
from cnn_cli.graph.ops.branches import Add, Concat, Multiply
from cnn_cli.graph.ops.dropout import Dropout, salt
from cnn_cli.graph.ops.linear import Conv, ConvTranspose, Dense, Flatten
from cnn_cli.graph.ops.losses import CrossEntropy
from cnn_cli.graph.ops.normalization import LayerNorm, Scale
from cnn_cli.graph.ops.pooling import AvgPool
from cnn_cli.graph.ops.resampling import Resample, Select, Upsample
from cnn_cli.graph.passes.fusion import NormActivatePool, fuse
from cnn_cli.graph.passes.lifetimes import lay_out, lifetimes
from cnn_cli.graph.tensors import Tensor

Passes = tuple[list[Launch], list[Launch]]
"""A node's launches, forward and backward."""

UPDATE_LAUNCHES = 2

_MOST_VALUES = 2**31 - 2**20
"""Kernels index a tensor with 32 bits."""
_FUNCTIONS = dict.fromkeys([NoneType, *(OPS[kind] for kind in ACTIVATIONS)])


class Lowering:
    """`step` takes a step; `before` and `after` go around any number of steps."""

    def __init__(self, plan: Plan, xp: Any, dtype: Any, card: Card) -> None:
        self._plan, self._xp, self._dtype, self._card = plan, xp, dtype, card
        training = plan.training
        graph = self._graph = fuse(plan.network, training=training is not None)
        self._packed = Packed(plan, graph, self._pitch, xp, dtype)
        # In training, other streams read activations at unknown times, so none share memory.
        self._buffer = cache(self._new_buffer) if training else self._shared_buffers().__getitem__
        rules: dict[type, Callable[[Node, Operands], Passes]] = {
            Conv: self._convolve,
            ConvTranspose: self._convolve,
            Dense: self._convolve,
            NormActivatePool: self._norm_activate_pool,
            AvgPool: self._average_pool,
            Dropout: self._dropout,
            LayerNorm: self._layer_norm,
            Scale: self._layer_norm,
            Flatten: self._rearrange,
            Select: self._rearrange,
            Upsample: self._resample,
            SummariseTokens: self._resample,
            Tokens: self._tokens,
            DotProductAttention: self._attention,
            Add: self._add,
            Multiply: self._multiply,
            Concat: self._concat,
        }
        forward, backward, dy = lower_graph(graph, training is not None, self._buffer, rules)
        losses = {CrossEntropy: self._cross_entropy}
        end = dispatch(losses, training.loss)(training, dy) if training else self._record()
        self.step = [self._load(), *forward, end, *backward]
        if training:
            sums = self._packed.gradients
            self.step.insert(0, elementwise("clear", len(sums), y=sums)._replace(aside=True))
            self.step.append(self._packed.update())
        self.step.append(elementwise("advance", 1, cursor=plan.cursor))
        self.combine: Callable[[], None] | None = None
        """What a team does before the last `UPDATE_LAUNCHES` of each step."""
        if training and training.combine:
            self.combine = partial(training.combine, self._packed.trained_gradients)
        self.before, self.after = self._packed.bring_in(), self._packed.take_out()

    def _pitch(self, tensor: Tensor) -> int:
        reader = tensor is self._graph.input and self._graph.sole_reader(tensor)
        # A product gathers single values when it has to, so the input needs no padding for one.
        compact = reader and isinstance(reader.op, Conv | Dense)
        return tensor.shape.channels if compact else pitch_of(tensor.shape.channels)

    def _pixels(self, tensor: Tensor) -> int:
        return self._plan.batch * tensor.shape.pixels

    def _size(self, tensor: Tensor) -> int:
        if (size := self._pixels(tensor) * self._pitch(tensor)) > _MOST_VALUES:
            raise CnnError(
                f"{self._plan.batch} maps of {tensor.shape} are too many values for the GPU",
                "Use a smaller --batch-size.",
            )
        return size

    def _new_buffer(self, tensor: Tensor, dtype: Any = None) -> Array:
        # Logits stay in float32, since bfloat16 would visibly round the probabilities.
        usual = np.float32 if tensor is self._graph.output else self._dtype
        return self._xp.zeros(self._size(tensor), dtype or usual)

    def _shared_buffers(self) -> dict[Tensor, Array]:
        """For a forward pass: parts of one array, which tensors use in turn."""
        lives, output = lifetimes(self._graph), self._graph.output
        sizes = {it: self._size(it) for it in lives if it is not output}
        starts, total = lay_out({it: (pitch_of(size), lives[it]) for it, size in sizes.items()})
        memory = self._xp.zeros(total, self._dtype)
        parts = {it: memory[starts[it] : starts[it] + size] for it, size in sizes.items()}
        return parts | {output: self._new_buffer(output)}

    def _convolve(self, node: Node, operands: Operands) -> Passes:
        packed, ((x,), y, (dx,), dy), (weight, *bias) = self._packed, operands, node.parameters
        products = ConvLaunches(node, self._pitch, self._plan.batch, self._card)
        weights = packed.view(packed.rounded, weight)
        biases = packed.view(packed.values, *bias) if bias else None
        forward = [products.forward(x, weights, biases, y)]
        if dy is None:
            return forward, []
        backward = [products.weight_gradient(x, dy, packed.view(packed.gradients, weight))]
        reader = self._graph.sole_reader(node.output)
        # Those two readers sum the bias's gradient themselves: see `_d_bias`.
        if bias and not (reader and isinstance(reader.op, NormActivatePool | AvgPool)):
            d_bias = packed.view(packed.gradients, *bias)
            backward.append(self._channel_sums(node.output, dy, d_bias, False)._replace(aside=True))
        if dx is not None:
            backward.append(products.input_gradient(dy, weights, dx))
        return forward, backward

    def _by_pixel(self, kernel: str, tensor: Tensor, **arguments: Any) -> Launch:
        return by_pixel(kernel, self._card, self._pixels(tensor), self._pitch(tensor), **arguments)

    def _channel_sums(self, tensor: Tensor, x: Array, sums: Array, squares: bool) -> Launch:
        pixels = self._pixels(tensor)
        return self._by_pixel(
            "channel_sums", tensor, x=x, sums=sums, SQUARES=squares, PIXELS=pixels
        )

    def _average_pool(self, node: Node[AvgPool], operands: Operands) -> Passes:
        shares = self._xp.asarray(node.op.shares(node.input.shape.extent), np.float32)
        return self._pointwise(node, operands, NormActivatePool(), shares.ravel())

    def _norm_activate_pool(self, node: Node[NormActivatePool], operands: Operands) -> Passes:
        return self._pointwise(node, operands, node.op, None)

    def _pointwise(
        self, node: Node, operands: Operands, op: NormActivatePool, shares: Array
    ) -> Passes:
        """With `shares`, the node's window averages."""
        plan, packed, norm, ((x,), y, (dx,), dy) = self._plan, self._packed, op.norm, operands
        window, function = node.window, op.activation
        dispatch(_FUNCTIONS, function)
        down, across = map(Slide.along, window, node.input.shape.extent, node.output.shape.extent)
        common = {
            "shares": shares,
            "FUNCTION": function,
            "DOWN": down,
            "ACROSS": across,
            "IMAGES": plan.batch,
            "winners": None,
            "table": None,
        }
        # Relu's output shows where its slope is 1, so its input need not be read again.
        needs_input = norm or function not in (None, Relu())
        picked = (
            self._new_buffer(node.output) if op.pool and needs_input and dy is not None else None
        )
        kept = picked if picked is not None else x if needs_input else y
        if op.pool and dx is not None:
            common["winners"] = self._new_buffer(
                node.output, np.int8 if window.taps < 128 else np.int32
            )
        forward, backward = [], []
        norms = dict.fromkeys(("norm", "statistics", "sums", "schedule", "cursor", "EPS"))
        d_norm, trained, statistics = None, node.parameters[:2], node.parameters[2:]
        if norm:
            norms["norm"], norms["EPS"] = packed.view(packed.values, *trained), norm.eps
            norms["statistics"] = packed.view(packed.values, *statistics)
        if norm and plan.training:
            sums = packed.view(packed.gradients, *statistics)
            d_norm = packed.view(packed.gradients, *trained)
            table = common["table"] = self._xp.zeros(4 * self._pitch(node.input), np.float32)
            norms |= {"sums": sums, "schedule": plan.training.schedule, "cursor": plan.cursor}
            forward.append(
                self._channel_sums(node.input, x, sums, squares=True)._replace(joins=True)
            )
            arrays = {"picked": kept, "dy": dy, "table": table, "d_norm": d_norm}
            constants = {"FUNCTION": function, "PIXELS": self._pixels(node.output)}
            backward.append(self._by_pixel("norm_gradients", node.output, **arrays, **constants))
        forward.append(
            self._by_pixel("activate", node.output, x=x, y=y, picked=picked, **norms, **common)
        )
        if dx is not None:
            arrays = {"x": x, "picked": kept, "dy": dy, "dx": dx, "d_norm": d_norm}
            arrays["d_bias"] = None if norm else self._d_bias(node.input)
            backward.append(self._by_pixel("activate_back", node.input, **arrays, **common))
        return forward, backward

    def _d_bias(self, tensor: Tensor) -> Array:
        """The gradient of the bias that was added to `tensor`, if its one reader can sum that."""
        for node in self._graph.nodes if self._graph.sole_reader(tensor) else ():
            if node.output is tensor and [it.role for it in node.parameters] == ["weight", "bias"]:
                return self._packed.view(self._packed.gradients, node.parameters[1])
        return None

    def _dropout(self, node: Node[Dropout], operands: Operands) -> Passes:
        assert self._plan.training
        (x,), y, (dx,), dy = operands
        drop = partial(
            elementwise,
            "drop",
            len(x),
            keys=self._plan.training.keys,
            cursor=self._plan.cursor,
            SALT=salt(node.number),
            THRESHOLD=node.op.threshold,
            SCALE=1 / (1 - node.op.p),
            PIXELS=node.input.shape.pixels,
            CHANNELS=node.input.shape.channels,
            PITCH=self._pitch(node.input),
        )
        return [drop(x=x, y=y)], [drop(x=dy, y=dx)]

    def _add(self, node: Node, operands: Operands) -> Passes:
        (x, other), y, *_ = operands
        return [elementwise("add", len(y), x=x, other=other, y=y)], []

    def _multiply(self, node: Node, operands: Operands) -> Passes:
        (x, gate), y, (dx, d_gate), dy = operands
        launch = partial(elementwise, PIXELS=len(x) // len(gate), PITCH=self._pitch(node.input))
        backward = [] if dx is None else [launch("multiply", len(x), x=dy, gate=gate, y=dx)]
        if d_gate is not None:
            backward.append(launch("gate_gradient", len(gate), x=x, dy=dy, d_gate=d_gate))
        return [launch("multiply", len(x), x=x, gate=gate, y=y)], backward

    def _concat(self, node: Node, operands: Operands) -> Passes:
        (xs, y, dxs, dy), pixels = operands, self._pixels(node.output)

        def copy(x: Array, read: int, y: Array, written: int, channels: int) -> Launch:
            width = pitch_of(written + channels) - written
            source = {"x": x, "X_FIRST": read, "X_PITCH": len(x) // pixels}
            target = {"y": y, "Y_FIRST": written, "Y_PITCH": len(y) // pixels, "WIDTH": width}
            return elementwise(
                "copy_channels", pixels * width, CHANNELS=channels, **source, **target
            )

        forward, backward, first = list[Launch](), list[Launch](), 0
        for tensor, x, dx in zip(node.inputs, xs, dxs, strict=True):
            forward.append(copy(x, 0, y, first, tensor.shape.channels))
            backward += [] if dx is None else [copy(dy, first, dx, 0, tensor.shape.channels)]
            first += tensor.shape.channels
        return forward, backward

    def _rearrange(self, node: Node, operands: Operands) -> Passes:
        """For an op that only moves values. Its reference, given their places, says where to."""
        (x,), y, (dx,), dy = operands
        shape, images = node.input.shape, self._plan.batch
        places = np.arange(len(x) // images).reshape(1, *shape.extent, -1)[..., : shape.channels]
        moved, _ = node.op.reference(Context(np), places)
        ahead = with_pitch(moved.reshape(node.output.shape.pixels, -1))
        back = np.full(len(x) // images, -1, np.int32)
        back[ahead[ahead >= 0]] = np.flatnonzero(ahead >= 0)

        def move(x: Array, places: np.ndarray, y: Array) -> Launch:
            rows = {"X_ROW": len(x) // images, "Y_ROW": len(places)}
            return elementwise("gather", len(y), x=x, places=self._xp.asarray(places), y=y, **rows)

        return [move(x, ahead, y)], [] if dx is None else [move(dy, back, dx)]

    def _resample(self, node: Node[Resample], operands: Operands) -> Passes:
        (x,), y, (dx,), dy = operands
        shapes, pitch = (node.input.shape, node.output.shape), self._pitch(node.input)
        ahead = node.op.mixtures(shapes[0])
        forward = [mix(self._xp, x, ahead, y, shapes[0].extent, pitch)]
        if dx is None:
            return forward, []
        back = list(map(transposed, ahead, shapes[0].extent))
        return forward, [mix(self._xp, dy, back, dx, shapes[1].extent, pitch)]

    def _tokens(self, node: Node, operands: Operands) -> Passes:
        packed, images, ((x,), y, (dx,), dy) = self._packed, self._plan.batch, operands
        table, count = packed.view(packed.values, *node.parameters), node.output.shape.pixels
        pitch, row = self._pitch(node.output), len(y) // images
        forward = [elementwise("tokens", len(y), x=x, table=table, y=y, ROW=row, PITCH=pitch)]
        if dy is None:
            return forward, []
        # Both tables' gradients are dy summed over the images; the class token's stops early.
        same, summed = [{0: 1.0}], [dict.fromkeys(range(images), 1.0)]
        tables = (packed.view(packed.gradients, it) for it in node.parameters)
        backward = [mix(self._xp, dy, (same, summed), it, (1, images), row) for it in tables]
        if dx is not None:
            patches = [{token: 1.0} for token in range(1, count)]
            backward.append(mix(self._xp, dy, (same, patches), dx, (1, count), pitch))
        return forward, backward

    def _attention(self, node: Node[DotProductAttention], operands: Operands) -> Passes:
        (x,), y, (dx,), dy = operands
        count = self._pixels(node.output) * node.op.heads
        log_sums = None if dy is None else self._xp.zeros(count, np.float32)
        launch = partial(by_head, node=node, images=self._plan.batch, x=x, y=y, log_sums=log_sums)
        forward = [launch("attend")]
        if self._pitch(node.output) > node.output.shape.channels:
            # No head writes the spare channels, where an earlier tensor may have left a NaN.
            forward.insert(0, elementwise("clear", len(y), y=y))
        return forward, [launch("attend_back", dy=dy, dx=dx, PART=part) for part in range(3)]

    def _layer_norm(self, node: Node, operands: Operands) -> Passes:
        packed, ((x,), y, (dx,), dy) = self._packed, operands
        pixels, pitch = self._pixels(node.input), self._pitch(node.input)
        lanes = min(power_of_two(pitch), 128)
        tiles = PixelTiles(pixels, node.input.shape.channels, pitch, 2048 // lanes, lanes)
        common = {"x": x, "norm": packed.view(packed.values, *node.parameters), "MAP": tiles}
        common["EPS"] = node.op.eps if isinstance(node.op, LayerNorm) else None
        grid = (count_of(pixels, tiles.rows),)
        forward = [Launch("layer_norm", grid, common | {"y": y})]
        if dy is None:
            return forward, []
        arrays = {"dy": dy, "dx": dx, "d_norm": packed.view(packed.gradients, *node.parameters)}
        return forward, [Launch("layer_norm_back", grid, common | arrays)]

    def _load(self) -> Launch:
        plan, feed, tensor = self._plan, self._plan.feed, self._graph.input
        return elementwise(
            "load_images",
            self._size(tensor),
            source=feed.images,
            order=feed.order,
            warps=feed.warps,
            gain=feed.gain,
            offset=feed.offset,
            cursor=plan.cursor,
            y=self._buffer(tensor),
            IMAGES=plan.batch,
            HEIGHT=tensor.shape.height,
            WIDTH=tensor.shape.width,
            CHANNELS=tensor.shape.channels,
            PITCH=self._pitch(tensor),
        )

    def _record(self) -> Launch:
        plan, tensor = self._plan, self._graph.output
        arrays = {"x": self._buffer(tensor), "maps": plan.logits, "cursor": plan.cursor}
        layout = {"CHANNELS": tensor.shape.channels, "PITCH": self._pitch(tensor)}
        return elementwise("record", plan.batch * tensor.shape.size, **arrays, **layout)

    def _cross_entropy(self, training: TrainBuffers, dy: Array) -> Launch:
        assert isinstance(training.loss, CrossEntropy)
        plan, tensor = self._plan, self._graph.output
        lanes = power_of_two(self._pitch(tensor))
        rows = max(256 // lanes, 1)
        arguments = {
            "x": self._buffer(tensor),
            "dx": dy,
            "labels": training.targets,
            "order": plan.feed.order,
            "losses": training.losses,
            "hits": training.hits,
            "cursor": plan.cursor,
            "SMOOTHING": float(training.loss.smoothing),
            "IMAGES": plan.batch,
            "CLASSES": tensor.shape.channels,
            "PITCH": self._pitch(tensor),
            "ROWS": rows,
            "LANES": lanes,
        }
        return Launch("cross_entropy", (count_of(plan.batch, rows),), arguments, joins=True)
