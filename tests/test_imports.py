"""The layering of the package, and what each quick command is allowed to load."""

import ast
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cnn_cli
from cnn_cli.graph.tensors import Shape
from cnn_cli.models.model import Model, Preprocessing, save_model
from cnn_cli.nn.layers import build
from cnn_cli.nn.presets import resolve
from cnn_cli.tasks.task import Classification

PACKAGE = Path(cnn_cli.__file__).parent
TIERS = [
    {
        "__init__",
        "__version__",
        "concurrency",
        "cores",
        "errors",
        "geometry",
        "interrupts",
        "progress",
    },
    {"graph"},
    {"nn"},
    {"backends", "data", "io", "models", "parallel", "runtime", "tasks"},
    {"doctor", "filtering", "inference", "training"},
    {"cli", "views"},
    {"__main__", "api"},
]
TIER_OF = {part: tier for tier, parts in enumerate(TIERS) for part in parts}


def nodes():
    """Every syntax node in the package, with its file and the part that the file belongs to."""
    for file in PACKAGE.rglob("*.py"):
        part = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_bytes())):
            yield file, part, node


def imported(node):
    if isinstance(node, ast.ImportFrom):
        assert not node.level, "imports are absolute"
        return [f"{node.module}.{alias.name}" for alias in node.names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def test_imports_point_one_way():
    for file, part, node in nodes():
        for name in imported(node):
            library, *inner = name.split(".")
            if library == "cnn_cli":
                assert TIER_OF[inner[0]] <= TIER_OF[part], f"{file} imports {name}"
            elif TIER_OF[part] <= TIER_OF["nn"]:
                assert library in sys.stdlib_module_names, f"{file} imports {name}"
            else:
                assert library not in ("torch", "scipy"), f"{file} imports {name}"
                assert part in ("cli", "views") or library not in ("rich", "typer"), (
                    f"{file} imports {name}"
                )


def test_only_the_command_line_prints():
    printers = {part for _, part, node in nodes() if getattr(node, "id", None) == "print"}
    assert printers == {"cli", "views"}


def libraries_loaded(*arguments, folder=None):
    command = [sys.executable, "-X", "importtime", "-m", "cnn_cli", *map(str, arguments)]
    timings = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
    loaded = {line.split("|")[-1].strip().split(".")[0] for line in timings.splitlines()}
    assert "typer" in loaded
    return loaded


@pytest.mark.parametrize(
    "line",
    [
        "--help",
        "train --help",
        "shape --h 32 --f 5 --p same --explain",
        "shape --h 32 --f 3 --out 32 --solve p",
        "shape --arch auto --input 28x28x1 --json",
    ],
)
def test_help_and_shape_load_nothing_heavy(line):
    assert not libraries_loaded(*line.split()) & {"numpy", "PIL", "pydantic", "rich"}


@pytest.mark.parametrize("line", ["convolve -k edge -o out.png", "pool -o out.png", "predict"])
def test_small_jobs_load_no_compiler(line, samples, tmp_path):
    shape = Shape(28, 28, 1)
    network = build(resolve("lenet5", shape), shape, 10)
    weights = {p.name: np.zeros(p.shape, np.float32) for p in network.parameters}
    steps = Preprocessing((0.0,), (1.0,), 255, "digit")
    model = Model(network, weights, Classification(tuple("0123456789")), steps, "nothing")
    save_model(model, tmp_path / "model.safetensors")
    loaded = libraries_loaded(*line.split(), samples / "digits" / "7.png", folder=tmp_path)
    assert not loaded & {"numba", "llvmlite", "pydantic"}
