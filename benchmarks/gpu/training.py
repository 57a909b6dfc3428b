"""The five networks on the GPU, beside eager PyTorch and torch.compile."""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from statistics import geometric_mean, median

import numpy as np

from benchmarks.measure import CNN, run, save_learnable
from benchmarks.networks import FIVE, Job

BATCHES = (128, 1024)
SAMPLES = 51_200
EPOCHS = 3
EAGER = [{"layout": layout, "bf16": bf16} for layout in ("last", "first") for bf16 in (True, False)]


def compare(job: Job, everyone_ready, turn) -> dict[str, float]:
    """Every job compiles at the same time, and then is timed with the others idle."""
    import torch

    from benchmarks.peers.training import epochs

    torch.set_float32_matmul_precision("high")
    with tempfile.TemporaryDirectory() as folder:
        data = save_learnable(job, SAMPLES // job.batch, folder)
        command = [*CNN, "train", data, "--gpu", "--arch", job.arch, "--batch-size", job.batch]
        command += ["--lr", 0.001, "--augment", "none", "--val", 0, "--json", "-o", f"{folder}/m"]
        with np.load(data) as arrays:
            images, labels = arrays["x_train"], arrays["y_train"]

        def peer(count, **mode):
            settings = {"batch": job.batch, "rate": 0.001, "device": "cuda"}
            return epochs(job.network, images[:count], labels[:count], **settings, **mode)

        try:
            run([*command, "--epochs", 1])
            compiled = peer(100 * job.batch, compiled=True, **EAGER[0])
            next(compiled)
        finally:
            everyone_ready.wait()
        with turn:
            # cuDNN picks its algorithms by timing them, so eager runs start only on an idle card.
            trials = [peer(20 * job.batch, **mode) for mode in EAGER]
            speeds = [[next(trial) for _ in range(2)][-1][1] for trial in trials]
            eager = peer(100 * job.batch, **EAGER[speeds.index(max(speeds))])
            ours = run([*command, "--epochs", EPOCHS + 1]).records[: EPOCHS + 1]
            assert ours[-1]["loss"] < ours[0]["loss"]
            rounds = [(next(eager)[1], next(compiled)[1]) for _ in range(EPOCHS)]
    return {
        "cnn": median(it["images_per_second"] for it in ours[1:]),
        "eager": median(it[0] for it in rounds),
        "compiled": median(it[1] for it in rounds),
    }


def main() -> None:
    jobs = [job._replace(batch=batch) for batch in BATCHES for job in FIVE]
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(jobs), context) as pool:
        everyone_ready, turn = manager.Barrier(len(jobs)), manager.Lock()
        futures = [pool.submit(compare, job, everyone_ready, turn) for job in jobs]
        results = [future.result() for future in futures]
    for job, speeds in zip(jobs, results, strict=True):
        ours = speeds["cnn"]
        peers = (
            f"{name} {speeds[name]:9,.0f}/s {ours / speeds[name]:5.2f}x"
            for name in ("eager", "compiled")
        )
        print(f"{job.name:7}{job.batch:5} | cnn {ours:10,.0f}/s", *peers, sep=" | ")
    for name in ("eager", "compiled"):
        ratios = [speeds["cnn"] / speeds[name] for speeds in results]
        print(f"{name}: geometric mean {geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
