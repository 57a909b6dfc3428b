"""airbench's 94% run, a JSON line each time: python -m benchmarks.gpu.cifar_peer FOLDER RUNS"""

import json
import os
import sys
from time import perf_counter

import airbench
import torch
from airbench.lib_airbench94 import hyp


def clock() -> float:
    torch.cuda.synchronize()
    return perf_counter()


def main(folder: str, runs: int) -> None:
    # airbench reads cifar10/test.pt from the working folder, whatever loader it is given.
    os.chdir(folder)
    settings = {"batch_size": hyp["opt"]["batch_size"], "aug": hyp["aug"], "altflip": True}
    train = airbench.CifarLoader("cifar10", train=True, **settings)
    test = airbench.CifarLoader("cifar10", train=False)
    for _ in range(runs):
        started = clock()
        model = airbench.train94(train, verbose=False)
        record = {"training_seconds": clock() - started, "one_view": airbench.evaluate(model, test)}
        started = clock()
        record["six_views"] = airbench.evaluate(model, test, hyp["net"]["tta_level"])
        print(json.dumps(record | {"six_views_seconds": clock() - started}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
