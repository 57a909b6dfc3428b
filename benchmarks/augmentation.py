"""What `--augment auto` keeps, on subsets of any data: python -m benchmarks.augmentation DATA"""

import argparse
import time
from collections import Counter
from dataclasses import replace
from statistics import median

import numpy as np

from cnn_cli.data.datasets import find_dataset
from cnn_cli.data.splitting import hold_out
from cnn_cli.parallel.team import ALONE
from cnn_cli.training import data, model
from cnn_cli.training.recipes import Overrides, choose_recipe
from cnn_cli.training.starting_model import choose_start, open_start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--arch", default="auto")
    parser.add_argument("--counts", type=int, nargs="+", default=[100, 200, 500, 100_000])
    parser.add_argument("--subsets", type=int, default=10)
    options = parser.parse_args()
    quiet = list[object]().append
    found = find_dataset(options.data, quiet)
    name, size = choose_start(None, options.arch, None, found)
    start = open_start(name, None, None, options.data, quiet) if name else None
    network = model.choose_network(options.arch, size, Overrides(), found, start)
    dataset, _ = data.read(found, network.input.shape, None, start, None, ALONE, quiet)
    train = hold_out(dataset, None, np.random.default_rng(0), quiet).train
    for count in sorted({min(it, len(train)) for it in options.counts}):
        chosen, seconds = Counter[str](), []
        for seed in range(options.subsets):
            subset = train.subset(np.random.default_rng(seed).permutation(len(train))[:count])
            started = time.perf_counter()
            recipe = choose_recipe(Overrides(), network, replace(dataset, train=subset))
            chosen[str(recipe.augmentation)] += 1
            seconds.append(time.perf_counter() - started)
        tally = "; ".join(f"{times} x {it}" for it, times in chosen.most_common())
        print(f"{count:7,} pictures {1000 * median(seconds):5.0f} ms  {tally}", flush=True)


if __name__ == "__main__":
    main()
