"""The schedule: each step's learning rate, momentum and bias corrections."""

import numpy as np

from cnn_cli.backends import plan as columns
from cnn_cli.training.recipes import Recipe

_WARM_UP = 0.2
"""The share of the run over which the rate rises."""
_FLOOR = 0.002


def schedule_rows(
    progress: np.ndarray, first_step: int, recipe: Recipe, steps_per_epoch: int
) -> np.ndarray:
    """`TrainBuffers.schedule` for steps that lie at `progress`, from 0 to 1, through the run.

    The rate rises in a straight line to its peak, then falls in one to nearly nothing.
    """
    steps = first_step + 1 + np.arange(len(progress))
    rows = np.empty((len(progress), columns.SCHEDULE_COLUMNS), np.float32)
    shares = np.interp(progress, [0, _WARM_UP, 1], [0.04, 1, _FLOOR])
    # A rate too large for float32 diverges, and is reported as that.
    with np.errstate(over="ignore"):
        rows[:, columns.RATE] = recipe.rate * shares
    rows[:, columns.MOMENTUM] = recipe.momentum
    rows[:, columns.FIRST_DEBIAS] = 1 / (1 - recipe.momentum**steps)
    rows[:, columns.SECOND_DEBIAS] = 1 / (1 - recipe.optimizer.second_decay**steps)
    # Batch norm forgets its first values at once, and anything older than an epoch or a tenth of
    # the run; otherwise a short run would be scored with statistics from before it learned.
    tenth = 0.1 * steps / np.maximum(progress, 1e-9)
    memory = np.clip(np.minimum(steps, tenth), 1, min(steps_per_epoch, 10))
    rows[:, columns.NORM_MOMENTUM] = 1 / memory
    return rows
