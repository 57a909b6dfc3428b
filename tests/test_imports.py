"""The layering of the package, and what each quick command is allowed to load."""

import ast
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import cnn_cli
from cnn_cli.graph.tensors import Shape
from cnn_cli.models.file import save_model
from cnn_cli.models.model import Model, Preprocessing
from cnn_cli.nn.layers import build
from cnn_cli.nn.presets import resolve
from cnn_cli.tasks.task import Classification

PACKAGE = Path(cnn_cli.__file__).parent
ROOT = Path(__file__).parents[1]
ORDER = [
    ["__init__", "errors", "interrupts", "progress"],
    ["cores", "geometry"],
    ["concurrency", "options"],
    ["graph"],
    ["nn"],
    ["io", "tasks"],
    ["backends"],
    ["parallel"],
    ["models"],
    ["data"],
    ["runtime"],
    ["doctor", "filtering", "inference", "training"],
    ["views"],
    ["api", "cli"],
    ["__main__"],
]
"""A part of the package imports only those on earlier lines, never one that shares its line."""
LEVEL = {part: level for level, parts in enumerate(ORDER) for part in parts}
MOST_FILES = 22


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


def imports():
    """The file, its part, the imported library, and for cnn_cli the imported part."""
    for file, part, node in nodes():
        for name in imported(node):
            library, *inner = name.replace("__version__", "__init__").split(".")
            yield file.relative_to(PACKAGE).as_posix(), part, library, inner and inner[0]


def test_imports_point_one_way():
    upward = {
        f"{file} imports {other}"
        for file, part, library, other in imports()
        if library == "cnn_cli" and other != part and LEVEL[other] >= LEVEL[part]
    }
    assert not upward


@pytest.mark.parametrize(
    ("name", "users"),
    [("typer", {"cli"}), ("rich", {"cli", "views"}), ("torch", set()), ("scipy", set())],
)
def test_a_library_is_used_only_where_it_belongs(name, users):
    assert {part for _, part, library, _ in imports() if library == name} <= users


def test_the_graph_and_the_layers_need_only_the_standard_library():
    libraries = {library for _, part, library, _ in imports() if LEVEL[part] <= LEVEL["nn"]}
    assert libraries - sys.stdlib_module_names == {"cnn_cli"}


def test_no_folder_is_a_heap():
    trees = PACKAGE, ROOT / "tests", ROOT / "benchmarks"
    counts = Counter(file.parent for tree in trees for file in tree.rglob("*.py"))
    assert not {folder: count for folder, count in counts.items() if count > MOST_FILES}


def test_the_folders_of_tests_mirror_the_package():
    folders = {file.parent.relative_to(ROOT / "tests") for file in ROOT.glob("tests/**/*.py")}
    assert {it for it in folders if not (PACKAGE / it).is_dir()} == {Path("stored")}


def test_the_api_loads_no_command_line():
    program = "import sys, cnn_cli; cnn_cli.pool([[1, 2], [3, 4]], mode='avg'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "cnn_cli.api" in loaded
    assert not {"typer", "cnn_cli.cli"} & set(loaded)


def test_only_the_command_line_and_the_views_print():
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
