"""How much of a trained network to fine-tune, and for how long."""

import time
from typing import NamedTuple

from cnn_cli.graph.graph import Graph
from cnn_cli.graph.ops.linear import Conv, Dense
from cnn_cli.graph.tensors import Tensor
from cnn_cli.training.recipes import Overrides, Recipe, fine_tuning_recipe, head_recipe
from cnn_cli.training.starting_model import Start
from cnn_cli.training.state import State, TrainSpec
from cnn_cli.training.transfer import forward_speed
from cnn_cli.training.workers import Worker

MAX_FEATURE_BYTES = 2_000_000_000

_TRAINING_COST = 3.3
"""A training step costs this many forward passes."""
_USUAL_WORK = 4e12
"""Multiply-adds: about ten seconds on two cores."""
_FEWEST_EPOCHS, _MOST_EPOCHS = 2, 12
_ENOUGH_EPOCHS = 5
"""More layers are worth their cost only if they can have this many."""
_FEW_PICTURES = 1000
"""With fewer, a short spell of fine-tuning does no better than the head alone."""
_SMALL_SHARE = 1 / 3
"""Of all the pictures that the model will have seen, counting earlier runs."""


class Stages(NamedTuple):
    """How a network is trained: perhaps a new head by itself, and then the layers after `cut`."""

    recipe: Recipe
    cut: Tensor
    """The layers that lead to it stay frozen."""
    is_fine_tuning: bool = False
    head_recipe: Recipe | None = None
    is_head_only: bool = False


class _Freezing(NamedTuple):
    cut: Tensor
    epochs: int | None
    """Not counting the head's. None for as many as there is time for."""
    strength: float = 1
    """What the usual learning rate is multiplied by."""


def plan_fine_tuning(
    spec: TrainSpec, start: Start, overrides: Overrides, state: State, worker: Worker
) -> Stages:
    network, dataset, head_input = spec.network, spec.dataset, spec.network.nodes[-1].input
    pictures = len(dataset.train) + len(dataset.validation or ())
    cuts, work = _possible_cuts(network, pictures), None
    if overrides.time and not state.is_resumed:
        speed = forward_speed(spec, worker)
        seconds_left = state.started + overrides.time - time.perf_counter()
        work = worker.team.broadcast(seconds_left * speed - pictures * network.macs)
    is_new = start.needs_new_head(dataset.labels)
    fits_head = is_new and head_input in cuts
    seen_before = 0 if is_new else start.model.seen_count
    cut, epochs, strength = _choose_freezing(spec, overrides, cuts, fits_head, seen_before, work)
    if state.is_resumed:
        cut = network.cuts()[state.position.frozen_layers]
    recipe = fine_tuning_recipe(overrides, spec.recipe, network, cut, spec.weights)
    recipe = recipe._replace(epochs=epochs, rate=recipe.rate * strength)
    recipe = recipe if cut is network.input else recipe.unaugmented()
    is_head_only = fits_head and cut is head_input
    # The user's settings apply to the head only if nothing else is trained.
    for_head = head_recipe(overrides if is_head_only else Overrides(), recipe)
    return Stages(recipe, cut, True, for_head if fits_head else None, is_head_only)


def _possible_cuts(network: Graph, pictures: int) -> list[Tensor]:
    """Where freezing may end: at the input, or before a block whose input fits in memory."""
    first, *inner, _ = network.cuts()
    return [first] + [
        cut
        for cut in inner
        if not (reader := network.sole_reader(cut)) or isinstance(reader.op, Conv | Dense)
        if 4 * pictures * cut.shape.size <= MAX_FEATURE_BYTES
    ]


def _choose_freezing(
    spec: TrainSpec,
    overrides: Overrides,
    cuts: list[Tensor],
    fits_head: bool,
    seen_before: int,
    work: float | None,
) -> _Freezing:
    """The most layers that can have enough epochs.

    `seen_before` is how many pictures of these classes the model has already trained on, and
    `work` is how many multiply-adds --time leaves room for.
    """
    network, count = spec.network, len(spec.dataset.train)
    new_share = count / (count + seen_before)
    # Pretrained features ignore direction, position and size, which some labels depend on.
    is_geometric = any(it.classes for it in spec.recipe.doubts)
    head_alone = _Freezing(network.nodes[-1].input, 0)
    has_head = head_alone.cut in cuts
    # Frozen layers run only once, so augmentation needs every layer to train.
    asks_to_augment = overrides.augment.lower() not in ("auto", "none")
    cuts = cuts[:1] + [cut for cut in cuts[1:] if not (asks_to_augment or cut is head_alone.cut)]
    costs = {cut: _TRAINING_COST * count * network.split(cut)[1].macs for cut in cuts}
    epochs = overrides.epochs and overrides.epochs - fits_head
    is_left_to_us = overrides._replace(augment="auto") == Overrides() and not asks_to_augment
    is_short = epochs == 0 or (work is not None and work < min(costs.values()))
    if fits_head and (is_short or (is_left_to_us and count < _FEW_PICTURES and not is_geometric)):
        return head_alone
    # At the full rate, a few new pictures would undo much of what the earlier ones taught.
    if new_share < _SMALL_SHARE and has_head and is_left_to_us and count < _FEW_PICTURES:
        return _Freezing(head_alone.cut, _MOST_EPOCHS, new_share)

    budgets = [] if work is None else [work]
    if epochs:
        budgets.append(epochs * costs[network.input] * min(epochs / _ENOUGH_EPOCHS, 1))
    budget = min(budgets, default=max(_USUAL_WORK, count * network.macs))
    affordable = [cut for cut in cuts if (epochs or _ENOUGH_EPOCHS) * costs[cut] <= budget]
    cut = next(iter(affordable), cuts[-1])
    if epochs or overrides.time:
        return _Freezing(cut, epochs)
    return _Freezing(cut, min(max(int(budget / costs[cut]), _FEWEST_EPOCHS), _MOST_EPOCHS))
