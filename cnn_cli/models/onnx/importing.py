"""An ONNX classifier as a model, with what the file lacks supplied or assumed."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from cnn_cli.errors import UsageError
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.ops.activations import Sigmoid
from cnn_cli.graph.ops.linear import Conv, Dense, Flatten
from cnn_cli.io.units import EIGHT_BIT, PixelRange, TrainingValues
from cnn_cli.models.model import Model, Preprocessing, check_model
from cnn_cli.models.onnx import foreign, metadata
from cnn_cli.models.onnx.file import OnnxFile, UnsupportedError, reading
from cnn_cli.models.onnx.outline import outline
from cnn_cli.models.onnx.steps import Scale, shortest
from cnn_cli.models.onnx.tracing import Traced, trace
from cnn_cli.models.onnx_overrides import NO_OVERRIDES, OnnxOverrides
from cnn_cli.progress import Notify
from cnn_cli.tasks.task import Classification

T = TypeVar("T")

_UNIT = PixelRange(0, 1)
_EIGHT_BIT_GAIN = 1 / 32
"""A graph that begins by shrinking its input more than this, as Keras's do, takes 0-255."""


def load_network(
    name: str, size: tuple[int, ...] | None, option: str, notify: Callable[[str], None]
) -> Graph:
    """The layers alone, whether or not they classify; or failing that, the file's own nodes."""
    with reading(name):
        file = OnnxFile(Path(name))
        try:
            return _sized(trace, file, size, option).network
        except UnsupportedError as refusal:
            if not file.inputs:
                raise
            network = _sized(outline, file, size, option)
            notify(f"cnn cannot run {name}: {refusal.message}.")
            notify("These are its ONNX nodes, with shapes in its own order, the batch included.")
            return network


def load_onnx(name: str, notify: Notify, overrides: OnnxOverrides = NO_OVERRIDES) -> Model:
    with reading(name):
        file = OnnxFile(Path(name))
    if is_ours := metadata.is_ours(file.metadata):
        overrides.refuse(name)
    with reading(name):
        traced = _sized(trace, file, overrides.size, "--size")
        if is_ours:
            bare = _model(traced, OnnxOverrides(pixel_range=_UNIT))
            model = metadata.restored(bare, file.metadata)
        else:
            classifier = _as_classifier(traced)
            given, overrides = overrides, foreign.completed(overrides, file.metadata)
            classes = classifier.network.output.shape.size
            if not given.labels and len(overrides.labels or ()) != classes:
                overrides = overrides._replace(labels=None)
            model = _model(classifier, overrides)
            model = _reading_as_given(model, given.pixel_range)
        check_model(model)
        # With no checksum, this is the only damage to the weights that shows.
        for key, array in model.weights.items():
            if not np.isfinite(array).all():
                raise ValueError(f"{key} holds NaN or infinite values")
    if is_ours:
        return overrides.applied_to(model)
    _state_assumptions(name, traced, model, overrides, notify)
    return model


def _sized(read: Callable[..., T], file: OnnxFile, size: tuple[int, ...] | None, option: str) -> T:
    """If the input's size is left open, the metadata may give it."""
    try:
        return read(file, size, option)
    except UsageError:
        if size or not (size := foreign.stated_size(file.metadata)):
            raise
        return read(file, size, option)


def _reading_as_given(model: Model, given: PixelRange | None) -> Model:
    """Arrays in 0-1 and 0-255 are converted. With any other range, they are taken to be in it."""
    if given is None:
        return model
    stated = None if given in foreign.GRAPH_RANGES else given
    steps = replace(model.preprocessing, values=TrainingValues(), stated=stated)
    return replace(model, preprocessing=steps)


def _as_classifier(traced: Traced) -> Traced:
    """With one logit for each class, since that is what the softmax of a model expects."""
    network = traced.network
    if not traced.takes_pictures:
        count = network.input.shape.size
        raise UsageError(f"it takes {count:,} values in a row", "Give --size HxWxC for a picture.")
    if network.output.shape.pixels > 1:
        raise UnsupportedError(f"it gives a {network.output.shape} map, not class scores")
    last = next((it for it in reversed(network.nodes) if it.op != Flatten()), network.nodes[0])
    gated, scores = last.op == Sigmoid() and not traced.has_softmax, network.output.shape.size
    if scores > 1 and gated:
        raise UnsupportedError("it ends in a Sigmoid node, so its classes are not alternatives")
    if scores > 1 or traced.has_softmax:
        return traced
    network = network.rebuilt({last: None} if gated else {})
    # The softmax of (0, score) is the sigmoid of the score, and its complement.
    network.add(Dense(2), network.output)
    weight, bias = network.nodes[-1].parameters
    head = {weight.name: np.array([[0], [1]], np.float32), bias.name: np.zeros(2, np.float32)}
    return traced._replace(network=network, weights=traced.weights | head)


def _model(traced: Traced, overrides: OnnxOverrides) -> Model:
    network, classes = traced.network, traced.network.output.shape.size
    labels = overrides.labels or tuple(map(str, range(classes)))
    if len(labels) != classes:
        raise UsageError(f"it has {classes:,} classes, and --labels names {len(labels):,}")
    channels = network.input.shape.channels
    mean = _by_channel("--mean", overrides.mean or (0,), channels)
    std = _by_channel("--std", overrides.std or (1,), channels)
    if overrides.pixel_range is None and max(*mean, *std) > 2:
        raise UsageError(
            "--mean and --std are too large for pixels in 0-1", "Add --pixel-range 0-255."
        )
    black, white = overrides.pixel_range or _assumed_range(traced, overrides)
    gain, offset = Scale((white - black) / std, (black - mean) / std).then(traced.normalisation)
    if overrides.bgr:
        if channels not in (3, 4):
            raise UsageError(f"it does not take colour, but {network.input.shape}, so not BGR")
        order = [2, 1, 0, 3][:channels]
        traced, gain, offset = _with_channels_in(order, traced), gain[order], offset[order]
    preprocessing = Preprocessing(
        tuple(map(shortest, 0 - offset / gain)),
        tuple(map(shortest, 1 / gain)),
        255.0,
        overrides.framing or "resize",
    )
    return Model(
        traced.network, traced.weights, Classification(labels), preprocessing, "unknown data"
    )


def _assumed_range(traced: Traced, overrides: OnnxOverrides) -> PixelRange:
    is_unsaid = not (overrides.mean or overrides.std)
    return EIGHT_BIT if is_unsaid and traced.normalisation.gain.max() < _EIGHT_BIT_GAIN else _UNIT


def _with_channels_in(order: list[int], traced: Traced) -> Traced:
    """The same network, for an input whose channels come in that order."""
    network, first = traced.network, traced.network.sole_reader(traced.network.input)
    if first and isinstance(first.op, Conv) and first.op.groups == 1:
        name = first.parameters[0].name
        weight = traced.weights[name][:, order]
    else:
        swap = Graph(network.input)
        swap.add(Conv(len(order), (1, 1), bias=False), swap.input, name="conv0")
        network = Graph(swap.input, [*swap.nodes, *network.rebuilt({}, swap.output).nodes])
        name, weight = "conv0.weight", np.eye(len(order), dtype=np.float32)[order, :, None, None]
    weights = traced.weights | {name: np.ascontiguousarray(weight)}
    return traced._replace(network=network, weights=weights)


def _by_channel(option: str, values: tuple[float, ...], channels: int) -> np.ndarray:
    if len(values) not in (1, channels):
        raise UsageError(
            f"it takes {channels} channel{'s' * (channels > 1)}, and {option} has {len(values)}"
        )
    return np.broadcast_to(np.array(values, float), channels)


def _state_assumptions(
    name: str, traced: Traced, model: Model, overrides: OnnxOverrides, notify: Notify
) -> None:
    assumed = []
    if overrides.pixel_range is None and overrides.mean is None and overrides.std is None:
        pixels = _assumed_range(traced, overrides)
        assumed.append(f"pixels in {pixels} (--pixel-range, --mean, --std)")
    if overrides.labels is None:
        assumed.append(f"labels 0 to {len(model.labels) - 1} (--labels)")
    if assumed:
        notify(f"{name} does not say how to use it; assuming {' and '.join(assumed)}.")
    if assumed and overrides.framing is None and model.network.input.shape == (28, 28, 1):
        notify("If it learned MNIST, add --framing digit to read drawn or photographed digits.")
    stated = model.preprocessing.stated
    if stated and stated == overrides.pixel_range and not overrides.std:
        remedy = f"if it takes 0-1, add --mean {stated.black:g} --std {stated.scale:g}"
        notify(f"{name} is given pixels in {stated}; {remedy}.")
    if traced.network.output.shape.size != len(model.labels):
        notify(f"{name} gives one score, which is read as the second class's, of two.")
