"""The resnet18 preset's forward pass beside ONNX Runtime: python -m benchmarks.inference"""

import time
from statistics import median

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

BATCH, SHAPE, CLASSES, ROUNDS = 16, Shape(224, 224, 3), 1000, 7


def main() -> None:
    rng = np.random.default_rng(0)
    network = build(resolve("resnet18", SHAPE), SHAPE, CLASSES)
    weights, pixels = initial_weights(network, rng), rng.random((BATCH, *SHAPE), np.float32)
    untouched = Preprocessing((0,) * 3, (1,) * 3, 1, "resize")
    model = Model(
        network, weights, Classification(tuple(map(str, range(CLASSES)))), untouched, "nothing"
    )
    predictor = Predictor(model, gpu=False, threads=None, expected=BATCH)

    planes = np.ascontiguousarray(pixels.transpose(0, 3, 1, 2))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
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
            time.sleep(0.3)
            run()
            started = time.perf_counter()
            run(), run()
            speeds[name].append(2 * BATCH / (time.perf_counter() - started))
    ours, theirs = map(median, speeds.values())
    print(describe_machine("onnxruntime"))
    print(f"cnn {ours:.0f}/s | ONNX Runtime {theirs:.0f}/s | {ours / theirs:.2f}x")


if __name__ == "__main__":
    main()
