"""With a real device, --gpu gives the pictures that the CPU does."""

import numpy as np
import pytest
from PIL import Image

from cnn_cli.backends.devices import array_module
from cnn_cli.errors import CnnError

JOBS = [
    *(("convolve", "-k", it) for it in ("edge", "sobel", "gaussian:5", "gabor:8:45", "box:31")),
    ("convolve", "-k", "sharpen", "--stride", 2, "--dilation", 2, "--border", "reflect"),
    ("convolve", "-k", "random:3:1", "--activation", "relu"),
    *(("pool", "--mode", it, "--size", 3, "--ceil") for it in ("max", "avg", "min", "median")),
]


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("job", JOBS, ids=lambda job: " ".join(map(str, job)))
def test_the_gpu_agrees_with_the_cpu(cnn, job, channels):
    try:
        array_module(gpu=True)
    except CnnError as error:
        pytest.skip(error.message)
    pixels = np.random.default_rng(0).integers(256, size=(131, 97, channels), dtype=np.uint8)
    Image.fromarray(pixels).save("in.png")
    for name, device in (("cpu.png", ()), ("gpu.png", ("--gpu",))):
        outcome = cnn(*job, "in.png", "-o", name, *device)
        assert outcome.status == 0, outcome.err
    on_cpu, on_gpu = (np.asarray(Image.open(name), int) for name in ("cpu.png", "gpu.png"))
    assert np.abs(on_cpu - on_gpu).max() <= 1
