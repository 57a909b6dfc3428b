"""The arithmetic of `cnn convolve`, its kernels, and its errors."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import signal

from cnn_cli.graph.tensors import Shape
from cnn_cli.models.file import save_model
from cnn_cli.models.model import Model, Preprocessing
from cnn_cli.nn.grammar import parse
from cnn_cli.nn.layers import build
from cnn_cli.tasks.task import Classification

GRID = "1 2 3; 4 5 6; 7 8 9"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([GRID, "-k", "1 0; 0 -1"], "-4 -4\n-4 -4"),
        ([GRID, "-k", "1 0; 0 -1", "--flip"], "4 4\n4 4"),
        ([GRID, "-k", "[[1,1],[1,1]]", "--dilation", "2"], "20"),
        ([GRID, "-k", "3x1: 1,0,-1"], "-2\n-2\n-2"),
        ([GRID, "-k", "1/9 1/9 1/9; 1/9 1/9 1/9; 1/9 1/9 1/9"], "5"),
        (["-1 2; 3 4", "-k", "-1 1"], "3\n1"),
        (["0 0 1 0 0", "-k", "1 2", "--padding", "same"], "0 2 1 0 0"),
        (["1 2 3 4", "-k", "1 1 1", "--stride", "2", "--padding", "same"], "6 7"),
        (["1 2", "-k", "1 10", "--padding", "full", "--border", "-1"], "9 21 -8"),
        (["1 2", "-k", "1 10", "--padding", "full", "--border", "wrap"], "12 21 12"),
        (["1 2 | 10 20", "-k", "1 1 | 2 0"], "23"),
        (["1 2 | 10 20", "-k", "1 1"], "# channel 1\n3\n\n# channel 2\n30"),
        (["2 6 0", "-k", "1 3", "--normalize"], "5 1.5"),
        (["2 6 0", "-k", "-4 4", "--normalize"], "4 -6"),
        (["1 2 3", "-k", "1", "--scale", "2", "--bias", "-3", "--activation", "relu"], "0 1 3"),
        (["0 1", "-k", "1", "--activation", "sigmoid"], "0.5 0.731058579"),
        (["1 2 3 4", "-k", "1", "--stride", "2", "--bias", "1", "--then", "1 1"], "6"),
    ],
)
def test_worked_examples(cnn, arguments, expected):
    assert cnn("convolve", *arguments) == (0, f"{expected}\n".encode(), "")


@pytest.mark.parametrize(
    ("shape", "kernel", "options", "expected"),
    [
        ((5, 5), (3, 3), [], (3, 3)),
        ((5, 5), (3, 3), ["--stride", 2], (2, 2)),
        ((5, 5, 3), (2, 3, 3, 3), ["--stride", 2, "--padding", 1], (3, 3, 2)),
        ((56, 56, 5), (10, 5, 3, 3), ["--stride", 2], (27, 27, 10)),
        ((5, 5), (3, 3), ["--then", "k.npy"], (1, 1)),
    ],
)
def test_textbook_sizes(cnn, shape, kernel, options, expected):
    np.save("x.npy", np.ones(shape, np.float32))
    np.save("k.npy", np.ones(kernel))
    assert cnn("convolve", "x.npy", "-k", "k.npy", *options, "-o", "y.npy").status == 0
    assert np.load("y.npy").shape == expected


@pytest.mark.parametrize(
    ("dtype", "written"),
    [
        ("u1", "f4"),
        ("i2", "f4"),
        ("i8", "f4"),
        ("u4", "f4"),
        ("?", "f4"),
        ("f2", "f4"),
        (">f8", "f8"),
    ],
)
def test_arrays_give_signed_floats(cnn, dtype, written):
    np.save("x.npy", np.array([[1, 0, 1]], dtype))
    assert cnn("convolve", "x.npy", "-k", "1 -2").status == 0
    np.testing.assert_array_equal(
        np.load("x_custom.npy"), np.array([[1, -2]], written), strict=True
    )


def test_a_layers_axes_and_biases(cnn):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(6, 7, 3)), rng.normal(size=(2, 4, 3, 5))
    np.save("x.npy", x)
    np.save("k.npy", weights)
    outcome = cnn("convolve", "x.npy", "-k", "k.npy", "--layout", "hwio", "--bias", "0,1,2,3,4")
    assert "as [height, width, channels, filters]" in outcome.err
    maps = [signal.correlate(x, weights[..., f], "valid") + f for f in range(5)]
    np.testing.assert_allclose(np.load("x_k.npy"), np.dstack(maps))


def test_a_models_layer_brings_its_bias_stride_padding_and_groups(cnn):
    network = build(parse("conv(4,3,stride=2,pad=1,groups=2), gap, dense"), Shape(7, 7, 2), 2)
    rng = np.random.default_rng(0)
    weights = {p.name: rng.normal(size=p.shape).astype("f4") for p in network.parameters}
    steps = Preprocessing((0, 0), (1, 1), 255, "resize")
    save_model(Model(network, weights, Classification(("a", "b")), steps, "noise"), "m.safetensors")
    np.save("x.npy", x := rng.normal(size=(7, 7, 2)))
    assert cnn("convolve", "x.npy", "-k", "m.safetensors:conv1").status == 0
    maps = [
        signal.correlate2d(x[..., f // 2], weights["conv1.weight"][f, 0], "same") for f in range(4)
    ]
    expected = np.dstack(maps)[::2, ::2] + weights["conv1.bias"]
    np.testing.assert_allclose(np.load("x_m-conv1.npy"), expected)
    cnn("export", "m.safetensors", "-o", "e.onnx")
    assert cnn("convolve", "x.npy", "-k", "e.onnx:conv1").status == 0
    np.testing.assert_allclose(np.load("x_e-conv1.npy"), expected)
    assert "Did you mean 'conv1'?" in cnn("convolve", "x.npy", "-k", "m.safetensors:conv2").err


@pytest.mark.parametrize(
    ("matrix", "kernel", "printed"),
    [
        ("1 1 1 2", "0.1 0.2 -0.3", "0 -0.3"),
        ("0.1 0.2 | 0.3 0", "1 1 | -1 5", "0"),
        ("1e-30 1e30 inf nan", "1", "1e-30 1e+30 inf nan"),
        ("1e308 1.5e308", "-1 1", "5e+307"),
        ("1 1.000000000001", "-1 1", "1.0000889e-12"),
    ],
)
def test_only_a_sum_that_cancels_is_printed_as_zero(cnn, matrix, kernel, printed):
    assert cnn("convolve", matrix, "-k", kernel).out == f"{printed}\n"


def test_random_kernels_follow_the_seed(cnn):
    first, again, other = (
        cnn("convolve", f"{GRID} | {GRID}", "-k", "random:3:4", "--seed", seed).out
        for seed in (1, 1, 2)
    )
    assert first == again != other
    assert first.count("# channel") == 4


@pytest.mark.parametrize(
    ("name", "contents", "expected"),
    [
        ("k.csv", "1,0\r\n0,2\r\n", "9"),
        ("k.json", "[\n [1, 0],\n [0, 2]\n]", "9"),
        ("k.mat", "2 2 3 10\n1 0\n0 2\n", "13"),
        ("k.mat", "2 2\n1 0\n0 2\n", "9"),
    ],
)
def test_kernel_files(cnn, name, contents, expected):
    Path(name).write_text(contents)
    assert cnn("convolve", "1 2; 3 4", "-k", name).out == f"{expected}\n"


def test_explain_works_each_window_on_stderr(cnn):
    arguments = "convolve", "1 2; 3 4", "-k", "1 -2", "--padding", "same", "--bias", "1"
    outcome = cnn(*arguments, "--explain")
    assert outcome.stdout == cnn(*arguments).stdout
    assert "  1 2 0\n  3 4 0\n" in outcome.err
    assert "[1,0] 3*1 + 4*(-2) = -5; plus bias 1 = -4\n" in outcome.err


@pytest.mark.parametrize("kernel", ["sobel", "random:3:2", "gaussian:1"])
def test_explain_reaches_the_real_results_and_stays_short(cnn, kernel):
    np.save("x.npy", np.random.default_rng(0).normal(size=(60, 60, 3)))
    options = "--stride", 2, "--dilation", 2, "--padding", 3, "--activation", "tanh", "--explain"
    lines = cnn("convolve", "x.npy", "-k", kernel, *options, "-o", "y.npy").err.splitlines()
    worked = [float(line.rpartition("= ")[2]) for line in lines if line.startswith("  [")]
    np.testing.assert_allclose(worked, np.load("y.npy").flat[:4], rtol=1e-5)
    assert len(lines) < 100


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["photo.png", "-k", "egde"], 2, "Did you mean 'edge'?"),
        (["photo.png", "-k", "gausian:2"], 2, "Did you mean 'gaussian'?"),
        (["photo.png", "-k", "edge", "--border", "reflct"], 2, "Did you mean 'reflect'?"),
        (["photo.png", "-k", "edge", "--padding", "sme"], 2, "Did you mean 'same'?"),
        (["photo.png", "-k", "edge", "-o", "out.pgn"], 2, "Did you mean 'png'?"),
        (["photo.png", "-k", "1 2 3; 4 5"], 2, "row 2: its length is 2"),
        (["photo.png", "-k", "1 nan"], 2, "NaN"),
        (["photo.png", "-k", "3x3: 1 2"], 2, "says 3x3, but has 2"),
        (["photo.png", "-k", "gaussian:0"], 2, "SIGMA must be"),
        (["photo.png", "-k", "gaussian:1e6"], 2, "8,000,000 weights across"),
        (["photo.png", "-k", "edge:2"], 2, "too many parameters"),
        (["photo.png", "-k", "edge", "--stride", "0"], 2, "--stride"),
        (["photo.png", "-k", "edge", "--bias", "1,2"], 2, "2 values for 1 filter"),
        (["photo.png"], 2, "no kernel"),
        (["photo.png", "-k", "missing.csv"], 1, "missing.csv does not exist"),
        (["photo.png", "-k", "edge", "--padding", "100000"], 1, "the limit is"),
        (["photo.png", "-k", "edge", "--dilation", "1000000"], 1, "the limit is"),
        (
            ["photo.png", "-k", "box:9", "--padding", "valid"],
            1,
            "9x9 window is larger than its 8x8",
        ),
        (["photo.png", "-k", "1 | 1"], 1, "takes 2 channels, not 3"),
        (["photo.png", "-k", "edge", "-o", "none/out.png"], 1, "cannot write none/out.png"),
        (["1 2; 3 4", "-k", "edge"], 1, "3x3 window is larger than its 2x2"),
        (["phoot.png", "-k", "edge"], 1, "Did you mean 'photo.png'?"),
        (["damaged.png", "-k", "edge"], 1, "damaged.png is a damaged PNG"),
        (["damaged.npy", "-k", "edge"], 1, "damaged.npy is not a whole .npy"),
        (["-", "-k", "edge"], 1, "stdin is empty"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_file(cnn, arguments, status, words):
    Image.new("RGB", (8, 8)).save("photo.png")
    Path("damaged.png").write_bytes(Path("photo.png").read_bytes()[:-20])
    np.save("damaged.npy", np.array([[{}]]))
    before = set(Path().iterdir())
    outcome = cnn("convolve", *arguments)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (status, "", 1)
    assert words in outcome.err
    assert set(Path().iterdir()) == before


def test_json_holds_a_text_result(cnn):
    record = json.loads(cnn("convolve", "-1 2", "-k", "2", "--json").out)
    assert record == {"input": "-1 2", "output": "-", "error": None, "text": "-2 4\n"}


def test_gpu_without_cupy_says_what_to_install(cnn, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    outcome = cnn("convolve", GRID, "-k", "edge", "--gpu")
    assert (outcome.status, outcome.out) == (1, "")
    assert "pip install" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "unloaded"), [(["--help"], "numpy"), (["-k", "edge", "-o", "out.png"], "numba")]
)
def test_only_what_is_needed_is_imported(samples, tmp_path, arguments, unloaded):
    script = "import sys; from cnn_cli.cli.main import run; print(run(sys.argv[1:]), *sys.modules)"
    command = [sys.executable, "-c", script, "convolve", samples / "camera.png", *arguments]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    status, *modules = output.splitlines()[-1].split()
    assert status == "0"
    assert unloaded not in modules
