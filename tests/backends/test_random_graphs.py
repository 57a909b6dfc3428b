"""Layers in random company, where fusion, shared buffers and teams of threads meet."""

import random

import pytest

from cnn_cli.backends.cpu import teams
from cnn_cli.backends.cpu.backend import CpuBackend
from cnn_cli.runtime.check_cases import Case
from cnn_cli.runtime.self_check import Check, measure


def same_shape(rng, channels, depth=0):
    """One to three layers that keep a map's shape."""
    heads = rng.choice([it for it in (1, 2, 3, 4) if channels % it == 0])
    layers = [
        *("gelu", "hardswish", "leakyrelu(0.2)", "relu6", "ln", "scale", "dropout(0.2)"),
        f"conv({channels},{rng.choice([1, 3, 5, 7])},pad=same,groups={channels})",
        f"conv({channels},3,pad=same,groups={heads})",
        f"convt({channels},3,pad=1)",
        f"attention({heads})",
        f"select({rng.sample(range(channels), channels)})",
        "upsample(2,bilinear), avgpool(2)",
        f"gate(gmp, conv({channels},1), sigmoid)",
    ]
    if depth < 2:
        first, second = (same_shape(rng, channels, depth + 1) for _ in range(2))
        layers += [f"res({first})", f"res({first}, skip=[{second}])", f"gate({second})"]
        layers += [f"concat([], [{first}], []), conv({channels},1)"]
    return ", ".join(rng.choices(layers, k=rng.randint(1, 3)))


@pytest.mark.parametrize("seed", range(30))
def test_the_cpu_agrees_with_the_reference(seed, monkeypatch):
    monkeypatch.setattr(teams, "_MACS_A_THREAD", 1)
    rng = random.Random(seed)
    channels = rng.choice([4, 12, 17, 24])
    middle, end = rng.choice([("tokens", "token_pool(both)"), ("tanh", "gap"), ("silu", "flatten")])
    before, after = same_shape(rng, channels), same_shape(rng, channels)
    arch = f"conv({channels},1), {before}, {middle}, {after}, {end}, dense"
    case = Case(arch, (rng.randint(1, 7), rng.randint(2, 7), 3), rng.choice([1, 3, 5]))
    finding = measure("cpu", CpuBackend(rng.randint(1, 3), print), Check(arch, case))
    assert finding.ok, finding
