"""What is particular to the tuned CPU back end: its choice of kernels, threads and cache."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from cnn_cli.backends import code_cache
from cnn_cli.backends.cpu import library, teams
from cnn_cli.backends.cpu.backend import CpuBackend
from cnn_cli.backends.cpu.direct import Direct
from cnn_cli.backends.cpu.machine import host
from cnn_cli.backends.cpu.winograd import Winograd
from cnn_cli.runtime.forward import ForwardPass
from cnn_cli.runtime.weights import to_store
from tests.backends.cases import FLOAT64, LAYER_CASES, Case, assert_close, between

DEEP = Case(
    "conv(32,3,pad=1), bn, silu, res(conv(32,3,pad=1), bn, gelu), avgpool(2), "
    "conv(96,3,pad=1), bn, tanh, dropout(0.1), dense(70), tanh, dense",
    (24, 20, 3),
    batch=37,
)


def cpu(threads=2):
    return CpuBackend(threads, notify=print)


@pytest.mark.parametrize(
    ("case", "kernels"),
    [
        (between("conv(48,3)", 32, (10, 10), 19), {"winograd_output_3", "winograd_input_6_back"}),
        (between("conv(33,5,pad=2)", 31, (11, 8)), {"winograd_output_5", "winograd_filter_5_back"}),
        (between("conv(33,7,pad=3)", 47, (9, 8)), {"winograd_output_7", "winograd_input_8_back"}),
        (between("conv(48,3,pad=2,dilation=2)", 47, (15, 16), 3), {"winograd_output_3_back"}),
        (between("conv(17,3,pad=1,groups=17)"), {"depthwise", "depthwise_back"}),
        (between("bn, relu, maxpool(2)"), {"max_pool", "pool_back", "norm_back", "update"}),
    ],
    ids=lambda it: str(sorted(it) if isinstance(it, set) else it),
)
def test_the_cases_reach_the_kernels_that_they_are_for(case, kernels):
    assert kernels <= case.train(cpu()).program.step.kernels


@pytest.mark.parametrize("layer", ["conv(150,3,pad=1)", "conv(150,3,stride=2)"])
@pytest.mark.parametrize("threads", [1, 3, 16])
def test_large_weights_are_divided_among_the_threads(layer, threads, monkeypatch):
    blocks = []
    for kind in (Direct, Winograd):
        monkeypatch.setattr(kind, "block_gradient", spied(kind.block_gradient, blocks))
    case = between(layer, 113, (7, 8), batch=9)
    assert_close(case.train(cpu(threads)).gradients, case.train(FLOAT64).gradients, 1e-4)
    assert "conv2" in blocks


def spied(method, names):
    return lambda self, *block: names.append(self.node.name) or method(self, *block)


@pytest.mark.parametrize("threads", [1, 2, 5, 16, 64])
def test_any_number_of_threads_gives_the_reference_result(threads):
    settings = {"steps": 2, "rate": 0.01}
    step, expected = DEEP.train(cpu(threads), **settings), DEEP.train(FLOAT64, **settings)
    assert_close(step.gradients, expected.gradients, 1e-4)
    assert_close(step.weights, expected.weights, 1e-4)


@pytest.mark.parametrize("case", LAYER_CASES, ids=str)
def test_threads_that_share_an_image_give_the_result_of_one(case, monkeypatch):
    monkeypatch.setattr(teams, "_MACS_A_THREAD", 1)
    case = replace(case, batch=4)
    np.testing.assert_array_equal(case.log_probabilities(cpu(6)), case.log_probabilities(cpu(2)))


def test_one_image_keeps_every_thread_busy():
    case = between("conv(96,3,stride=2)", 96, (64, 64), batch=1)
    store, scaling = to_store(case.network, case.weights, cpu()), np.ones((2, 3), np.float32)
    forward = ForwardPass(case.images, case.network, store, cpu(3), tuple(scaling), batch=1)
    assert [len(calls) > 0 for calls in forward._program.step.threads] == [True] * 3


@pytest.mark.parametrize(
    "case",
    [
        between("conv(160,1)", 128, (9, 8), 7),
        between("conv(160,3,stride=2,pad=1)", 128, (3, 4), 7),
        between("conv(128,1)", 65, (3, 2)),
    ],
    ids=str,
)
def test_wide_maps_are_copied_into_panels_for_the_weights_gradient(case):
    step = case.train(cpu())
    assert "copy_vectors" in step.program.step.kernels
    assert_close(step.gradients, case.train(FLOAT64).gradients, 1e-4)


@pytest.mark.parametrize("seed", range(40))
def test_depthwise_layers_with_any_window_match_the_reference(seed):
    rng = np.random.default_rng(seed)
    size, stride, gap = (tuple(rng.integers(1, top, 2).tolist()) for top in (5, 4, 3))
    pad, channels = tuple(rng.integers(0, 5, 4).tolist()), int(rng.integers(2, 40))
    layer = f"conv({channels},{size},{stride},{pad},{gap},{channels})"
    spans = (np.array(size) - 1) * gap + 1 - np.reshape(pad, (2, 2)).sum(axis=1)
    case = between(layer, channels, tuple(np.maximum(spans, rng.integers(1, 9, 2)).tolist()))
    assert_close(case.train(cpu()).gradients, case.train(FLOAT64).gradients, 1e-4)


def test_attention_takes_many_queries_a_block_at_a_time():
    case = between("attention(2)", 6, (23, 25), batch=3)
    assert_close(case.train(cpu()).gradients, case.train(FLOAT64).gradients, 1e-4)


def test_batch_norm_keeps_a_small_variance_beside_a_large_mean():
    case = Case("bn, dense", (16, 16, 3), batch=8)
    images = case.images + np.float32(1000)
    expected = case.train(FLOAT64, images=images)
    assert_close(case.train(cpu(), images=images).gradients, expected.gradients, 1e-3)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache folder, and a compiler that counts its runs."""
    library.load(print)
    members, path, runs = code_cache.read(library.cache_file()), tmp_path / "cnn" / "cpu.zip", []
    monkeypatch.setattr(library, "cache_file", lambda: path)
    monkeypatch.setattr(code_cache, "build", lambda _: runs.append(1) or members)
    monkeypatch.setattr(library, "_loaded", {})

    def start():
        """As a new process would. Returns the notices."""
        library._loaded.clear()
        notices = []
        case, backend = between("relu"), CpuBackend(1, notices.append)
        assert_close(case.log_probabilities(backend), case.log_probabilities(FLOAT64), 1e-4)
        return notices

    return path, runs, start


def test_only_the_first_run_compiles_and_says_so(cache):
    _, runs, start = cache
    assert "Compiling" in start()[0]
    assert start() == []
    assert len(runs) == 1


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped"])
def test_a_damaged_cache_is_rebuilt(cache, damage):
    path, runs, start = cache
    start()
    whole = path.read_bytes()
    middle = len(whole) // 2
    flipped = whole[:middle] + bytes(byte ^ 1 for byte in whole[middle : middle + 200])
    damaged = {"empty": b"", "cut": whole[:middle], "flipped": flipped + whole[middle + 200 :]}
    path.write_bytes(damaged[damage])
    start()
    assert len(runs) == 2
    assert path.read_bytes() == whole


def test_with_nowhere_to_write_it_compiles_afresh(cache):
    path, runs, start = cache
    path.parent.write_text("a file where the folder would go")
    start()
    assert str(path.parent) in start()[-1]
    assert len(runs) == 2


def test_each_vector_width_has_its_own_cache(monkeypatch):
    if host().lanes == 4:
        pytest.skip("this processor has only the narrowest vectors")
    wide = library.cache_file()
    monkeypatch.setenv("CNN_VECTOR_BITS", "128")
    host.cache_clear()
    narrow = library.cache_file()
    host.cache_clear()
    assert narrow != wide


def test_kernels_compile_to_neon():
    program = """
import llvmlite.binding as llvm
from cnn_cli.backends.cpu import machine
machine.host = lambda: machine.Machine("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon", 4, 32)
from cnn_cli.backends.cpu.kernels import build, registry
llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
target = build.target_machine(machine.host())
for name, function in registry.KERNELS.items():
    module = build.standalone_module(name, function, target)
    for defined in module.functions:
        assert "llvm.x86" not in defined.name
    module.triple, module.data_layout = machine.host().triple, str(target.target_data)
    if name == "product":
        print(target.emit_assembly(module))
    assert target.emit_object(module)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    if "No available targets" in result.stderr:
        pytest.skip("this build of LLVM cannot compile for Arm")
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("fmla\tv") >= 24
