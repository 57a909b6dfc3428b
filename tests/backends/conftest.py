import numpy as np
import pytest

from cnn_cli.backends.cpu.backend import CpuBackend
from cnn_cli.backends.cpu.machine import host
from cnn_cli.backends.devices import array_module
from cnn_cli.backends.reference import ReferenceBackend
from cnn_cli.errors import CnnError


def real_cupy():
    try:
        return array_module(gpu=True)
    except CnnError as error:
        pytest.skip(error.message)


@pytest.fixture(scope="session", params=["numpy", "stand-in", "cpu", "cpu-256", "cpu-128", "cupy"])
def backend_name(request):
    return request.param


@pytest.fixture
def backend(backend_name, request, monkeypatch):
    """Every back end that computes in float32. The CPU's runs at each vector width."""
    if backend_name == "numpy":
        yield ReferenceBackend(np)
    elif backend_name == "stand-in":
        cupy = request.getfixturevalue("strict_cupy")
        yield ReferenceBackend(cupy)
        assert cupy.calls
    elif backend_name == "cupy":
        yield ReferenceBackend(real_cupy())
    else:
        monkeypatch.setenv("CNN_VECTOR_BITS", backend_name.partition("-")[2] or "512")
        host.cache_clear()
        yield CpuBackend(3 if backend_name == "cpu-128" else 2, notify=print)
        host.cache_clear()
