"""Whether mpirun or srun started this process, and the team that it then belongs to."""

import os
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from cnn_cli.parallel.team import Team

# Open MPI; MPICH and Intel MPI; the same with -pmi-port; Slurm, whose SLURM_NTASKS is set even
# outside srun.
_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PMI_ID", None),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


class Place(NamedTuple):
    rank: int
    size: int
    is_size_known: bool = True
    """If not, `size` is the least that it can be, and only MPI can tell the rest."""


def launched() -> Place | None:
    """None unless this is one of several processes that are to work together."""
    if os.environ.get("CNN_MPI") == "0" or (_in_slurm_shell() and not under_mpirun()):
        return None
    for rank_name, size_name in _VARIABLES:
        if (rank := _number(rank_name)) is None:
            continue
        if size_name is None:
            if "PMI_PORT" in os.environ:
                return Place(rank, max(rank + 1, _number("MPI_LOCALNRANKS") or 1), False)
        elif size := _number(size_name):
            return Place(rank, size) if size > 1 else None
    return None


def under_mpirun() -> bool:
    """Whether Open MPI's or MPICH's launcher started this process, even as a job of its own."""
    return "OMPI_COMM_WORLD_RANK" in os.environ or "MPI_LOCALNRANKS" in os.environ


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None


def _in_slurm_shell() -> bool:
    """`srun -n 4 --pty bash` gives one shell the variables of rank 0, and no other rank follows."""
    task = _number("SLURM_TASK_PID")
    if "SLURM_PTY_PORT" not in os.environ or _number("SLURM_PROCID") or task == os.getpid():
        return False
    # The tasks of an srun typed in that shell inherit SLURM_PTY_PORT, but get no terminal.
    try:
        return os.readlink(f"/proc/{task}/fd/0").startswith("/dev/pts/")
    except OSError:
        return True


@cache
def world() -> "Team":
    if place := launched():
        from cnn_cli.parallel.mpi import join

        return join(place)
    from cnn_cli.parallel.team import ALONE

    return ALONE
