"""Every primitive, written once for NumPy and CuPy: what the tuned back ends are tested against.

Arrays are NxHxWxC. Each primitive returns its output, and a function from the output's gradient
to the input's, which also stores the gradients of the primitive's parameters.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cnn_cli.backends import dropout
from cnn_cli.backends import plan as columns
from cnn_cli.backends.activations import activation
from cnn_cli.backends.devices import Array
from cnn_cli.backends.plan import ADAM_EPS, Plan, TrainBuffers
from cnn_cli.geometry import Pair, Window
from cnn_cli.nn import ops

Differentiated = tuple[Array, Callable[[Array], Array]]
Backwards = dict[ops.Tensor, Callable[[Array], Array]]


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

    def run(self, steps: int) -> None:
        first = int(self.plan.cursor[0])
        # A diverging loss is reported by the training loop, not as a stream of warnings.
        with np.errstate(all="ignore"):
            for self.step in range(first, first + steps):
                self._take_step()
        self.plan.cursor[...] = first + steps

    def _take_step(self) -> None:
        plan = self.plan
        samples = slice(self.step * plan.batch, (self.step + 1) * plan.batch)
        backwards: Backwards = {}
        output = self._forward(self._load(samples), backwards if plan.training else None)
        logits = output.reshape(plan.batch, -1)
        if not plan.training:
            plan.logits[samples] = logits
            return
        gradient = self._loss(plan.training, logits, samples)
        self._backward(gradient.reshape(output.shape), backwards, plan.network.input)
        if plan.training.combine:
            plan.training.combine(plan.training.gradients)
        self._update(plan.training)

    def _forward(
        self,
        images: Array,
        backwards: Backwards | None,
        watch: Callable[[ops.Tensor, Array], None] = lambda *_: None,
    ) -> Array:
        """The network's output. `backwards`, if given, is filled with what `_backward` needs."""
        network = self.plan.network
        values = {network.input: images}
        for op in network.ops:
            x = values.pop(op.x)
            if isinstance(op, ops.Fork):
                values[op.y] = values[op.other] = x
            elif isinstance(op, ops.Add):
                values[op.y] = x + values.pop(op.other)
            else:
                values[op.y], backward = self._apply(op, x)
                if backwards is not None:
                    backwards[op.y] = backward
            watch(op.y, values[op.y])
        return values[network.output]

    def _backward(self, gradient: Array, backwards: Backwards, until: ops.Tensor) -> Array:
        """The gradient of `until`, from that of the network's output."""
        gradients = {self.plan.network.output: gradient}
        for op in reversed(self.plan.network.ops):
            if until in gradients:
                break
            dy = gradients.pop(op.y)
            if isinstance(op, ops.Fork):
                gradients[op.x] = dy + gradients.pop(op.other)
            elif isinstance(op, ops.Add):
                gradients[op.x] = gradients[op.other] = dy
            else:
                gradients[op.x] = backwards.pop(op.y)(dy)
        return gradients[until]

    def _apply(self, op: ops.Op, x: Array) -> Differentiated:
        match op:
            case ops.Convolve():
                return self._convolve(op, x)
            case ops.Activate(norm=ops.Norm() as norm, function=None, pool=None):
                return self._normalize(norm, x)
            case ops.Activate(norm=None, function=str(function), pool=None):
                y, slope = activation(self.xp, function, x)
                return y, lambda dy: dy * slope()
            case ops.Pool(mode="max"):
                return self._max_pool(op, x)
            case ops.Pool():
                return self._average_pool(op, x)
            case ops.Drop():
                return self._drop(op, x)
            case ops.Flatten():
                first = x.transpose(0, 3, 1, 2)
                flat = first.reshape(len(x), 1, 1, -1)
                return flat, lambda dy: dy.reshape(first.shape).transpose(0, 2, 3, 1)
        raise TypeError(f"the reference takes ops before fusion, not {op}")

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

    def _convolve(self, op: ops.Convolve, x: Array) -> Differentiated:
        xp, groups, extent = self.xp, op.groups, op.y.shape.extent
        padded = self._pad(x, op.window, extent, 0)
        (down, across), (gap_down, gap_across) = op.window.stride, op.window.dilation
        image, row, column, channel = padded.strides
        # im2col: a row for each output pixel, in the weights' order of channel, row, column.
        shape = (len(x), *extent, x.shape[3], *op.window.size)
        strides = (image, row * down, column * across, channel, row * gap_down, column * gap_across)
        windows = xp.lib.stride_tricks.as_strided(padded, shape, strides)
        patches = windows.reshape(len(x) * op.y.shape.pixels, groups, -1).transpose(1, 0, 2)
        weight = self.plan.store.view(op.weight).reshape(groups, -1, patches.shape[2])
        y = (patches @ weight.transpose(0, 2, 1)).transpose(1, 0, 2).reshape(len(x), *op.y.shape)
        if op.bias:
            y += self.plan.store.view(op.bias)

        def backward(dy: Array) -> Array:
            grouped = dy.reshape(patches.shape[1], groups, -1).transpose(1, 0, 2)
            self._set_gradient(op.weight, grouped.transpose(0, 2, 1) @ patches)
            if op.bias:
                self._set_gradient(op.bias, dy.sum(axis=(0, 1, 2)))
            spread = (grouped @ weight).transpose(1, 0, 2).reshape(*shape[:4], -1)
            return self._gather(op, padded, lambda tap: spread[..., tap])

        return y, backward

    def _max_pool(self, op: ops.Pool, x: Array) -> Differentiated:
        padded = self._pad(x, op.window, op.y.shape.extent, -math.inf)
        taps = self.xp.stack([padded[tap] for tap in _taps(op.window, op.y.shape.extent)])

        def backward(dy: Array) -> Array:
            winner = taps.argmax(axis=0)
            return self._gather(op, padded, lambda tap: dy * (winner == tap))

        return taps.max(axis=0), backward

    def _average_pool(self, op: ops.Pool, x: Array) -> Differentiated:
        padded = self._pad(x, op.window, op.y.shape.extent, 0)
        shares = self.xp.asarray(average_shares(op)[..., None], dtype=self.dtype)
        y = sum(padded[tap] for tap in _taps(op.window, op.y.shape.extent)) * shares
        return y, lambda dy: self._gather(op, padded, lambda _: dy * shares)

    def _pad(self, x: Array, window: Window, outputs: Pair, value: float) -> Array:
        """`x` with its padding, and any more that a window rounded up by `ceil` reaches."""
        margins = [
            (axis.before, max(axis.reach(count) - axis.before - length, 0))
            for axis, count, length in zip(window, outputs, x.shape[1:3], strict=True)
        ]
        return self.xp.pad(x, [(0, 0), *margins, (0, 0)], constant_values=value)

    def _gather(
        self, op: ops.Convolve | ops.Pool, padded: Array, part: Callable[[int], Array]
    ) -> Array:
        """The input's gradient, from the `part` that reaches it through each tap."""
        total = self.xp.zeros_like(padded)
        for index, tap in enumerate(_taps(op.window, op.y.shape.extent)):
            total[tap] += part(index)
        top, _, left, _ = op.window.padding
        return total[:, top : top + op.x.shape.height, left : left + op.x.shape.width]

    def _normalize(self, norm: ops.Norm, x: Array) -> Differentiated:
        view, axes = self.plan.store.view, (0, 1, 2)
        gain, mean, variance = view(norm.gain), view(norm.mean), view(norm.variance)
        count = x.size // x.shape[3]
        if training := self.plan.training:
            running_mean, running_variance = mean, variance
            mean, variance = x.mean(axis=axes), x.var(axis=axes)
            momentum = training.schedule[self.step, columns.NORM_MOMENTUM]
            running_mean += momentum * (mean - running_mean)
            running_variance += momentum * (variance * count / max(count - 1, 1) - running_variance)
        inverse = 1 / self.xp.sqrt(variance + norm.eps)
        standard = (x - mean) * inverse

        def backward(dy: Array) -> Array:
            d_gain, d_bias = (dy * standard).sum(axis=axes), dy.sum(axis=axes)
            self._set_gradient(norm.gain, d_gain)
            self._set_gradient(norm.bias, d_bias)
            return gain * inverse * (dy - (d_bias + standard * d_gain) / count)

        return standard * gain + view(norm.bias), backward

    def _drop(self, op: ops.Drop, x: Array) -> Differentiated:
        if not self.plan.training:
            return x, lambda dy: dy
        count, height, width, channels = x.shape
        places = self.xp.arange(x.size, dtype=np.uint32).reshape(count, channels, height, width)
        key = self.plan.training.keys[self.step] ^ dropout.salt(op)
        kept = dropout.draw(places, key).transpose(0, 2, 3, 1) >= dropout.threshold(op)
        mask = kept.astype(self.dtype) / (1 - op.rate)
        return x * mask, lambda dy: dy * mask

    def _loss(self, training: TrainBuffers, logits: Array, samples: slice) -> Array:
        """Record each sample's cross-entropy, and return the gradient of their mean."""
        xp, classes = self.xp, logits.shape[1]
        labels = training.labels[self.plan.feed.order[samples]]
        right = (labels[:, None] == xp.arange(classes)).astype(self.dtype)
        targets = right * (1 - training.smoothing) + training.smoothing / classes
        logs = log_softmax(xp, logits)
        training.losses[samples] = -(targets * logs).sum(axis=1)
        training.hits[samples] = (logits.argmax(axis=1) == labels).astype(self.dtype)
        return (xp.exp(logs) - targets) / len(logits)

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

    def _set_gradient(self, parameter: ops.Parameter, gradient: Array) -> None:
        assert self.plan.training
        self.plan.store.view(parameter, self.plan.training.gradients)[...] = gradient.reshape(-1)


def log_softmax(xp: Any, logits: Array) -> Array:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=1, keepdims=True))


def average_shares(op: ops.Pool) -> np.ndarray:
    """For each output pixel of an average pool, 1 / how many values it counts."""
    counts = []
    for axis, outputs, length in zip(op.window, op.y.shape.extent, op.x.shape.extent, strict=True):
        starts = np.arange(outputs) * axis.stride - axis.before
        low, high = (-axis.before, length + axis.after) if op.count_padding else (0, length)
        counts.append(np.minimum(starts + axis.size, high) - np.maximum(starts, low))
    return 1 / np.outer(*counts)


def _taps(window: Window, outputs: Pair) -> Iterator[tuple[slice, ...]]:
    """For each tap, the slice of the padded input that it meets."""
    rows, across = (
        [
            slice(start, start + (count - 1) * axis.stride + 1, axis.stride)
            for start in range(0, axis.span, axis.dilation)
        ]
        for axis, count in zip(window, outputs, strict=True)
    )
    return ((slice(None), row, column) for row in rows for column in across)
