"""How much of a trained network to fine-tune, and for how long."""

from typing import NamedTuple

from cnn_cli.graph.tensors import Tensor
from cnn_cli.training.preparation import Prepared

_TRAINING_COST = 3.3
"""Of a forward pass."""
_USUAL_WORK = 4e12
"""Multiply-adds: about ten seconds on two cores."""
_FEWEST_EPOCHS, _MOST_EPOCHS = 2, 12
_ENOUGH_EPOCHS = 5
"""More layers are worth their cost only if they can have this many."""
_FEW_PICTURES = 1000
"""With fewer, a short spell of fine-tuning does no better than the head alone."""
_SMALL_SHARE = 1 / 3


class Freezing(NamedTuple):
    cut: Tensor
    """The layers that lead to it stay frozen."""
    epochs: int | None
    """After the head's; None for as many as there is time for."""
    strength: float = 1
    """What the usual learning rate is multiplied by."""


def choose_freezing(
    job: Prepared, cuts: list[Tensor], fits_head: bool, work: float | None, is_geometric: bool
) -> Freezing:
    """The most layers that can have enough epochs. `work` is what --time leaves room for.

    A pretrained network has learnt to ignore direction, position and size, so its features will
    not do for a label that `is_geometric`.
    """
    request, network, count = job.request, job.network, len(job.dataset.train)
    head_alone = Freezing(network.nodes[-1].input, 0)
    has_head = head_alone.cut in cuts
    # Frozen layers are run once, and could not see the pictures change.
    asks_to_augment = request.augment.lower() not in ("auto", "none")
    cuts = cuts[:1] + [cut for cut in cuts[1:] if not (asks_to_augment or cut is head_alone.cut)]
    costs = {cut: _TRAINING_COST * count * network.split(cut)[1].macs for cut in cuts}
    epochs = request.epochs and request.epochs - fits_head
    settings = request.time, request.epochs, request.lr, request.batch_size, request.weight_decay
    is_left_to_us = set(settings) == {None} and request.optimizer == "adamw" and not asks_to_augment
    is_short = epochs == 0 or (work is not None and work < min(costs.values()))
    if fits_head and (is_short or (is_left_to_us and count < _FEW_PICTURES and not is_geometric)):
        return head_alone
    # At full strength, a few corrections would undo much of what the many taught.
    if job.new_share < _SMALL_SHARE and has_head and is_left_to_us and count < _FEW_PICTURES:
        return Freezing(head_alone.cut, _MOST_EPOCHS, job.new_share)

    budgets = [] if work is None else [work]
    if epochs:
        budgets.append(epochs * costs[network.input] * min(epochs / _ENOUGH_EPOCHS, 1))
    budget = min(budgets, default=max(_USUAL_WORK, count * network.macs))
    affordable = [cut for cut in cuts if (epochs or _ENOUGH_EPOCHS) * costs[cut] <= budget]
    cut = next(iter(affordable), cuts[-1])
    if epochs or request.time:
        return Freezing(cut, epochs)
    return Freezing(cut, min(max(int(budget / costs[cut]), _FEWEST_EPOCHS), _MOST_EPOCHS))
