"""The stand-in must refuse what CuPy refuses, or the --gpu tests prove nothing."""

import operator

import numpy as np
import pytest

from cnn_cli.backends.devices import array_module

MIXES = {
    "device + host": lambda xp, device, host: device + host,
    "host + device": lambda xp, device, host: host + device,
    "host @ device": lambda xp, device, host: host @ device,
    "device += host": lambda xp, device, host: operator.iadd(device, host),
    "host += device": lambda xp, device, host: operator.iadd(host, device),
    "function": lambda xp, device, host: xp.maximum(device, host),
    "list of arrays": lambda xp, device, host: xp.concatenate([device, host]),
    "out": lambda xp, device, host: xp.exp(device, out=host),
    "into device": lambda xp, device, host: operator.setitem(device, ..., host),
    "into host": lambda xp, device, host: operator.setitem(host, ..., device),
    "conversion": lambda xp, device, host: np.asarray(device),
}


@pytest.mark.parametrize("mix", MIXES)
def test_host_and_device_do_not_mix(strict_cupy, mix):
    host = np.ones((2, 2))
    with pytest.raises(TypeError):
        MIXES[mix](strict_cupy, strict_cupy.asarray(host), host)


def test_device_work_is_done_and_counted(strict_cupy):
    xp = array_module(gpu=True)
    host = np.arange(4.0).reshape(2, 2)
    device = xp.asarray(host)
    device[0] += 1
    xp.multiply(device @ device.T, np.float64(2), out=device)
    assert device.get().tolist() == [[10, 16], [16, 26]]
    assert host[0, 0] == 0
    assert isinstance(device.sum(), xp.ndarray)
    assert xp.calls["matmul"] == 1
