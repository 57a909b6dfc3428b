"""Default settings. They follow the data's size and count, and the network, never a name."""

from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from cnn_cli.data.datasets import Split
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.ops.normalization import BatchNorm
from cnn_cli.graph.tensors import Shape, Tensor
from cnn_cli.nn.auto import auto_architecture, is_small_grey
from cnn_cli.nn.grammar import parse
from cnn_cli.nn.layers import Layers
from cnn_cli.nn.presets import resolve
from cnn_cli.runtime.trainer import OptimizerConfig
from cnn_cli.runtime.weights import Weights, initial_weights
from cnn_cli.training.augmentation.invariance import Doubt, find_doubts
from cnn_cli.training.augmentation.warps import Augmentation, parse_augmentation
from cnn_cli.training.settings import TrainSettings


class Recipe(NamedTuple):
    epochs: int | None
    """None: until the time is up."""
    batch: int
    rate: float
    momentum: float
    rule: OptimizerConfig
    smoothing: float
    augmentation: Augmentation
    balanced: bool
    """Whether every class is drawn equally often."""
    doubts: tuple[Doubt, ...] = ()
    """What `--augment auto` left out."""

    def unaugmented(self) -> "Recipe":
        return self._replace(augmentation=Augmentation(), doubts=())


class _Kind(NamedTuple):
    samples: int
    """How many pictures a run should see, within `epochs`."""
    epochs: tuple[int, int]
    augment: str
    augment_few: str
    """For a small data set, which a network would otherwise learn by heart."""
    tested: int
    """On how many pictures the augmentation is tested: more where the run is longer."""
    patient_seconds: float
    patient_samples: int
    """A run of either length gets the larger network."""


_SMALL_GREY = _Kind(
    110_000, (2, 30), "shift:1", "shift,rotate:12,zoom:0.12,shear:0.15", 400, 8, 250_000
)
_OTHER = _Kind(600_000, (8, 40), "flip,shift", "flip,shift,zoom", 3000, 400, 1_200_000)
_MANY = 20_000
_SMOOTHING = 0.02
"""Of the labels: enough to help accuracy, yet a sure answer still gets about 0.98."""
_UNBALANCED = 2
"""The ratio of the largest class to the smallest."""
_FINE_TUNING_STEPS = 0.022, 0.008
"""As a share of the weights' size: for the last layers alone, and for a whole network."""
HEAD_DROPOUT, HEAD_SAMPLES = 0.6, 64_000
_FIRM_SMOOTHING, _FIRM_DECAY = 0.1, 3
"""For many pictures that are not small and grey. The second multiplies AdamW's usual decay."""

# For each optimiser: the peak rate with batch norm and without it, and the weight decay.
_OPTIMIZERS = {"adamw": (0.01, 0.004, 0.05), "sgd": (0.1, 0.04, 5e-4)}
_HEAD_OPTIMIZERS = {"adamw": (0.003, 1.0), "sgd": (0.003, 0.01)}


def choose_layers(
    request: TrainSettings, shape: Shape, count: int, pads_odd_sides: bool = True
) -> Layers:
    if not (request.is_auto or request.is_scratch):
        return resolve(request.arch, shape)
    kind, samples = _kind_of(shape), (request.epochs or 0) * count
    patient = (request.time or 0) >= kind.patient_seconds or samples >= kind.patient_samples
    return parse(auto_architecture(shape, patient, pads_odd_sides))


def choose_weights(request: TrainSettings, network: Graph) -> Weights:
    """Our deep network without skips learns much sooner if its layers start by passing maps on."""
    weights = initial_weights(network, np.random.default_rng([request.seed, 0]))
    is_ours = (request.is_auto or request.is_scratch) and not request.from_
    has_skips = any(len(node.inputs) > 1 for node in network.nodes)
    if is_ours and not (has_skips or is_small_grey(network.input.shape)):
        for filters in [it for it in weights.values() if it.ndim == 4][1:]:
            passed = np.arange(min(filters.shape[:2]))
            filters[passed] *= 0.3
            filters[passed, passed, 1, 1] += 1
    return weights


def head_recipe(request: TrainSettings, usual: Recipe) -> Recipe:
    """For a dense layer on standardised features, in one long epoch."""
    rate, decay = _HEAD_OPTIMIZERS[request.optimizer]
    decay = decay if request.weight_decay is None else request.weight_decay
    rule = OptimizerConfig(request.optimizer, decay, second_decay=0.99)
    batch = usual.batch if request.batch_size else 64
    return usual.unaugmented()._replace(
        epochs=1, batch=batch, rate=request.lr or rate, rule=rule, smoothing=_SMOOTHING
    )


def fine_tuning_recipe(
    request: TrainSettings, usual: Recipe, network: Graph, cut: Tensor, weights: Weights
) -> Recipe:
    """AdamW moves each weight by about the rate, so the rate follows the size of the weights."""
    trained, rate = network.split(cut)[1], usual.rate / 10
    if request.optimizer == "adamw":
        parameters = (it for it in trained.parameters if it.role == "weight")
        sizes = [float(weights[it.name].std()) for it in parameters]
        step = np.interp(trained.macs / max(network.macs, 1), [0, 1], _FINE_TUNING_STEPS)
        rate = float(f"{step * np.median(sizes):.1g}") if any(sizes) else rate
    batch = usual.batch if request.batch_size else min(usual.batch, 32)
    return usual._replace(rate=request.lr or rate, batch=batch)


def choose_recipe(
    request: TrainSettings, network: Graph, train: Split, test_augmentation: bool = True
) -> Recipe:
    """The settings for training `network` from its first weights.

    Without `test_augmentation`, `--augment auto` keeps every candidate, as it did in the runs
    that left checkpoints of format 1.
    """
    shape, count, sizes = network.input.shape, len(train), np.bincount(train.targets)
    kind = _kind_of(shape)
    fewest, most = kind.epochs
    epochs = min(max(round(kind.samples / count), fewest), most)
    normed_rate, plain_rate, decay = _OPTIMIZERS[request.optimizer]
    is_firm = kind is _OTHER and count >= _MANY
    decay *= _FIRM_DECAY if is_firm and request.optimizer == "adamw" else 1
    normed = any(isinstance(node.op, BatchNorm) for node in network.nodes)
    is_auto = request.augment.lower() == "auto"
    usual = kind.augment if count >= _MANY else kind.augment_few
    candidates = parse_augmentation(usual if is_auto else request.augment, shape.extent)
    doubts: tuple[Doubt, ...] = ()
    if is_auto and test_augmentation:
        # On a busy machine, BLAS's threads wait for each other and take ten times as long.
        with threadpool_limits(1, "blas"):
            doubts = find_doubts(candidates, train, kind.tested)
    rate = normed_rate if normed else plain_rate
    return Recipe(
        epochs=request.epochs or (None if request.time else epochs),
        batch=choose_batch(request, count),
        rate=request.lr or rate,
        momentum=0.9,
        rule=OptimizerConfig(
            request.optimizer,
            weight_decay=decay if request.weight_decay is None else request.weight_decay,
            second_decay=0.99,
        ),
        smoothing=_FIRM_SMOOTHING if is_firm else _SMOOTHING,
        augmentation=candidates._replace(**{it.name: 0 for it in doubts}),
        balanced=bool(sizes.max() >= _UNBALANCED * sizes.min()),
        doubts=doubts,
    )


def choose_batch(request: TrainSettings, count: int) -> int:
    return min(
        request.batch_size or (128 if count >= _MANY else 64 if count >= 2000 else 32), count
    )


def _kind_of(shape: Shape) -> _Kind:
    return _SMALL_GREY if is_small_grey(shape) else _OTHER
