import json
import sys
from pathlib import Path

import numpy as np
import pytest


def weights(cnn, spec):
    return np.array(json.loads(cnn("kernels", spec, "--json").out)["weights"])


def test_every_listed_kernel_keeps_or_cancels_a_flat_picture(cnn):
    names = [json.loads(line)["name"] for line in cnn("kernels", "--json").out.splitlines()]
    keeping = {"identity", "sharpen", "unsharp", "blur", "box", "gaussian", "motion"}
    assert keeping < set(names)
    for name in names:
        assert weights(cnn, name).sum() == pytest.approx(int(name in keeping), abs=1e-12), name
    assert [line.split()[0].split(":")[0] for line in cnn("kernels").out.splitlines()] == names


def test_weights_are_printed_in_columns(cnn):
    assert cnn("kernels", "edge").out == "-1 -1 -1\n-1  8 -1\n-1 -1 -1\n"


def test_printed_weights_are_a_kernel_file(cnn):
    Path("k.txt").write_text(cnn("kernels", "gabor:4:30").out)
    np.testing.assert_allclose(weights(cnn, "k.txt"), weights(cnn, "gabor:4:30"), rtol=1e-8)


def test_a_terminal_gets_rows_that_fit(cnn, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    lines = cnn("kernels", "gaussian").out.splitlines()
    assert max(map(len, lines)) <= 80
    np.testing.assert_allclose(np.loadtxt(lines), weights(cnn, "gaussian"), atol=5e-7)


@pytest.mark.parametrize(
    ("spec", "hint"), [("mean", "box:SIZE"), ("gaussian(2)", "gaussian:SIGMA")]
)
def test_a_name_written_another_way_gets_the_right_form(cnn, spec, hint):
    assert f"Write {hint}." in cnn("kernels", spec).err


def test_angles_run_anticlockwise(cnn):
    line = weights(cnn, "motion:9:45")
    assert line[1, -2] > 0 == line[1, 1]


def test_the_sample_kernels_load(cnn, samples):
    paths = list((samples / "kernels").iterdir())
    assert paths
    assert all(weights(cnn, path).ndim == 2 for path in paths)
