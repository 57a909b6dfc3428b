"""The README and docs: their commands run, print what is shown, and their links lead somewhere."""

import gzip
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
from contextlib import suppress
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import onnx
import pytest

from cnn_cli.cli.main import run
from cnn_cli.data.datasets import DIGITS
from cnn_cli.models.pretrained import load_pretrained
from tests.conftest import ROOT
from tests.models.test_pretrained import or_skip
from tests.training.test_photos import paint

PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md"), *(ROOT / "samples").rglob("*.md")]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^ *(\$ )?((?:[^#\n`]*\| |mpirun -n \d+ )?cnn [-a-z]+\b.*)\n", re.MULTILINE)
SEARCH = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
# The standard data set would be downloaded, and nobody waits minutes for a test.
STAND_INS = {r" mnist(?= |$)": " ./mnist", r"--time \d+": "--time 2", r"-n 4": "-n 2"}


class Example(NamedTuple):
    line: str
    shown: str | None
    """All that it prints, where the page has a transcript."""


def blocks(language):
    for page in PAGES:
        for tag, text in FENCED.findall(page.read_text(encoding="utf-8")):
            if (tag == "python") == (language == "python"):
                yield text


def examples():
    """Each once, though several pages may show it."""
    found = {}
    for text in blocks("shell"):
        for match in COMMAND.finditer(text):
            shown = text[match.end() :].partition("\n$ ")[0].strip("\n") if match[1] else None
            found[tuple(shlex.split(match[2], comments=True)), shown] = Example(match[2], shown)
    return sorted(found.values(), key=str)


@pytest.fixture(scope="session")
def belongings(tmp_path_factory):
    """The files that the manual's reader is taken to have."""
    folder = tmp_path_factory.mktemp("reader")
    shutil.copytree(ROOT / "samples", folder / "samples")
    for seed, name in enumerate(("photos", "more-photos", "scans")):
        paint(folder / name, ("red", "blue"), count=6, seed=seed)
    (folder / "classes.txt").write_text("red\nblue\n")
    (folder / "mnist").mkdir()
    with np.load(DIGITS) as digits:
        for prefix, split in ("train", "train"), ("t10k", "test"):
            for kind, array in (
                ("images-idx3", digits[f"x_{split}"]),
                ("labels-idx1", digits[f"y_{split}"]),
            ):
                few = array[::8].squeeze().astype(np.uint8)
                header = np.array([0x800 + few.ndim, *few.shape], ">u4").tobytes()
                path = folder / "mnist" / f"{prefix}-{kind}-ubyte.gz"
                path.write_bytes(gzip.compress(header + few.tobytes()))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr("cnn_cli.data.picture_cache.cache_folder", lambda: folder / ".pictures")
        for line in (
            "train --epochs 8",
            "train photos --arch scratch --size 32 --epochs 2 -o pets.safetensors",
            "export pets.safetensors",
            "export -o mnist.onnx",
            "convolve samples/chelsea.png -k identity -o cat.jpg",
        ):
            assert run(line.split()) == 0
    foreign = onnx.load(folder / "pets.onnx")
    del foreign.metadata_props[:]
    onnx.save(foreign, folder / "theirs.onnx")
    for name in ("img.png", "photo.png", "scan.png"):
        shutil.copy(folder / "samples/camera.png", folder / name)
    shutil.copy(folder / "samples/digits/7.png", folder / "digit.png")
    shutil.copy(folder / "mnist.onnx", folder / "mnist-7.onnx")
    return folder


@pytest.fixture
def home(belongings, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(belongings, tmp_path / "home"))


def on_a_terminal(line):
    """Its status, and what it wrote there."""
    ours, theirs = os.openpty()
    settings = os.environ | {"PATH": SEARCH, "NO_COLOR": "1", "COLUMNS": "80"}
    streams = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}
    process = subprocess.Popen(["bash", "-o", "pipefail", "-c", line], env=settings, **streams)
    os.close(theirs)
    written = b""
    # Linux ends a terminal's output with an error.
    with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
        while chunk := terminal.read(4096):
            written += chunk
    return process.wait(), written.decode().replace("\r\n", "\n").strip("\n")


@pytest.mark.skipif(os.name != "posix", reason="the examples are for a POSIX shell")
@pytest.mark.parametrize("example", examples(), ids=lambda it: " ".join(it.line.split()))
def test_a_command_works_as_shown(example, home):
    line = example.line
    if re.search(r"resnet18|train photos/", line):
        or_skip(load_pretrained, "resnet18")
    if "mpirun" in line and not (shutil.which("mpirun", path=SEARCH) and find_spec("mpi4py")):
        pytest.skip("needs mpi4py and mpirun: the extra mpich")
    if "ffmpeg" in line:
        if not shutil.which("ffmpeg"):
            pytest.skip("needs ffmpeg")
        assert on_a_terminal("ffmpeg -f lavfi -i testsrc=duration=0.2 in.mp4")[0] == 0
    for pattern, stand_in in STAND_INS.items():
        line = re.sub(pattern, stand_in, line)
    if re.search(r"predict (photos/|--files-from)", line):
        shutil.copy("pets.safetensors", "model.safetensors")
    status, screen = on_a_terminal(line)
    if "error: --gpu needs CuPy" in screen:
        pytest.skip("its options are right, but it needs a GPU")
    assert status == 0, screen
    if example.shown is not None:
        assert screen == example.shown
    if answer := re.search(r"# ([\dx]+)$", line):
        assert screen.splitlines()[-1] == answer[1]
    if promised := re.search(r"# writes (\S+)", line):
        assert os.path.getsize(promised[1])


@pytest.mark.parametrize("program", list(blocks("python")), ids=lambda it: it.splitlines()[-1])
def test_a_python_example_runs(program, home):
    pytest.importorskip("onnxruntime")
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (finished.returncode, finished.stderr) == (0, "")


def test_the_reference_is_what_help_prints():
    generator = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))
    written = generator["PAGE"].read_text(encoding="utf-8")
    assert written == generator["page"](), "run python docs/make_reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda it: str(it.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    prose = FENCED.sub("", page.read_text(encoding="utf-8"))
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings
            ]
