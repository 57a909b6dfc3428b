"""Batch norm, activations and max pooling as passes of kernel calls."""

from typing import Any

import numpy as np

from cnn_cli.backends.cpu import layout
from cnn_cli.backends.cpu.calls import (
    RESUME,
    Barrier,
    Call,
    EachImage,
    EachThread,
    Pass,
    Private,
    Slot,
    call,
    scratch,
)
from cnn_cli.backends.cpu.layout import NORM_ROWS, SCALE, pitch_of, share
from cnn_cli.backends.cpu.pooling import PoolCalls
from cnn_cli.backends.lowering import Operands, dispatch
from cnn_cli.backends.plan import Plan
from cnn_cli.graph.graph import Node
from cnn_cli.graph.ops import activations
from cnn_cli.graph.passes.fusion import NormActivatePool

_FUNCTIONS = {
    type(None): layout.IDENTITY,
    activations.Relu: layout.RELU,
    activations.Relu6: layout.RELU6,
    activations.LeakyRelu: layout.LEAKY_RELU,
    activations.HardSigmoid: layout.HARD_SIGMOID,
    activations.HardSwish: layout.HARD_SWISH,
    activations.Gelu: layout.GELU,
    activations.Silu: layout.SILU,
    activations.Sigmoid: layout.SIGMOID,
    activations.Tanh: layout.TANH,
}


class Pointwise:
    """A NormActivatePool. Its pool runs first, picking the values that would win after the norm."""

    def __init__(
        self, node: Node[NormActivatePool], plan: Plan, threads: int, operands: Operands
    ) -> None:
        self.node, self.plan, self.threads, op = node, plan, threads, node.op
        (self.x,), self.y, (self.dx,), self.dy = operands
        self.norm, self.function = op.norm, dispatch(_FUNCTIONS, op.activation)
        self.pitch = pitch_of(node.input.shape.channels)
        self.table = Private(threads, NORM_ROWS * self.pitch)
        if not op.norm:
            self.table.all.reshape(threads, -1)[:, SCALE * self.pitch :][:, : self.pitch] = 1
        self.x_sums, self.dz_sums = (Private(threads, 3 * self.pitch) for _ in range(2))
        self.pooling = PoolCalls(node) if op.pool else None
        self.only_pools = not (op.norm or op.activation)
        self.picked = self.x if not op.pool else self.y if self.only_pools else Slot(self.y.floats)
        # Relu's output shows where its slope is 1, so its input need not be kept.
        self.kept = self.y if self.function == layout.RELU and not op.norm else self.picked

    def prepare(self, thread: int) -> list[Call]:
        if self.plan.training:
            return [call("zero", target=self.dz_sums, floats=2 * self.pitch)]
        return self._fill_table(thread) if self.norm else []

    def forward(self) -> list[Pass]:
        if not (self.norm and self.plan.training):
            return [EachImage(self._apply)]
        fill = EachThread(self._fill_table)
        return [EachImage(self._measure), Barrier(), fill, EachImage(self._apply)]

    def backward(self) -> list[Pass]:
        if not self.norm:
            return [EachImage(self._through_plain)] if self.dx else []
        dz = Slot(self.y.floats)
        return [
            EachImage(lambda images: [self._slope(dz, images)]),
            Barrier(),
            EachThread(self._finish_table),
            *([EachImage(lambda images: self._through_norm(dz, images))] if self.dx else []),
        ]

    def again(self, y: Slot) -> EachImage:
        """Recompute the output from the input, which the backward pass is about to read."""
        return EachImage(lambda images: [self._write(y, images)])

    def _measure(self, images: int) -> list[Call]:
        sums = call(
            "channel_sums",
            x=self.x,
            sums=self.x_sums,
            centred=True,
            resume=RESUME,
            pixels=images * self.node.input.shape.pixels,
            pitch=self.pitch,
        )
        return [sums]

    def _fill_table(self, thread: int) -> list[Call]:
        assert self.norm
        plan = self.plan
        gain, bias, mean, variance = map(plan.store.view, self.node.parameters)
        images = [len(share(plan.batch, self.threads, other)) for other in range(self.threads)]
        fill = call(
            "prepare_norm",
            sums=self.x_sums.all,
            sums_step=self.x_sums.step,
            counts=np.array(images, np.int32) * self.node.input.shape.pixels,
            threads=self.threads if plan.training else 0,
            gain=gain,
            bias=bias,
            running_mean=mean,
            running_variance=variance,
            eps=float(self.norm.eps),
            record=plan.training is not None and thread == 0,
            schedule=plan.training.schedule if plan.training else None,
            cursor=plan.cursor,
            norm=self.table,
            channels=self.node.input.shape.channels,
            pitch=self.pitch,
        )
        return [fill]

    def _finish_table(self, thread: int) -> list[Call]:
        assert self.plan.training
        view, gradients = self.plan.store.view, self.plan.training.gradients
        gain, bias, *_ = self.node.parameters
        finish = call(
            "prepare_norm_back",
            sums=self.dz_sums.all,
            sums_step=self.dz_sums.step,
            threads=self.threads,
            count=self.plan.batch * self.node.input.shape.pixels,
            record=thread == 0,
            d_gain=view(gain, gradients),
            d_bias=view(bias, gradients),
            norm=self.table,
            channels=self.node.input.shape.channels,
            pitch=self.pitch,
        )
        return [finish]

    def _elements(self, images: int) -> dict[str, Any]:
        return {
            "norm": self.table,
            "function": self.function,
            "leak": float(getattr(self.node.op.activation, "slope", 0)),
            "pixels": images * self.node.output.shape.pixels,
            "pitch": self.pitch,
        }

    def _apply(self, images: int) -> list[Call]:
        calls = (
            self.pooling.maximum(self.x, self.table, self.picked, images) if self.pooling else []
        )
        if not self.only_pools:
            calls.append(self._write(self.y, images))
        return calls

    def _write(self, y: Slot, images: int) -> Call:
        return call("activate", x=self.picked, y=y, **self._elements(images))

    def _slope(self, dz: Any, images: int) -> Call:
        arguments = self._elements(images)
        return call("activate_back", x=self.kept, dy=self.dy, dz=dz, sums=self.dz_sums, **arguments)

    def _through_plain(self, images: int) -> list[Call]:
        if not self.pooling:
            return [self._slope(self.dx, images)]
        if self.only_pools:
            return self.pooling.back(self.dy, self.dx, images)
        (dz,) = scratch(images * self.y.floats)
        return [self._slope(dz, images), *self.pooling.back(dz, self.dx, images)]

    def _through_norm(self, dz: Slot, images: int) -> list[Call]:
        calls = self.pooling.back(dz, self.dx, images) if self.pooling else []
        spread = call(
            "norm_back",
            x=self.x,
            dz=self.dx if self.pooling else dz,
            norm=self.table,
            dx=self.dx,
            pixels=images * self.node.input.shape.pixels,
            pitch=self.pitch,
        )
        return [*calls, spread]
