"""The recipe step of a run. Defaults depend on the data's size and the network, never a name."""

from typing import Literal, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from cnn_cli.data.datasets import Dataset
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.ops.normalization import BatchNorm
from cnn_cli.graph.tensors import Shape, Tensor
from cnn_cli.nn.auto import auto_architecture, is_small_grey
from cnn_cli.nn.grammar import parse
from cnn_cli.nn.layers import Layers
from cnn_cli.nn.presets import resolve
from cnn_cli.runtime.trainer import OptimizerConfig
from cnn_cli.runtime.weights import Weights
from cnn_cli.training.augmentation.invariance import Doubt, find_doubts
from cnn_cli.training.augmentation.warps import Augmentation, parse_augmentation
from cnn_cli.training.settings import TrainSettings

OUR_ARCHS = "auto", "scratch"
"""The values of --arch for which we design the network."""


class Overrides(NamedTuple):
    """The settings that bear on the recipe. None leaves the choice to us."""

    epochs: int | None = None
    time: float | None = None
    batch_size: int | None = None
    lr: float | None = None
    optimizer: Literal["sgd", "adamw"] = "adamw"
    weight_decay: float | None = None
    augment: str = "auto"

    @classmethod
    def of(cls, settings: TrainSettings) -> "Overrides":
        return cls._make(getattr(settings, name) for name in cls._fields)


class Recipe(NamedTuple):
    epochs: int | None
    """None: until the time is up."""
    batch: int
    rate: float
    momentum: float
    optimizer: OptimizerConfig
    smoothing: float
    augmentation: Augmentation
    balanced: bool
    """Whether every class is drawn equally often."""
    doubts: tuple[Doubt, ...] = ()
    """What `--augment auto` left out."""

    def unaugmented(self) -> "Recipe":
        return self._replace(augmentation=Augmentation(), doubts=())


class _Defaults(NamedTuple):
    """For one kind of picture."""

    samples: int
    """How many pictures a run should see, within `epochs`."""
    epochs: tuple[int, int]
    augment: str
    augment_few: str
    """For a small data set, which a network would otherwise learn by heart."""
    tested: int
    """On how many pictures the augmentation is tested: more where the run is longer."""
    long_seconds: float
    long_samples: int
    """A run of either length gets the larger network."""


_SMALL_GREY = _Defaults(
    110_000, (2, 30), "shift:1", "shift,rotate:12,zoom:0.12,shear:0.15", 400, 8, 250_000
)
_OTHER = _Defaults(600_000, (8, 40), "flip,shift", "flip,shift,zoom", 3000, 400, 1_200_000)
_MANY = 20_000
_SMOOTHING = 0.02
"""Label smoothing: enough to help accuracy, yet a sure answer still gets about 0.98."""
_UNBALANCED = 2
"""Classes are balanced once the largest is this many times the smallest."""
_FINE_TUNING_STEPS = 0.022, 0.008
"""The learning rate over the weights' size: for the last layers alone, and for all layers."""
_STRONG_SMOOTHING, _STRONG_DECAY = 0.1, 3
"""Regularisation for a large set of photos. The second multiplies AdamW's usual weight decay."""

# For each optimiser: the peak rate with batch norm and without it, and the weight decay.
_OPTIMIZERS = {"adamw": (0.01, 0.004, 0.05), "sgd": (0.1, 0.04, 5e-4)}
_HEAD_OPTIMIZERS = {"adamw": (0.003, 1.0), "sgd": (0.003, 0.01)}


def choose_layers(
    arch: str, overrides: Overrides, shape: Shape, count: int, pads_odd_sides: bool = True
) -> Layers:
    if arch not in OUR_ARCHS:
        return resolve(arch, shape)
    defaults, samples = _defaults_for(shape), (overrides.epochs or 0) * count
    is_long = (overrides.time or 0) >= defaults.long_seconds or samples >= defaults.long_samples
    return parse(auto_architecture(shape, is_long, pads_odd_sides))


def head_recipe(overrides: Overrides, usual: Recipe) -> Recipe:
    """For a dense layer on standardised features, in one long epoch."""
    rate, decay = _HEAD_OPTIMIZERS[overrides.optimizer]
    decay = decay if overrides.weight_decay is None else overrides.weight_decay
    optimizer = OptimizerConfig(overrides.optimizer, decay, second_decay=0.99)
    batch = usual.batch if overrides.batch_size else 64
    return usual.unaugmented()._replace(
        epochs=1, batch=batch, rate=overrides.lr or rate, optimizer=optimizer, smoothing=_SMOOTHING
    )


def fine_tuning_recipe(
    overrides: Overrides, usual: Recipe, network: Graph, cut: Tensor, weights: Weights
) -> Recipe:
    """AdamW moves each weight by about the rate, so the rate follows the size of the weights."""
    trained, rate = network.split(cut)[1], usual.rate / 10
    if overrides.optimizer == "adamw":
        parameters = (it for it in trained.parameters if it.role == "weight")
        sizes = [float(weights[it.name].std()) for it in parameters]
        step = np.interp(trained.macs / max(network.macs, 1), [0, 1], _FINE_TUNING_STEPS)
        rate = float(f"{step * np.median(sizes):.1g}") if any(sizes) else rate
    batch = usual.batch if overrides.batch_size else min(usual.batch, 32)
    return usual._replace(rate=overrides.lr or rate, batch=batch)


def choose_recipe(
    overrides: Overrides, network: Graph, dataset: Dataset, test_augmentation: bool = True
) -> Recipe:
    """For training from scratch. `test_augmentation` drops those that may change a label."""
    shape, train = network.input.shape, dataset.train
    count, sizes = len(train), np.bincount(dataset.task.strata(train.targets))
    defaults = _defaults_for(shape)
    fewest, most = defaults.epochs
    epochs = min(max(round(defaults.samples / count), fewest), most)
    normed_rate, plain_rate, decay = _OPTIMIZERS[overrides.optimizer]
    is_strong = defaults is _OTHER and count >= _MANY
    decay *= _STRONG_DECAY if is_strong and overrides.optimizer == "adamw" else 1
    normed = any(isinstance(node.op, BatchNorm) for node in network.nodes)
    is_auto = overrides.augment.lower() == "auto"
    usual = defaults.augment if count >= _MANY else defaults.augment_few
    candidates = parse_augmentation(usual if is_auto else overrides.augment, shape.extent)
    doubts: tuple[Doubt, ...] = ()
    if is_auto and test_augmentation:
        # On a busy machine, BLAS's threads wait for each other and take ten times as long.
        with threadpool_limits(1, "blas"):
            doubts = find_doubts(candidates, train, defaults.tested)
    rate = normed_rate if normed else plain_rate
    return Recipe(
        epochs=overrides.epochs or (None if overrides.time else epochs),
        batch=choose_batch(overrides, count),
        rate=overrides.lr or rate,
        momentum=0.9,
        optimizer=OptimizerConfig(
            overrides.optimizer,
            weight_decay=decay if overrides.weight_decay is None else overrides.weight_decay,
            second_decay=0.99,
        ),
        smoothing=_STRONG_SMOOTHING if is_strong else _SMOOTHING,
        augmentation=candidates._replace(**{it.name: 0 for it in doubts}),
        balanced=bool(sizes.max() >= _UNBALANCED * sizes.min()),
        doubts=doubts,
    )


def choose_batch(overrides: Overrides, count: int) -> int:
    usual = 128 if count >= _MANY else 64 if count >= 2000 else 32
    return min(overrides.batch_size or usual, count)


def _defaults_for(shape: Shape) -> _Defaults:
    return _SMALL_GREY if is_small_grey(shape) else _OTHER
