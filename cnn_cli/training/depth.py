"""How much of a trained network to fine-tune, and for how long."""

from typing import NamedTuple

from cnn_cli.nn.network import Network
from cnn_cli.training.recipes import Request

_TRAINING_COST = 3.3
"""Of a forward pass."""
_USUAL_WORK = 4e12
"""Multiply-adds: about ten seconds on two cores."""
_FEWEST_EPOCHS, _MOST_EPOCHS = 2, 12
_EPOCHS_FOR_ALL = 5
"""Early layers repay their cost only in a longer run."""


class Depth(NamedTuple):
    cut: int
    """How many of the first layers stay frozen."""
    epochs: int | None
    """After the head's; None for as many as there is time for."""


def choose_depth(
    request: Request,
    network: Network,
    count: int,
    cuts: list[int],
    epochs: int | None,
    work: float | None,
) -> Depth:
    """The most layers that can have enough epochs. `work` is what --time leaves room for."""
    costs = {cut: _TRAINING_COST * count * network.split(cut)[1].macs for cut in cuts}
    budget = work if work is not None else max(_USUAL_WORK, count * network.macs)
    if request.augment.lower() not in ("auto", "none"):
        # Frozen layers are run once, and could not see the pictures change.
        costs = {0: costs[0]}
    if epochs is not None:
        # As much work as the whole network would take, or less for a few epochs.
        allowed = epochs * costs[0] * min(epochs / _EPOCHS_FOR_ALL, 1)
        budget = min(allowed, work) if work is not None else allowed
    enough = max(epochs, 1) if epochs is not None else _EPOCHS_FOR_ALL
    cut = min((cut for cut, cost in costs.items() if enough * cost <= budget), default=max(costs))
    if epochs is not None or request.seconds:
        return Depth(cut, epochs)
    return Depth(cut, min(max(int(budget / costs[cut]), _FEWEST_EPOCHS), _MOST_EPOCHS))
