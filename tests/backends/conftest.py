import os

import numpy as np
import pytest

from cnn_cli.backends.cpu.backend import CpuBackend
from cnn_cli.backends.cpu.machine import host
from cnn_cli.backends.cuda.backend import CudaBackend
from cnn_cli.backends.devices import array_module
from cnn_cli.backends.reference import ReferenceBackend
from cnn_cli.errors import CnnError

# Triton reads this as it is imported. Kernels for a real card are compiled in other processes.
os.environ["TRITON_INTERPRET"] = "1"


def real_cupy():
    try:
        return array_module(gpu=True)
    except CnnError as error:
        pytest.skip(error.message)


@pytest.fixture(
    scope="session",
    params=["numpy", "stand-in", "cpu", "cpu-256", "cpu-128", "interpreter", "cupy", "cuda"],
)
def backend_name(request):
    return request.param


@pytest.fixture
def cupy():
    return real_cupy()


@pytest.fixture
def interpreter():
    """The GPU back end's launches, run by Triton's interpreter on the CPU."""
    pytest.importorskip("torch")
    pytest.importorskip("triton")
    from tests.backends.interpreter import InterpretedBackend

    return InterpretedBackend


@pytest.fixture
def backend(backend_name, request, monkeypatch):
    """Every back end that computes in float32. The CPU's runs at each vector width."""
    if backend_name == "numpy":
        yield ReferenceBackend(np)
    elif backend_name == "stand-in":
        yield ReferenceBackend(request.getfixturevalue("strict_cupy"))
    elif backend_name == "cupy":
        yield ReferenceBackend(real_cupy())
    elif backend_name == "cuda":
        yield CudaBackend(real_cupy(), "fp32", notify=print)
    elif backend_name == "interpreter":
        yield request.getfixturevalue("interpreter")(np.float32)
    else:
        monkeypatch.setenv("CNN_VECTOR_BITS", backend_name.partition("-")[2] or "512")
        host.cache_clear()
        yield CpuBackend(3 if backend_name == "cpu-128" else 2, notify=print)
        host.cache_clear()
