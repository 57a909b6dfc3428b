"""What `--augment auto` keeps, on subsets of any data: python -m benchmarks.augmentation DATA"""

import argparse
import time
from collections import Counter
from statistics import median

import numpy as np

from cnn_cli.cores import usable_cores
from cnn_cli.parallel.team import ALONE
from cnn_cli.training.preparation import prepare
from cnn_cli.training.recipes import choose_recipe
from cnn_cli.training.settings import TrainSettings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--arch", default="auto")
    parser.add_argument("--counts", type=int, nargs="+", default=[100, 200, 500, 100_000])
    parser.add_argument("--subsets", type=int, default=10)
    options = parser.parse_args()
    request = TrainSettings(options.data, arch=options.arch)
    job = prepare(request, usable_cores(), ALONE, lambda _: None)
    train = job.dataset.train
    for count in sorted({min(it, len(train)) for it in options.counts}):
        chosen, seconds = Counter[str](), []
        for seed in range(options.subsets):
            subset = train.subset(np.random.default_rng(seed).permutation(len(train))[:count])
            started = time.perf_counter()
            chosen[str(choose_recipe(request, job.network, subset).augmentation)] += 1
            seconds.append(time.perf_counter() - started)
        tally = "; ".join(f"{times} x {it}" for it, times in chosen.most_common())
        print(f"{count:7,} pictures {1000 * median(seconds):5.0f} ms  {tally}", flush=True)


if __name__ == "__main__":
    main()
