import io
import os
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from cnn_cli.cli.main import run
from tests import strict_cupy as stand_in

ROOT = Path(__file__).parent.parent


class Outcome(NamedTuple):
    status: int
    stdout: bytes
    err: str

    @property
    def out(self):
        return self.stdout.decode()


@pytest.fixture
def cnn(capsysbinary, monkeypatch, tmp_path):
    """Run a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        status = run([str(argument) for argument in arguments])
        captured = capsysbinary.readouterr()
        return Outcome(status, captured.out, captured.err.decode())

    return invoke


@pytest.fixture(scope="session")
def samples():
    return ROOT / "samples"


@pytest.fixture(scope="session")
def public_data():
    """Public data sets and format samples, which are too large to keep in the repository."""
    folder = os.environ.get("CNN_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("CNN_TEST_DATA does not name a folder of public test data")
    return Path(folder).resolve()


@pytest.fixture
def strict_cupy(monkeypatch):
    """The stand-in, installed as `cupy`. Its `calls` counts what ran on the device, by name."""
    cupy = stand_in.module()
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    return cupy


@pytest.fixture(autouse=True)
def private_picture_cache(tmp_path, monkeypatch):
    """Tests share compiled kernels with the user, but leave no pictures in their cache."""
    folder = tmp_path.with_name(f"{tmp_path.name}-pictures")
    monkeypatch.setattr("cnn_cli.data.picture_cache.cache_folder", lambda: folder)
