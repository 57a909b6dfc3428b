"""A vision transformer's tokens and self-attention, from the nodes that spell them out."""

import math
from dataclasses import replace

import numpy as np

from cnn_cli.graph.ops.attention import Attention, Tokens
from cnn_cli.graph.ops.resampling import Select
from cnn_cli.models.onnx.file import UnsupportedError
from cnn_cli.models.onnx.layouts import Value
from cnn_cli.models.onnx.steps import Scale, Step, follow, is_pointwise, layer, with_bias

_LONGEST_CHAIN = 8


def with_class_token(patches: Value, token: np.ndarray) -> Value:
    step = patches.whole(2)
    if token.shape != (patches.batch, 1, step.size.channels) or patches.shape[0] != patches.batch:
        raise UnsupportedError("supported only for one class token")
    positions = np.zeros((1 + step.size.pixels, step.size.channels), np.float32)
    if step.action == "Positions":
        positions[1:], step = step.arrays[0], step.inputs[0]
    tokens = layer(patches.node, [step], Tokens(), _for_every_picture(token), positions)
    return Value.of_tokens(patches.node, tokens)


def with_positions(x: Value, table: np.ndarray) -> Value:
    """N x tokens x C plus a table, which is added before or after the class token joins them."""
    step = x.whole(2)
    x.node.file.spend(step.size.size)
    table = np.broadcast_to(_for_every_picture(table), x.shape[1:])
    if step.action == Tokens():
        return x.over(replace(step, arrays=(step.arrays[0], step.arrays[1] + table)), 2)
    return x.over(replace(follow(x.node, step, "Positions"), arrays=(table,)), 2)


def _for_every_picture(array: np.ndarray) -> np.ndarray:
    if (array != array[0]).any():
        raise UnsupportedError("supported only with the same values for every picture")
    return np.asarray(array[0])


def product(left: Value, right: Value) -> Value:
    """Queries times keys, or the softmax of that times values."""
    node, (*lead, length, _) = left.node, left.shape
    if list(right.shape[:-1]) != [*lead, left.shape[-1]]:
        raise UnsupportedError("supported on two computed values only as self-attention")
    batch, heads = left.batch, math.prod(lead) // left.batch
    if left.step.action != "Softmax":
        keys = right.transposed([*range(len(lead)), len(lead) + 1, len(lead)])
        scores = follow(node, _by_token(left), "Scores", (batch, keys.shape[-2], heads, length))
        scores = replace(scores, inputs=(*scores.inputs, _by_token(keys)))
        return Value.of(node, scores).transposed((0, 2, 3, 1)).reshaped((*lead, length, -1))
    shares = left.reshaped((batch, heads, length, -1)).transposed((0, 3, 1, 2)).as_map()
    *_, (scores, scale) = shares.inputs[0].scalings()
    if (shares.action, scores.action) != ("Softmax", "Scores") or np.ptp(scale, axis=1).any():
        raise UnsupportedError("supported on two computed values only as self-attention")
    sources, weights, biases = zip(
        *map(_projection, (*scores.inputs, _by_token(right))), strict=True
    )
    channels = sources[0].size.channels
    if len(set(sources)) > 1 or {it.shape[:2] for it in weights} != {(channels, channels)}:
        raise UnsupportedError("queries, keys and values must be of one input, and as wide as it")
    # Our attention divides by the root of a head's depth. The queries take any other factor.
    factor = scale.gain[0] * math.sqrt(channels // heads)
    weight, bias = np.concatenate(weights), np.concatenate(biases)
    if not math.isclose(factor, 1, rel_tol=1e-6):
        weight[:channels] *= factor
        bias[:channels] *= factor
    mixed = Value.of(node, layer(node, sources[:1], Attention(heads), weight, bias))
    by_head = mixed.reshaped((batch, heads, -1, length)).transposed((0, 1, 3, 2))
    return by_head.reshaped((*lead, length, -1))


def _by_token(x: Value) -> Step:
    """From pictures x heads x tokens x depth, where the first two may be one axis."""
    by_head = x.reshaped((x.batch, -1, *x.shape[-2:])).transposed((0, 2, 1, 3))
    return by_head.reshaped((x.batch, x.shape[-2], -1)).whole(2)


def _projection(step: Step) -> tuple[Step, np.ndarray, np.ndarray]:
    """The input, weights and bias of the 1x1 convolution that gives `step`."""
    rows = np.arange(step.size.channels)
    scale = Scale(np.ones(len(rows)), np.zeros(len(rows)))
    for _ in range(_LONGEST_CHAIN):
        match step.action:
            case Scale(gain, offset):
                scale = Scale(gain[rows], offset[rows]).then(scale)
            case Select(channels):
                rows = np.array(channels)[rows]
            case op if is_pointwise(op):
                weight, bias = with_bias(step)
                return step.inputs[0], *scale.applied_to(weight[rows], bias[rows])
            case _:
                break
        step = step.inputs[0]
    raise UnsupportedError("queries, keys and values must come straight from a linear layer")
