"""A plan as kernel launches."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cnn_cli.backends import dropout
from cnn_cli.backends.cuda.launch import (
    Card,
    Launch,
    Slide,
    by_pixel,
    count_of,
    elementwise,
    pitch_of,
    power_of_two,
)
from cnn_cli.backends.cuda.parameters import Packed
from cnn_cli.backends.cuda.products import ConvLaunches
from cnn_cli.backends.devices import Array
from cnn_cli.backends.fusion import fuse, share_buffers
from cnn_cli.backends.plan import Plan
from cnn_cli.backends.reference import average_shares
from cnn_cli.errors import CnnError
from cnn_cli.geometry import Window, format_shape
from cnn_cli.nn import ops
from cnn_cli.nn.ops import Tensor

Passes = tuple[list[Launch], list[Launch]]
"""An op's launches, forward and backward."""

UPDATE_LAUNCHES = 2

_MOST_VALUES = 2**31 - 2**20
"""Kernels index a tensor with 32 bits."""


class Lowering:
    """`step` takes a step; `before` and `after` go around any number of steps."""

    def __init__(self, plan: Plan, xp: Any, dtype: Any, card: Card) -> None:
        self._plan, self._xp, self._dtype, self._card = plan, xp, dtype, card
        network, training = plan.network, plan.training
        self._ops = fuse(network.ops, training=training is not None)
        # A product gathers single values when it has to, so the input needs no padding for one.
        self._compact = {network.input} if isinstance(self._ops[0], ops.Convolve) else set()
        self._values, self._gradients = share_buffers(plan, self._ops, self._buffer)
        pitches = {op.x: self._pitch(op.x) for op in self._ops}
        self._packed = Packed(plan, self._ops, pitches, xp, dtype)

        forward, backward = [self._load()], list[Launch]()
        for op in self._ops:
            ahead, back = self._lower(op)
            forward += ahead
            backward[:0] = back
        self.step = [*forward, self._score(), *backward]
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
        return tensor.shape.channels if tensor in self._compact else pitch_of(tensor.shape.channels)

    def _pixels(self, tensor: Tensor) -> int:
        return self._plan.batch * tensor.shape.pixels

    def _buffer(self, tensor: Tensor, is_gradient: bool = False, dtype: Any = None) -> Array:
        size = self._pixels(tensor) * self._pitch(tensor)
        if size > _MOST_VALUES:
            raise CnnError(
                f"{self._plan.batch} maps of {format_shape(tensor.shape)} are too many values for the GPU",
                "Use a smaller --batch-size.",
            )
        # Rounded logits would put steps in the probabilities.
        exact = tensor is self._plan.network.output and not is_gradient
        return self._xp.zeros(size, dtype or (np.float32 if exact else self._dtype))

    def _lower(self, op: ops.Op) -> Passes:
        values, gradients = self._values, self._gradients
        x, y, dx, dy = values[op.x], values[op.y], gradients.get(op.x), gradients.get(op.y)
        back = dx is not None
        match op:
            case ops.Convolve():
                return self._convolve(op)
            case ops.Activate():
                return self._activate(op, None)
            case ops.Pool():
                shares = self._xp.asarray(average_shares(op).astype(np.float32).ravel())
                return self._activate(ops.Activate(op.x, op.y, pool=op.window), shares)
            case ops.Drop() if self._plan.training:
                return [self._drop(op, x, y)], [self._drop(op, dy, dx)] if back else []
            case ops.Flatten():
                return self._flatten(op)
            case ops.Add():
                return [elementwise("add", len(y), x=x, other=values[op.other], y=y)], []
            case ops.Fork() if back:
                return [], [elementwise("add", len(x), x=dy, other=gradients[op.other], y=dx)]
        return [], []

    def _convolve(self, op: ops.Convolve) -> Passes:
        packed, x, dy = self._packed, self._values[op.x], self._gradients.get(op.y)
        products = ConvLaunches(op, self._pitch(op.x), self._plan.batch, self._card)
        weights = packed.view(packed.rounded, op.weight)
        bias = packed.view(packed.values, op.bias) if op.bias else None
        forward = [products.forward(x, weights, bias, self._values[op.y])]
        if dy is None:
            return forward, []
        backward = [products.weight_gradient(x, dy, packed.view(packed.gradients, op.weight))]
        summed = any(isinstance(it, ops.Activate | ops.Pool) and it.x is op.y for it in self._ops)
        if op.bias and not summed:
            sums = self._channel_sums(
                op.y, dy, packed.view(packed.gradients, op.bias), squares=False
            )
            backward.append(sums._replace(aside=True))
        if op.x in self._gradients:
            backward.append(products.input_gradient(dy, weights, self._gradients[op.x]))
        return forward, backward

    def _by_pixel(self, kernel: str, tensor: Tensor, **arguments: Any) -> Launch:
        return by_pixel(kernel, self._card, self._pixels(tensor), self._pitch(tensor), **arguments)

    def _channel_sums(self, tensor: Tensor, x: Array, sums: Array, squares: bool) -> Launch:
        pixels = self._pixels(tensor)
        return self._by_pixel(
            "channel_sums", tensor, x=x, sums=sums, SQUARES=squares, PIXELS=pixels
        )

    def _activate(self, op: ops.Activate, shares: Array) -> Passes:
        plan, packed, norm = self._plan, self._packed, op.norm
        x, y, dx, dy = (
            self._values[op.x],
            self._values[op.y],
            *map(self._gradients.get, (op.x, op.y)),
        )
        window = op.pool or Window.over(op.x.shape.extent, 1)
        down, across = map(Slide.along, window, op.x.shape.extent, op.y.shape.extent)
        common = {
            "shares": shares,
            "FUNCTION": op.function,
            "DOWN": down,
            "ACROSS": across,
            "IMAGES": plan.batch,
            "winners": None,
            "table": None,
        }
        # Relu's output shows where its slope is 1, so its input need not be read again.
        needs_input = norm or op.function not in (None, "relu")
        picked = self._buffer(op.y) if op.pool and needs_input and dy is not None else None
        kept = picked if picked is not None else x if needs_input else y
        if op.pool and shares is None and dx is not None:
            common["winners"] = self._buffer(op.y, dtype=np.int8 if window.taps < 128 else np.int32)
        forward, backward = [], []
        norms = dict.fromkeys(("norm", "statistics", "sums", "schedule", "cursor", "EPS"))
        d_norm = None
        if norm:
            norms["norm"], norms["EPS"] = packed.view(packed.values, norm.gain, norm.bias), norm.eps
            norms["statistics"] = packed.view(packed.values, norm.mean, norm.variance)
        if norm and plan.training:
            sums = packed.view(packed.gradients, norm.mean, norm.variance)
            d_norm = packed.view(packed.gradients, norm.gain, norm.bias)
            table = common["table"] = self._xp.zeros(4 * self._pitch(op.x), np.float32)
            norms |= {"sums": sums, "schedule": plan.training.schedule, "cursor": plan.cursor}
            forward.append(self._channel_sums(op.x, x, sums, squares=True)._replace(joins=True))
            arrays = {"picked": kept, "dy": dy, "table": table, "d_norm": d_norm}
            constants = {"FUNCTION": op.function, "PIXELS": self._pixels(op.y)}
            backward.append(self._by_pixel("norm_gradients", op.y, **arrays, **constants))
        forward.append(self._by_pixel("activate", op.y, x=x, y=y, picked=picked, **norms, **common))
        if dx is not None:
            arrays = {"x": x, "picked": kept, "dy": dy, "dx": dx, "d_norm": d_norm}
            backward.append(
                self._by_pixel("activate_back", op.x, d_bias=self._d_bias(op), **arrays, **common)
            )
        return forward, backward

    def _d_bias(self, op: ops.Activate) -> Array:
        """The gradient of the bias just before `op`, which is summed as dx is written."""
        for it in self._ops:
            if isinstance(it, ops.Convolve) and it.y is op.x and it.bias and not op.norm:
                return self._packed.view(self._packed.gradients, it.bias)
        return None

    def _drop(self, op: ops.Drop, x: Array, y: Array) -> Launch:
        assert self._plan.training
        return elementwise(
            "drop",
            len(x),
            x=x,
            y=y,
            keys=self._plan.training.keys,
            cursor=self._plan.cursor,
            SALT=dropout.salt(op),
            THRESHOLD=dropout.threshold(op),
            SCALE=1 / (1 - op.rate),
            PIXELS=op.x.shape.pixels,
            CHANNELS=op.x.shape.channels,
            PITCH=self._pitch(op.x),
        )

    def _flatten(self, op: ops.Flatten) -> Passes:
        pixels, pitch = op.x.shape.pixels, self._pitch(op.x)
        on_map = (np.arange(op.x.shape.channels)[:, None] + np.arange(pixels) * pitch).ravel()
        ahead, back = (
            np.full(self._pitch(op.y), -1, np.int32),
            np.full(pixels * pitch, -1, np.int32),
        )
        ahead[: len(on_map)], back[on_map] = on_map, np.arange(len(on_map))

        def move(x: Array, places: np.ndarray, y: Array) -> list[Launch]:
            rows = {"X_ROW": len(x) // self._plan.batch, "Y_ROW": len(places)}
            return [
                elementwise("gather", len(y), x=x, places=self._xp.asarray(places), y=y, **rows)
            ]

        dx, dy = map(self._gradients.get, (op.x, op.y))
        return move(self._values[op.x], ahead, self._values[op.y]), [] if dx is None else move(
            dy, back, dx
        )

    def _load(self) -> Launch:
        plan, feed, tensor = self._plan, self._plan.feed, self._plan.network.input
        return elementwise(
            "load_images",
            len(self._values[tensor]),
            source=feed.images,
            order=feed.order,
            warps=feed.warps,
            gain=feed.gain,
            offset=feed.offset,
            cursor=plan.cursor,
            y=self._values[tensor],
            IMAGES=plan.batch,
            HEIGHT=tensor.shape.height,
            WIDTH=tensor.shape.width,
            CHANNELS=tensor.shape.channels,
            PITCH=self._pitch(tensor),
        )

    def _score(self) -> Launch:
        plan, training, tensor = self._plan, self._plan.training, self._plan.network.output
        if tensor.shape.pixels > 1:
            arrays = {"x": self._values[tensor], "maps": plan.logits, "cursor": plan.cursor}
            layout = {"CHANNELS": tensor.shape.channels, "PITCH": self._pitch(tensor)}
            return elementwise("record", plan.batch * tensor.shape.size, **arrays, **layout)
        lanes = power_of_two(self._pitch(tensor))
        rows = max(256 // lanes, 1)
        arguments = {
            "x": self._values[tensor],
            "logits": plan.logits,
            "dx": self._gradients.get(tensor),
            "order": plan.feed.order,
            "cursor": plan.cursor,
            **{name: getattr(training, name, None) for name in ("labels", "losses", "hits")},
            "SMOOTHING": training and float(training.smoothing),
            "IMAGES": plan.batch,
            "CLASSES": tensor.shape.channels,
            "PITCH": self._pitch(tensor),
            "ROWS": rows,
            "LANES": lanes,
        }
        return Launch("score", (count_of(plan.batch, rows),), arguments, joins=True)
