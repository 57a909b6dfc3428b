import os
import subprocess
import sys

import pytest

from cnn_cli.parallel.launcher import Place, launched

SRUN = {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 4}
SHELL = SRUN | {"SLURM_PTY_PORT": 4000}
PORT = {"PMI_PORT": "host:4000", "MPI_LOCALNRANKS": 2}


def place_with(monkeypatch, variables):
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", {name: str(it) for name, it in variables.items()})
        return launched()


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({}, None),
        (SRUN, Place(0, 4)),
        (SRUN | {"CNN_MPI": 0}, None),
        (SHELL, None),
        (SHELL | {"PMI_RANK": 0, "PMI_SIZE": 4}, None),
        (SHELL | {"SLURM_PROCID": 3}, Place(3, 4)),
        (SHELL | {"PMI_RANK": 0, "PMI_SIZE": 2, "MPI_LOCALNRANKS": 2}, Place(0, 2)),
        (SHELL | {"OMPI_COMM_WORLD_RANK": 1, "OMPI_COMM_WORLD_SIZE": 2}, Place(1, 2)),
        (PORT | {"PMI_ID": 0}, Place(0, 2, is_size_known=False)),
        (PORT | SRUN | {"PMI_ID": 5}, Place(5, 6, is_size_known=False)),
        ({"PMI_ID": 1}, None),
    ],
)
def test_the_place_follows_the_launchers_variables(monkeypatch, variables, place):
    assert place_with(monkeypatch, variables) == place


def test_cnn_as_the_task_of_srun_pty_is_a_rank(monkeypatch):
    assert place_with(monkeypatch, SHELL | {"SLURM_TASK_PID": os.getpid()}) == Place(0, 4)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("kind", "place"), [("openpty", None), ("pipe", Place(0, 4))])
def test_a_script_under_an_srun_typed_in_the_shell_is_a_rank(monkeypatch, kind, place):
    ends = getattr(os, kind)()
    with subprocess.Popen(["sleep", "60"], stdin=ends[kind == "openpty"]) as task:
        found = place_with(monkeypatch, SHELL | {"SLURM_TASK_PID": task.pid})
        task.kill()
    for end in ends:
        os.close(end)
    assert found == place
