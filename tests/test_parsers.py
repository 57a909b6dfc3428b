"""Whatever is given as a matrix, a kernel or an architecture works or is a CnnError."""

import io
import random
import tracemalloc
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from cnn_cli.errors import CnnError
from cnn_cli.filtering.kernels.parsing import parse_kernel
from cnn_cli.graph.tensors import Shape
from cnn_cli.io.matrices import text
from cnn_cli.nn.layers import build
from cnn_cli.nn.presets import PRESETS, resolve
from cnn_cli.views import layer_table
from tests.io.test_notation import PRINTOUTS

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ROUNDS = 2000
PIECES = [*"[](){}|;,:#=*/\\\"'.-+ex0919 \t\n\r\x1b\u2212\u0663\u00b2", "nan", "1e308", "9" * 5000]
MATRICES = [*PRINTOUTS, "1 2; 3 4 | 5 6; 7 8", '"1,5";2\n3;4\n', "# channel 1\n1\t2\n|\n3\t1/4\n"]
NAMES = ["unsharp:1:1", "box:3", "dog:1:2", "motion:9:45", "gabor:4:45", "log:1", "random:3:2"]


def mangled(samples, rounds):
    rng = random.Random(0)
    for _ in range(rounds):
        sample = rng.choice(samples)
        for _ in range(rng.randint(1, 3)):
            cut = rng.randrange(len(sample) + 1)
            piece = rng.choice([*PIECES, "", sample[cut:][:5]])
            sample = sample[:cut] + piece + sample[cut + rng.randint(0, 3) :]
        yield sample


def survivors(parse, samples, rounds=None):
    """The results that `parse` gives; it must refuse some samples and accept others."""
    results, rounds = [], rounds or ROUNDS
    for sample in mangled(samples, rounds):
        with suppress(CnnError):
            results.append(parse(sample))
    assert 0 < len(results) < rounds
    return results


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue().decode("latin-1")


@pytest.mark.parametrize("parse", [text.parse_typed, text.parse_file])
def test_a_mangled_matrix_prints_and_reads_back(parse):
    for matrix in survivors(lambda sample: parse(sample, "m"), MATRICES):
        printed = text.format_matrix(list(matrix.transpose(2, 0, 1)), " ")
        np.testing.assert_allclose(text.parse_file(printed, "m"), matrix, rtol=1e-8)


def test_mangled_kernels():
    for kernel in survivors(parse_kernel, [*NAMES, "3x2: 1,-,3 4,nan,6", "1/9 [1 1; 1 1]"]):
        assert kernel.weights.ndim == 4
        assert np.isfinite(kernel.masses).all()
        assert not set(kernel.name) & set('<>:"/\\|?*\n\r\t')


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("name", "sample"),
    [
        ("k.json", "[[1, 2.5], [3, 4]]"),
        ("k.mat", "# a note\n2 2 4 128\n1 2\n3 4\n"),
        ("k.npy", npy(np.ones((2, 1, 2, 2), np.float32))),
    ],
    ids=["json", "mat", "npy"],
)
def test_mangled_kernel_files(tmp_path, name, sample):
    def parse(contents):
        (tmp_path / name).write_bytes(contents.encode("latin-1", "replace"))
        return parse_kernel(str(tmp_path / name))

    for kernel in survivors(parse, [sample], ROUNDS // 4):
        assert kernel.weights.size
        assert np.isfinite([*kernel.weights.flat, *kernel.bias]).all()


def test_mangled_architectures_make_a_table():
    def table(arch):
        network = build(resolve(arch, shape := Shape(28, 28, 1)), shape, 10)
        return layer_table.table(network), layer_table.working(network), network

    samples = [
        PRESETS["lenet5"],
        "res(conv(4,3x3,2,same), skip=[conv(4,1,2)]), avgpool(2,ceil=True)",
    ]
    for lines, _, network in survivors(table, samples):
        assert len(lines) == len(network.nodes) + 3


@pytest.mark.parametrize(
    ("contents", "limit"),
    [
        (lambda: "1\n" * 1_000_001, "1,000,000 lines"),
        (lambda: "1 " * 5_000_001, "10,000,000 characters"),
        (lambda: "1 " * 100_000 + "\n1" * 200, "20,000,000 numbers"),
        (lambda: "[" * 1_000_001, "1,000,000 rows"),
        (lambda: f'"{"1" * 200_000}"', "field limit"),
    ],
)
def test_a_matrix_past_a_limit_is_refused(contents, limit):
    with pytest.raises(CnnError, match=limit):
        text.parse_file(contents(), "m")


def test_a_matrix_takes_little_more_memory_than_its_values():
    contents = (",".join(["123"] * 300) + "\n") * 300
    tracemalloc.start()
    matrix = text.parse_file(contents, "m")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * matrix.nbytes


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("gaussian:256.125", "the limit is 2,049"),
        ("random:1:10001", "10,000 filters"),
        ("random:2049:5", "20,000,000 weights"),
        ("1e308 1e308", "too large"),
        (f"{'9' * 5000}x1: 1", "not a number"),
    ],
    ids=lambda value: value[:20],
)
def test_a_kernel_past_a_limit_is_refused(spec, cause):
    with pytest.raises(CnnError, match=cause):
        parse_kernel(spec)


@pytest.mark.skipif(not Path("/dev/zero").exists(), reason="needs an endless file")
def test_an_endless_file_is_refused():
    with pytest.raises(CnnError, match="too large for a kernel"):
        parse_kernel("/dev/zero")
    with pytest.raises(CnnError, match="longer than"):
        resolve("/dev/zero", Shape(1, 1, 1))


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("k.mat", b"MATLAB 5.0 MAT-file\0\xff", "MATLAB's .mat"),
        ("k.mat", b"1 1 1 nan\n1\n", "offset nan"),
        ("k.mat", b"\r\n2 1\r\n1 x\r\n", "line 3: 'x'"),
        ("k.xlsx", b"PK\3\4\0\0\xff", "not UTF-8 text"),
        ("k.json", b'[[1, null], [true, "2"]]', "not a grid of numbers"),
        ("k.json", b"[]" * 1_000_001, "1,000,000 rows"),
        ("k.json", b"[" * 100_000, "not a grid of numbers"),
        ("k.npy", npy(np.ones(1)).replace("(1,), }" + " " * 12, f"({10**12},), }}"), "k.npy: it"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_kernel_file_is_named(tmp_path, name, contents, cause):
    (tmp_path / name).write_bytes(
        contents if type(contents) is bytes else contents.encode("latin-1")
    )
    with pytest.raises(CnnError, match=cause):
        parse_kernel(str(tmp_path / name))
