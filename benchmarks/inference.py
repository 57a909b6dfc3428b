"""Presets' forward passes beside ONNX Runtime: python -m benchmarks.inference [PRESET...]"""

import argparse
import time
import timeit
from itertools import product
from statistics import median
from unittest import mock

import numpy as np
import onnxruntime

from benchmarks.measure import describe_machine
from cnn_cli.cores import usable_cores
from cnn_cli.graph.tensors import Shape
from cnn_cli.models.model import Model, Preprocessing
from cnn_cli.models.onnx.exporting import INPUT, to_onnx
from cnn_cli.nn.layers import build
from cnn_cli.nn.presets import resolve
from cnn_cli.runtime.predictor import Predictor
from cnn_cli.runtime.weights import initial_weights
from cnn_cli.tasks.task import Classification

PRESETS = ("resnet18", "mobilenet_v3_large", "efficientnet_b0", "dinov2_small")
BATCHES, SHAPE, CLASSES, ROUNDS = (1, 16), Shape(224, 224, 3), 1000, 5


def compare(preset: str, batch: int, threads: int) -> list[float]:
    """Our pictures a second, then theirs."""
    rng = np.random.default_rng(0)
    network = build(resolve(preset, SHAPE), SHAPE, CLASSES)
    weights, pixels = initial_weights(network, rng), rng.random((batch, *SHAPE), np.float32)
    untouched = Preprocessing((0,) * 3, (1,) * 3, 1, "resize")
    model = Model(
        network, weights, Classification(tuple(map(str, range(CLASSES)))), untouched, "nothing"
    )
    # A job of one picture would go to NumPy, which starts sooner than the kernels that are timed.
    with mock.patch("cnn_cli.runtime.predictor.numpy_is_quicker", return_value=False):
        predictor = Predictor(model, gpu=False, threads=threads, expected=batch)

    planes = np.ascontiguousarray(pixels.transpose(0, 3, 1, 2))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(to_onnx(model), options)

    runs = {
        "cnn": lambda: predictor.predictions(pixels),
        "ONNX Runtime": lambda: session.run(None, {INPUT: planes})[0],
    }
    np.testing.assert_allclose(*(run() for run in runs.values()), rtol=1e-3)
    speeds = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            # ONNX Runtime's idle threads spin for a while, and would slow whatever came next.
            time.sleep(0.2)
            speeds[name].append(batch / seconds(run))
    return [median(each) for each in speeds.values()]


def seconds(run) -> float:
    """The median of a fifth of a second's runs, or one run if it takes longer."""
    times = []
    while sum(times) < 0.2:
        times.append(timeit.timeit(run, number=1))
    return median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=PRESETS)
    parser.add_argument("--threads", type=int, default=usable_cores())
    options = parser.parse_args()
    print(f"{describe_machine('onnxruntime')}; {options.threads} threads")
    for preset, batch in product(options.presets, BATCHES):
        ours, theirs = compare(preset, batch, options.threads)
        speeds = f"cnn {ours:6.1f}/s | ONNX Runtime {theirs:6.1f}/s | {ours / theirs:.2f}x"
        print(f"{speeds} | {preset}, batch {batch}", flush=True)


if __name__ == "__main__":
    main()
