"""Where a GPU step's time goes: python -m benchmarks.gpu.kernels BATCH [NETWORK...]"""

import sys

import cupy
import numpy as np

from benchmarks.measure import learnable
from benchmarks.networks import FIVE, Job
from cnn_cli.backends.cuda.backend import CudaBackend, CudaProgram
from cnn_cli.graph.ops.losses import CrossEntropy
from cnn_cli.runtime.trainer import Epoch, OptimizerConfig, Trainer
from cnn_cli.runtime.weights import initial_weights, to_store

REPEATS = 20


def program_for(job: Job) -> CudaProgram:
    """After one step, so that its buffers hold real values."""
    backend, network = CudaBackend(cupy, "bf16", lambda _: None), job.network
    images, labels = learnable(job, 2)
    store = to_store(network, initial_weights(network, np.random.default_rng(0)), backend)
    scaling = [cupy.asarray(np.full(job.shape.channels, it, np.float32)) for it in (1 / 64, -2)]
    epoch = Epoch(np.arange(len(labels), dtype=np.int32), None, np.arange(2, dtype=np.uint32))
    rule = OptimizerConfig("adamw", 0.01, 0.99)
    trainer = Trainer(
        images,
        labels.astype(np.int32),
        network,
        store,
        backend,
        scaling,
        CrossEntropy(),
        rule,
        epoch,
    )
    trainer.take(np.array([[1e-4, 0.9, 1, 1, 0.1]]))
    return trainer.program


def microseconds(program: CudaProgram, launches: list) -> float:
    graph, times = program.capture(launches * REPEATS), []
    for _ in range(5):
        start, stop = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        graph.launch()
        stop.record()
        stop.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, stop) * 1000 / REPEATS)
    return float(np.median(times))


def main() -> None:
    batch, *names = sys.argv[1:]
    for job in (job._replace(batch=int(batch)) for job in FIVE if job.name in names or not names):
        program = program_for(job)
        step = [launch for launch in program.lowering.step if launch.kernel != "advance"]
        print(
            f"{job.name}, batch {batch}: {microseconds(program, step):.0f} us, {len(step)} launches"
        )
        for launch in step:
            sizes = {
                key: launch.arguments[key]
                for key in ("M", "N", "K", "PITCH")
                if key in launch.arguments
            }
            alone = microseconds(program, [launch._replace(aside=False)])
            print(f"{alone:8.1f} {launch.kernel} {launch.grid} {sizes}")


if __name__ == "__main__":
    main()
