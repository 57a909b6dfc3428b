"""Steps joined into as few of our layers as will do the same."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.graph.ops import Op, normalization
from cnn_cli.graph.ops.activations import Relu, Relu6
from cnn_cli.graph.ops.attention import Attention
from cnn_cli.graph.ops.linear import Conv, Dense
from cnn_cli.graph.ops.normalization import BatchNorm, LayerNorm
from cnn_cli.graph.ops.pooling import AvgPool, Pool
from cnn_cli.graph.ops.resampling import Select
from cnn_cli.models.onnx.file import UnsupportedError
from cnn_cli.models.onnx.steps import Margin, Scale, Step, is_pointwise, output_of, with_bias

_ONLY = {
    "Erf": "as part of a GELU",
    "Positions": "with one value a channel, or beside a class token",
    "Scores": "with stored weights, or as part of self-attention",
    "Softmax": "over classes at the end, or as part of self-attention",
    "LogSoftmax": "over classes at the end",
}


def in_order(end: Step) -> list[Step]:
    """All that leads to `end`, each step after its inputs, and a first input before a second."""
    done: dict[Step, None] = {}
    waiting = [end]
    while waiting:
        if missing := [x for x in waiting[-1].inputs if x not in done]:
            waiting += reversed(missing)
        else:
            done[waiting.pop()] = None
    return list(done)


def without(end: Step, is_unwanted: Callable[[Step], bool]) -> Step:
    """A copy of `end` and all before it, in which each unwanted step is replaced by its input."""
    copies: dict[Step, Step] = {}
    for step in in_order(end):
        inputs = tuple(copies[x] for x in step.inputs)
        copies[step] = inputs[0] if inputs and is_unwanted(step) else replace(step, inputs=inputs)
    return copies[end]


def _joined(end: Step, join: Callable[[Step, Step], Step | None]) -> Step:
    """A copy in which `join` may make one step of a step and its only reader."""
    steps, copies = in_order(end), dict[Step, Step]()
    readers = Counter(x for step in steps for x in step.inputs)
    for step in steps:
        copy = replace(step, inputs=tuple(copies[x] for x in step.inputs))
        is_chain = [readers[x] for x in step.inputs] == [1]
        copies[step] = (is_chain and join(copy.inputs[0], copy)) or copy
    return copies[end]


def merge_scales(end: Step) -> Step:
    """With each run of scales as one, and without the steps that change nothing."""

    def join(step: Step, following: Step) -> Step | None:
        if isinstance(step.action, Scale) and isinstance(following.action, Scale):
            return replace(following, inputs=step.inputs, action=step.action.then(following.action))
        return None

    def is_identity(step: Step) -> bool:
        scale = step.action
        return isinstance(scale, Scale) and (scale.gain == 1).all() and not scale.offset.any()

    return without(_joined(without(end, lambda step: step.action is None), join), is_identity)


def absorb(end: Step) -> Step:
    """With scales, padding and the like taken into the layers beside them, where possible."""
    end = _joined(end, lambda *pair: _scaled(*pair) or _padded(*pair) or _reordered(*pair))
    return _joined(end, _projected)


def _scaled(step: Step, following: Step) -> Step | None:
    """A layer with the scale that follows it taken into its weights."""
    layer, scale = step.action, following.action
    if not isinstance(scale, Scale) or not isinstance(layer, Conv | Dense | BatchNorm | LayerNorm):
        return None
    weight, bias, *rest = with_bias(step)
    biased = replace(layer, bias=True) if isinstance(layer, Conv) else layer
    return replace(step, action=biased, arrays=(*scale.applied_to(weight, bias), *rest))


def _reordered(step: Step, following: Step) -> Step | None:
    """A dense layer that reads values in another order, as after Keras's Flatten."""
    if not isinstance(step.action, Select) or not isinstance(following.action, Dense):
        return None
    order = np.argsort(channels := np.array(step.action.channels))
    if not np.array_equal(channels[order], np.arange(step.inputs[0].size.size)):
        return None
    weight, bias = following.arrays
    return replace(following, inputs=step.inputs, arrays=(weight[:, order], bias))


def _projected(step: Step, following: Step) -> Step | None:
    """Attention with the linear layer after it, which is part of ours."""
    lacks_one = isinstance(step.action, Attention) and len(step.arrays) == 2
    if lacks_one and is_pointwise(following.action) and following.shape == step.shape:
        return replace(step, arrays=(*step.arrays, *with_bias(following)))
    return None


def _padded(step: Step, following: Step) -> Step | None:
    """A convolution or a pool with the Pad before it as its own padding, where that is the same."""
    margin, layer = step.action, following.action
    if not isinstance(margin, Margin) or not isinstance(layer, Conv | Pool):
        return None
    assert isinstance(layer.pad, tuple)
    total = tuple(map(sum, zip(margin.sides, layer.pad, strict=True)))
    wider: Op
    if isinstance(layer, Conv):
        wider, same = replace(layer, pad=total), margin.value == 0
    elif not isinstance(layer, AvgPool):
        never_negative = step.inputs[0].action in (Relu(), Relu6())
        wider = replace(layer, pad=total)
        same = margin.value == -np.inf or (margin.value == 0 and never_negative)
    elif layer.count_pad or not any(layer.pad):
        wider, same = replace(layer, pad=total, count_pad=True), margin.value == 0
    else:
        # Uncounted padding at the far sides is how exporters write rounding up.
        wider = replace(layer, pad=margin.sides, ceil=True, count_pad=True)
        same = margin.value == 0 and not any(layer.pad[::2])
    try:
        same = same and output_of(wider, step.inputs).shape == following.size
    except CnnError:
        return None
    return replace(following, inputs=step.inputs, action=wider) if same else None


def as_op(step: Step) -> tuple[Op, tuple[np.ndarray, ...]]:
    """The op that does what `step` does, and its parameters' values."""
    channels = step.size.channels
    match step.action:
        case Attention() as op if len(step.arrays) == 2:
            return op, (*step.arrays, np.eye(channels)[..., None, None], np.zeros(channels))
        case Op() as op:
            return op, step.arrays
        case Scale(gain, offset) if not offset.any():
            return normalization.Scale(), (gain,)
        case Scale(gain, offset) if len(step.shape) == 4:
            # A batch norm would do, but training would put its own statistics in.
            return Conv(channels, 1, groups=channels), (gain.reshape(-1, 1, 1, 1), offset)
        case Scale(gain, offset):
            variance = np.full(channels, 1 - BatchNorm.eps)
            return BatchNorm(), (gain, offset, np.zeros(channels), variance)
        case Margin(sides, 0):
            copy = Conv(channels, 1, pad=sides, groups=channels, bias=False)
            return copy, (np.ones((channels, 1, 1, 1)),)
        case Margin(_, value):
            raise UnsupportedError(f"padding with {value:g} is not supported")
    where = _ONLY.get(step.action, "as part of a layer norm")
    raise UnsupportedError(f"supported only {where}")
