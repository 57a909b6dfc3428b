"""An epoch's random choices: which pictures make each batch, and how they are warped."""

import numpy as np

from cnn_cli.data.datasets import Split
from cnn_cli.parallel.team import Team
from cnn_cli.runtime.trainer import Epoch
from cnn_cli.training.augmentation.warps import draw_warps
from cnn_cli.training.state import TrainSpec

_KEY_SPACING = 0x9E3779B1


def steps_in(split: Split, batch: int) -> int:
    return -(-len(split) // batch)


def draw_epoch(spec: TrainSpec, epoch: int, team: Team) -> Epoch:
    """This worker's share of each batch. The batches do not depend on the size of the team."""
    split, recipe = spec.dataset.train, spec.recipe
    rng = np.random.default_rng([spec.seed, epoch])
    steps = steps_in(split, recipe.batch)
    samples = steps * recipe.batch
    if recipe.balanced:
        picks = _evenly(spec.dataset.task.strata(split.targets), samples, rng)
    else:
        # The last batch is filled with the first pictures.
        picks = np.resize(rng.permutation(len(split)), samples)
    warps = draw_warps(recipe.augmentation, spec.network.input.shape.extent, samples, rng)
    keys = rng.integers(2**32, size=steps, dtype=np.uint32)
    mine = np.arange(samples).reshape(steps, -1)[:, team.share(recipe.batch)].ravel()
    # With the same keys, every worker would drop the same units.
    keys += np.uint32(team.rank * _KEY_SPACING % 2**32)
    return Epoch(split.rows[picks[mine]], None if warps is None else warps[mine], keys)


def _evenly(labels: np.ndarray, samples: int, rng: np.random.Generator) -> np.ndarray:
    """Every class equally often; within one, no picture repeats until all have had a turn."""
    shuffled = rng.permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    classes = np.split(by_class, np.bincount(labels).cumsum()[:-1])
    each = -(-samples // len(classes))
    return rng.permutation(np.concatenate([np.resize(it, each) for it in classes]))[:samples]
